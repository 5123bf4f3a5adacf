"""Keeps the ledger for one run, from what its phase asks for and is told.

It decides which effects become orphans: those that a failure did not come before, and those that a
missed deadline came after. What answers a missed deadline, such as a reminder, is meant each time.
"""

from agentrt.core.calls import Call, ToolCall
from agentrt.core.effects import fingerprints
from agentrt.runtime.journal import Journal
from agentrt.runtime.ledger import NO_TASK, Entry, Ledger, Path, Repeat, path_of, precedes
from agentrt.store.records import CallRecord


class Bookkeeper:
    def __init__(self, journal: Journal, caller: "tuple[Bookkeeper, CallRecord] | None") -> None:
        """`caller` is the parent's bookkeeper and its call, if this is a child run."""
        self._journal = journal
        self._ledger: Ledger = caller[0]._ledger if caller else Ledger()
        self._above: list[Path] = []
        if caller:
            self._above = [*caller[0]._above, path_of(caller[0]._above, caller[1].id)]
        self.begin_step()

    def load(self) -> None:
        """Read what earlier owners recorded. A child's has been read with its parent's."""
        if not self._above:
            self._ledger.load(*self._journal.store.effects(self._journal.run))

    def begin_step(self) -> None:
        self._entries: dict[str, Entry] = {}  # these two are by call id
        self._repeats: dict[str, Repeat | None] = {}
        self._since_failure: list[Entry] = []
        self._since_deadline: list[Entry] = []
        self._failures: dict[Path, Path] = {}  # the latest of each branch
        self._last_kind = ""  # of the calls that have ended
        self._lost_to_a_sleep = False  # the latest wait was in a race that a sleep won

    def repeat_of(self, record: CallRecord) -> Repeat | None:
        return self._repeats.get(record.id)

    def asked(self, record: CallRecord, call: Call, *, cleaning_up: bool = False) -> None:
        """Enter a side effect, or another spelling of one, and judge it if it has no outcome."""
        with self._ledger.lock:
            if isinstance(call, ToolCall):
                record.effect = " ".join(sorted({*record.effect.split(), *fingerprints(call)}))
            entry = self._ledger.enter(self._above, self._journal.run.id, record)
            if record.id in self._entries:
                return
            self._entries[record.id], entry.is_open = entry, True
            self._since_failure.append(entry)
            if not (self._lost_to_a_sleep or (isinstance(call, ToolCall) and call.after_timeout)):
                self._since_deadline.append(entry)
            if isinstance(call, ToolCall) and not record.finished:
                self._repeats[record.id] = self._ledger.judge(entry, call, cleaning_up=cleaning_up)

    def delivered(self, record: CallRecord) -> None:
        """Take note of an outcome as the phase gets it."""
        if entry := self._entries.get(record.id):
            entry.is_open = False
            with self._ledger.lock:
                self._ledger.update(entry)
            if self._has_failure_beside(entry):
                self.orphan(record.id)
        if record.kind in ("tool", "model", "run"):
            if record.status != "done":
                self.failed(record.id)
        elif record.status != "cancelled" and record.kind in ("first", "sleep", "receive", "ask"):
            self._lost_to_a_sleep = (self._last_kind, record.kind) == ("sleep", "first")
            if self._lost_to_a_sleep or record.status != "done":
                self.missed_deadline()
        self._last_kind = record.kind

    def failed(self, place: str) -> None:
        """Take note of a failure at this place, after which the phase may start over."""
        path, run = path_of(self._above, place), self._journal.run
        self._failures[path[:-1]] = path
        while self._since_failure:
            self.orphan(self._since_failure.pop().record.id)
        with self._ledger.lock:
            if self._ledger.abandon_steps(self._above, run.step + 1):
                self._journal.note("setback")

    def missed_deadline(self) -> None:
        while self._since_deadline:
            self.orphan(self._since_deadline.pop().record.id)

    def orphan(self, call_id: str, task: str = NO_TASK) -> None:
        """Record that whoever asked for a call may not know that it was made."""
        entry = self._entries.get(call_id)
        if entry and (entry.is_open or entry.record.status == "done"):
            if entry.record.orphaned in ("", NO_TASK) and entry.record.orphaned != task:
                self._journal.amend(entry.record, orphaned=task)
            with self._ledger.lock:
                self._ledger.update(entry)

    def _has_failure_beside(self, entry: Entry) -> bool:
        """Say whether another branch has failed, which it might as well have done later."""
        start = entry.path[: len(path_of(self._above, "0.0"))]
        for failure in reversed(self._failures.values()):
            if not precedes(failure, entry.path):
                return True
            if failure < start:  # it had ended before this branch began, and so had earlier ones
                break
        return False
