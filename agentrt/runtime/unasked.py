"""A step's recorded calls that the code has not asked for again, perhaps because it has changed.

Invariant: no new side effect starts while a recorded one has not been asked for again.
"""

from agentrt.core.errors import ChangedCode, action
from agentrt.core.lifecycle import Event
from agentrt.core.text import one_line
from agentrt.runtime.journal import Journal
from agentrt.store.matching import Pending, Step
from agentrt.store.records import CallRecord

# Calls with no side effect that must not be made afresh: a message would be lost, or a key change.
_HOLDS = {"receive": "took a message", "random": "drew a random value"}


class Unasked:
    def __init__(self, step: Step, journal: Journal) -> None:
        self._step, self._journal = step, journal

    def admit(self, calls: list[Pending]) -> tuple[list[Pending], list[Pending]]:
        """Those that may start, and those that have to be held back."""
        if not (effects := self._effects()):
            return calls, []
        # If another call has taken an effect's id, there is no use in waiting for it to be asked.
        if any(record.id in self._step.changed for record in effects):
            self.refuse_effects()
        # A tool that seems harmless may be about to read its key, and a random value be one.
        names = {record.name for record in effects if record.kind in ("tool", "random")}
        ready: list[Pending] = []
        held: list[Pending] = []
        for record, call in calls:
            (ready if call.is_harmless and call.name not in names else held).append((record, call))
        return ready, held

    def pass_on_times(self, calls: list[Pending]) -> None:
        """Give each new call the time that its like had fixed at another place.

        So a deadline does not start afresh when a deploy moves its line. The old record gives its
        time up, and cannot pass it on twice.
        """
        for record, _ in calls if self._step.unasked else ():
            like = (one for one in self._step.unasked.values() if self._gives_time(one, record))
            if record.status == "new" and not record.started and (old := next(like, None)):
                del self._step.unasked[old.id, old.digest]
                record.started, record.due = old.started, old.due
                event: Event = "withdraw" if old.finished else "release"
                self._journal.transition(old, event, result=None, error=None, started=0.0, due=0.0)

    def _gives_time(self, old: CallRecord, new: CallRecord) -> bool:
        is_same = (old.digest, old.request) == (new.digest, new.request)
        if old.kind != new.kind or old.kind not in ("now", "sleep", "receive", "ask"):
            return False
        if old.due and not old.finished:  # a question may also stay in its place, reworded
            is_same |= old.id == new.id and old.kind == "ask"
            return is_same and not self._journal.inbox.answer(old)
        has_passed = old.reason == "timeout" or (
            old.status == "done" and old.kind in ("now", "sleep")
        )
        return is_same and has_passed and bool(self._step.changed)

    def refuse_effects(self) -> None:
        for record in self._effects():
            deny = action(self._journal.run.id, "deny", record.id)
            raise ChangedCode(
                f"The code no longer asks for call {record.id}, "
                f"{record.name}({one_line(record.request)}), "
                f"which {_HOLDS.get(record.kind, 'has side effects')} "
                f"and is recorded as {record.status}. "
                "Either it has changed, or it depends on something outside `ctx`, such as a file. "
                + ("Restore the code" + (f", or: {deny}" if record.reason == "approval" else "."))
            )

    def release(self) -> None:
        """Stop showing as waiting the calls that the code no longer makes."""
        for record in self._step.unasked.values():
            if record.status == "waiting" and not self._may_have_effect(record):
                self._journal.transition(record, "release")

    def _effects(self) -> list[CallRecord]:
        return list(filter(self._may_have_effect, self._step.unasked.values()))

    def _may_have_effect(self, record: CallRecord) -> bool:
        """Already, or as soon as a person approves it."""
        answer = self._journal.inbox.answer(record)
        untried = record.status in ("denied", "cancelled") or record.reason in ("budget", "timeout")
        untried |= record.status == "new" and not (record.kind == "run" and record.started)
        if record.kind in _HOLDS:
            return record.status == "done"
        return not (record.is_harmless or untried or (answer and answer.verdict == "deny"))
