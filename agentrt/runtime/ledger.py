"""The ledger of a run and its children, which decides whether a side effect may be asked for again.

An effect is taken to have happened unless it is known not to have. A call that means the same as
such an effect goes to a person, with three exceptions:
- Its tool has `repeats=True`.
- Code asks for it, and that code knows of the earlier one. It does not if the earlier one is still
  under way, or failed, or is an *orphan*: one that was followed by a failure or a missed
  deadline, as in a loop that retries, or that was made by a child run which failed.
- A sub-agent that failed is given the same task, and asks for its orphans in order. It then gets
  their recorded results.

Order is that of the program and never of the clock, so that a crash cannot change an answer.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentrt.core.calls import Call, ToolCall
from agentrt.core.effects import fingerprints
from agentrt.core.stored import place
from agentrt.runtime.journal import Journal
from agentrt.store.records import ECHOED, CallRecord, RunRecord

# A call's place among all the runs: (0, step, 0, position, branch, position, ...), and so on
# into a child run. Each odd item counts what happens in turn, and each even one what runs beside.
Path = tuple[int, ...]
NO_TASK = "-"  # as `CallRecord.orphaned`, for an orphan that is no sub-agent's


@dataclass(eq=False)
class Entry:
    path: Path
    run: str  # its run's id
    record: CallRecord
    is_open: bool = False  # its outcome has yet to reach the phase
    is_abandoned: bool = False  # an orphan by a failure in another step or run than its own

    @property
    def is_orphan(self) -> bool:
        return bool(self.record.orphaned) or self.is_abandoned

    @property
    def may_have_failed_after_acting(self) -> bool:
        is_unfinished = self.record.status != "done" and self.record.attempts > 0
        return is_unfinished and not (self.is_open or self.record.had_no_effect)


class Repeat(NamedTuple):
    """An earlier effect that a call asks for again."""

    entry: Entry
    is_echo: bool = False  # the call is to get that effect's result, and no person is asked

    def described(self, run: RunRecord) -> str:
        entry = self.entry
        call = f"call {entry.record.id}" + ("" if entry.run == run.id else f" of run {entry.run}")
        if entry.may_have_failed_after_acting:
            return f"{call}, which failed but may have acted"
        if entry.record.orphaned not in ("", NO_TASK):
            return f"{call}, which a sub-agent made before it failed"
        if entry.is_orphan:
            return f"{call}, which was made before something failed or was cancelled"
        return call


class Ledger:
    def __init__(self) -> None:
        self.lock = threading.Lock()  # since a tool reads its key on a thread of its own
        self._entries: dict[tuple[Path, str], Entry] = {}  # by path and digest
        self._alike: dict[str, dict[Entry, None]] = defaultdict(dict)  # by fingerprint
        self._suspects: dict[str, dict[Entry, None]] = defaultdict(dict)  # those not known to code
        self._below: dict[Path, list[Entry]] = defaultdict(list)  # by a step, or a child's call
        self._tasks: dict[str, dict[Entry, None]] = defaultdict(dict)  # sub-agents' orphans
        self._echoes: dict[Path, Path] = {}  # from an orphan to the call that got its result

    def __bool__(self) -> bool:
        return bool(self._entries)

    def load(
        self, runs: Iterable[tuple[int, int, str, str]], calls: Iterable[tuple[int, CallRecord]]
    ) -> None:
        """Fill it from the rows that `Store.effects` gives."""
        above: dict[int, list[Path]] = {}
        names = {}
        for key, caller, called_by, names[key] in runs:  # each comes after its parent
            lineage = above.get(caller)
            above[key] = [] if lineage is None else [*lineage, path_of(lineage, called_by)]
        rows = sorted(((path_of(above[key], one.id), key, one) for key, one in calls), key=_first)
        for entry in [self.enter(above[key], names[key], one) for _, key, one in rows]:
            self.update(entry)

    def enter(self, above: list[Path], run: str, record: CallRecord) -> Entry:
        """Add a call, or find it again. `above` has the calls of the runs that it is inside."""
        path = path_of(above, record.id)
        if not (entry := self._entries.get((path, record.digest))):
            entry = self._entries[path, record.digest] = Entry(path, run, record)
            runs = [(), *above]
            for ancestor in (*above, *(path[: len(one) + 2] for one in runs)):
                self._below[ancestor].append(entry)
        entry.record = record
        for key in _keys(record):
            self._alike[key][entry] = None
        return entry

    def update(self, entry: Entry) -> None:
        """Take note of how a call has ended, or that it has become an orphan."""
        record = entry.record
        if record.kind == "run":
            if record.finished and (record.status != "done" or record.orphaned):
                self.abandon(self._below.get(entry.path, ()))
            return
        if record.reason == ECHOED:
            self._echoes[_sibling(entry, record.note)] = entry.path
        if record.orphaned not in ("", NO_TASK):
            self._tasks[record.orphaned][entry] = None
        for key in _keys(record):
            if entry.is_orphan or entry.may_have_failed_after_acting:
                self._suspects[key][entry] = None
            self._alike[key][entry] = None

    def abandon(self, entries: Iterable[Entry]) -> None:
        """Make orphans of calls whose own rows cannot say so."""
        for entry in entries:
            if entry.record.kind == "tool":
                entry.is_abandoned = True
                self.update(entry)

    def of_step(self, above: list[Path], step: int) -> list[Entry]:
        """Return the calls of one step of a run, with those of the children that it ran."""
        return self._below.get((*(above[-1] if above else ()), 0, step), [])

    def judge(self, new: Entry, call: ToolCall, *, cleaning_up: bool) -> Repeat | None:
        """Return the earlier effect that a call repeats, unless the call may simply be made."""
        if call.tool.repeats is True:
            return None
        if call.by_model and (orphan := self._echoed_by(new, call.delegation)):
            self._echoes[orphan.path] = new.path
            return Repeat(orphan, is_echo=True)
        for key in (*_keys(new.record), new.record.digest):
            if call.by_model:
                found = next(_others(reversed(self._alike[key]), new), None)
            else:
                found = self._unknown_to_code(key, new, cleaning_up)
            if found:
                return Repeat(found)
        return None

    def _unknown_to_code(self, key: str, new: Entry, cleaning_up: bool) -> Entry | None:
        """A clean-up, such as setting a status back, is the same after a failure as before it."""
        latest = next(_others(reversed(self._alike[key]), new), None)
        if not latest:
            return None
        if latest.is_open and _precedes(latest.path, new.path) and not cleaning_up:
            return latest
        is_known = latest.record.status == "done" and not latest.is_orphan
        for suspect in _others(reversed(self._suspects[key]), new):
            if is_known and _precedes(suspect.path, latest.path):  # a person has seen to it
                continue
            is_retried = suspect.is_orphan and _precedes(suspect.path, new.path) and not cleaning_up
            if is_retried or suspect.may_have_failed_after_acting:
                return suspect
        return None

    def _echoed_by(self, new: Entry, task: str) -> Entry | None:
        """Return the next orphan of this task, if the call is for it and nothing came between."""
        left = (
            one
            for one in self._tasks.get(task, ())
            if self._echoes.get(one.path, new.path) == new.path and _precedes(one.path, new.path)
        )
        orphan = min(left, key=lambda one: one.path, default=None)
        if not (
            orphan and orphan.run == new.run and {*_keys(orphan.record)} & {*_keys(new.record)}
        ):
            return None
        between = (
            one
            for one in _others(self._entries.values(), new)
            if _precedes(orphan.path, one.path) and _precedes(one.path, new.path)
        )
        is_same_task = (
            one.record.orphaned == task or one.path in self._echoes.values() for one in between
        )
        return orphan if all(is_same_task) else None


class RunLedger:
    """Keeps the ledger for one run, from what its phase asks for and is told."""

    def __init__(self, journal: Journal, caller: "tuple[RunLedger, CallRecord] | None") -> None:
        self._journal = journal
        self._ledger: Ledger = caller[0]._ledger if caller else Ledger()
        self._above: list[Path] = []
        if caller:
            self._above = [*caller[0]._above, path_of(caller[0]._above, caller[1].id)]
        self._abandoned_until = 0  # the first step whose calls no later failure has followed
        self.begin_step()

    def load(self) -> None:
        """Read what earlier owners recorded. A child's has been read with its parent's."""
        store, run = self._journal.store, self._journal.run
        if not self._above:
            self._ledger.load(*store.effects(run))
        if run.step > 1 and self._ledger:
            self._abandon_steps_before(store.last_failed_step(run))

    def _abandon_steps_before(self, step: int) -> None:
        if step > self._abandoned_until:
            with self._ledger.lock:
                for earlier in range(self._abandoned_until, step):
                    self._ledger.abandon(self._ledger.of_step(self._above, earlier))
            self._abandoned_until = step

    def begin_step(self) -> None:
        self._entries: dict[str, Entry] = {}  # these are of the open step, by call id
        self._since_failure: list[Entry] = []
        self._since_deadline: list[Entry] = []
        self._repeats: dict[str, Repeat | None] = {}

    def repeat_of(self, record: CallRecord) -> Repeat | None:
        return self._repeats.get(record.id)

    def asked(self, record: CallRecord, call: Call, *, cleaning_up: bool = False) -> None:
        """Enter a side effect, or another spelling of one, and judge it if it has no outcome."""
        with self._ledger.lock:
            if isinstance(call, ToolCall):
                record.effect = " ".join(sorted({*record.effect.split(), *fingerprints(call)}))
            entry = self._ledger.enter(self._above, self._journal.run.id, record)
            if record.id not in self._entries:
                self._entries[record.id], entry.is_open = entry, True
                self._since_failure.append(entry)
                if not (isinstance(call, ToolCall) and call.in_handler):
                    self._since_deadline.append(entry)
                if isinstance(call, ToolCall) and not record.finished:
                    repeat = self._ledger.judge(entry, call, cleaning_up=cleaning_up)
                    self._repeats[record.id] = repeat

    def delivered(self, record: CallRecord) -> None:
        """Take note of an outcome as the phase gets it."""
        if entry := self._entries.get(record.id):
            entry.is_open = False
            with self._ledger.lock:
                self._ledger.update(entry)
        if record.status != "done" and record.kind in ("tool", "model", "run"):
            self._abandon_steps_before(record.step)
            self._orphan_all(self._since_failure)
        elif record.status in ("failed", "denied"):
            self.missed_deadline()

    def missed_deadline(self) -> None:
        """Take note of a wait that has ended badly. What an `except` does about that, such as
        sending a reminder, is meant each time."""
        self._orphan_all(self._since_deadline)

    def _orphan_all(self, entries: list[Entry]) -> None:
        while entries:
            self.orphan(entries.pop().record.id)

    def orphan(self, call_id: str, task: str = NO_TASK) -> None:
        """Record that whoever asked for a call may not know that it was made."""
        entry = self._entries.get(call_id)
        if entry and (entry.is_open or entry.record.status == "done"):
            if entry.record.orphaned in ("", NO_TASK) and entry.record.orphaned != task:
                self._journal.amend(entry.record, orphaned=task)
            with self._ledger.lock:
                self._ledger.update(entry)


def path_of(above: list[Path], call_id: str) -> Path:
    step, *rest = place(call_id.partition(" ")[0])
    return (*(above[-1] if above else ()), 0, step, 0, *rest)


def _sibling(entry: Entry, call_id: str) -> Path:
    """Return the path of another call of the same run."""
    return path_of([entry.path[: -len(path_of([], entry.record.id))]], call_id)


def _precedes(one: Path, other: Path) -> bool:
    fork = next(
        (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), 0
    )
    return fork % 2 == 1 and one[fork] < other[fork]


def _keys(record: CallRecord) -> list[str]:
    """The digest is all that a call has if it was stored before format 4."""
    return (record.effect.split() or [record.digest]) if record.kind == "tool" else []


def _others(entries: Iterable[Entry], new: Entry) -> Iterator[Entry]:
    return (one for one in entries if one is not new and not one.record.had_no_effect)


def _first(row: tuple[Path, int, CallRecord]) -> Path:
    return row[0]
