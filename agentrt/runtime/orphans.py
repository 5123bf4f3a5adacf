"""Side effects that a sub-agent completed before it failed.

Whoever asks the sub-agent again wants the task finished, and not those effects a second time. So a
model's next call for one of them gets its recorded result. If other side effects have happened
since, the call may be meant, and a person is asked.
"""

from collections import defaultdict, deque

from agentrt.core.stepper import Places
from agentrt.store.base import Store
from agentrt.store.records import CallRecord, RunRecord


class Orphans:
    def __init__(self, store: Store, run: RunRecord) -> None:
        self._store, self._run = store, run
        self._known: set[str] = set()
        self._unclaimed: dict[str, deque[CallRecord]] = defaultdict(deque)  # by digest

    def load(self) -> None:
        events = self._store.events(self._run, ("orphaned", "claimed"))
        self._known = {event.call for event in events if event.kind == "claimed"}
        wanted = {event.call for event in events if event.kind == "orphaned"}
        for step in sorted({event.step for event in events}):
            for record in self._store.calls(self._run, step, step):
                if record.id in wanted and record.status == "done":
                    self.add(record)

    def add(self, record: CallRecord) -> None:
        if record.id not in self._known:
            self._known.add(record.id)
            self._unclaimed[record.digest].append(record)

    def claim(self, record: CallRecord) -> CallRecord | None:
        """The orphan that this call asks for again. Each is given once."""
        waiting = self._unclaimed.get(record.digest)
        return waiting.popleft() if waiting and _precedes(waiting[0], record) else None

    def is_latest(self, orphan: CallRecord, record: CallRecord) -> bool:
        """Whether no side effect on disk may have come between them, but for other orphans."""
        return not any(
            _precedes(call, record) and not _precedes(call, orphan)
            for call in self._store.calls(self._run, orphan.step)
            if call.attempts and not call.idempotent and call.id not in self._known
        )


def _precedes(one: CallRecord, other: CallRecord) -> bool:
    """By the program and not by the clock, so that a crash cannot change the answer."""
    if one.step != other.step:
        return one.step < other.step
    return bool(Places([other.id]).after(one.id))
