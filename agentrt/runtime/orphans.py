"""Side effects that a sub-agent completed before it failed.

Whoever gives the sub-agent the same task again wants it finished, and not those effects a second
time. So as it asks for them again, in order, it gets their recorded results. Any other call by a
model for one of them may be meant, and a person is asked.

Order is that of the program and never of the clock, so that a crash cannot change an answer.
"""

from bisect import bisect, insort
from collections import defaultdict
from dataclasses import dataclass

from agentrt.core.stored import place
from agentrt.phases.places import Places
from agentrt.store.base import Store
from agentrt.store.records import CallRecord, RunRecord


@dataclass(frozen=True, eq=False)
class Orphan:
    record: CallRecord
    delegation: str  # the sub-agent and its task


class Orphans:
    def __init__(self) -> None:
        self._all: dict[str, Orphan] = {}  # by id
        self._claims: dict[str, Orphan] = {}  # by the id of the call that asked for it again
        self._stored_claims: dict[str, str] = {}  # the other way round, from earlier owners
        self._by_digest: dict[str, list[Orphan]] = defaultdict(list)  # those not yet claimed
        self._by_delegation: dict[str, list[Orphan]] = defaultdict(list)
        self._effects: list[str] = []  # the ids of the other side effects, in order

    def load(self, store: Store, run: RunRecord) -> None:
        events = store.events(run, ("orphaned", "claimed"))
        calls = store.calls(run, min((event.step for event in events), default=run.step + 1))
        done = {call.id: call for call in calls if call.status == "done"}
        for call in calls:
            if call.attempts and not call.is_harmless:
                self.add_effect(call.id)
        # The last word of an event's text is the orphan that was claimed, or the delegation.
        self._stored_claims = {e.text.split()[-1]: e.call for e in events if e.kind == "claimed"}
        for event in events:
            if event.kind == "orphaned" and event.call in done:
                self.add(done[event.call], event.text.split()[-1])

    def add(self, record: CallRecord, delegation: str) -> None:
        if record.id not in self._all:
            orphan = self._all[record.id] = Orphan(record, delegation)
            self._by_digest[record.digest].append(orphan)
            self._by_delegation[delegation].append(orphan)
            if claimant := self._stored_claims.get(record.id):
                self._take(orphan, claimant)

    def add_effect(self, call_id: str) -> None:
        insort(self._effects, call_id, key=place)

    def end_step(self) -> None:
        if len(self._all) == len(self._claims):
            self._effects.clear()

    def claim(self, record: CallRecord, delegation: str) -> Orphan | None:
        """The orphan that this call asks for again. Each is given to one call only."""
        if (mine := self._claims.get(record.id)) and mine.record.digest == record.digest:
            return mine
        earlier = (
            o for o in self._by_digest.get(record.digest, ()) if _precedes(o.record.id, record.id)
        )
        best = min(
            earlier, key=lambda o: (o.delegation != delegation, place(o.record.id)), default=None
        )
        if best:
            self._take(best, record.id)
        return best

    def is_retry(self, orphan: Orphan, record: CallRecord, delegation: str) -> bool:
        """Whether the call only does the same task over, with no other side effect since."""
        first = orphan.record.id
        skipped = (one.record.id for one in self._by_delegation[delegation])
        start, end = (bisect(self._effects, place(one), key=place) for one in (first, record.id))
        others = (one for one in self._effects[start:end] if one not in self._all)
        return (
            orphan.delegation == delegation
            and not any(_precedes(one, first) for one in skipped)
            and not any(_precedes(first, one) and _precedes(one, record.id) for one in others)
        )

    def _take(self, orphan: Orphan, claimant: str) -> None:
        self._claims[claimant] = orphan
        self._by_digest[orphan.record.digest].remove(orphan)
        self._by_delegation[orphan.delegation].remove(orphan)


def _precedes(one: str, other: str) -> bool:
    steps = place(one)[0], place(other)[0]
    return steps[0] < steps[1] or (steps[0] == steps[1] and bool(Places([other]).after(one)))
