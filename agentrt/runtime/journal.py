"""The owner's view of a run's record: what earlier owners left, and what is still to be written.

Invariant: a recorded call is found by its id and the digest of its request. One that no longer
matches is kept, so its cost still counts and undoing the code change finds it again.
"""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentrt.core.calls import Call, Outcome
from agentrt.core.errors import AgentrtError, StoreError, describe
from agentrt.core.secrets import scrub
from agentrt.runtime.observer import Observer
from agentrt.runtime.saving import Saver
from agentrt.store.base import Store
from agentrt.store.packing import Packer, Unstorable, digest
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    EventRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Commit, News
from agentrt.threads import in_thread


def intent(packer: Packer, call_id: str, call: Call) -> CallRecord:
    """A call as it would be recorded."""
    try:
        request = packer.pack(call.payload)
    except Unstorable as error:
        raise AgentrtError(
            f"The request of call {call_id} ({call.name}) cannot be stored: {error}."
        ) from None
    return CallRecord(
        step=int(call_id.partition(".")[0]),
        id=call_id,
        digest=digest(call.kind, call.name, request),
        kind=call.kind,
        name=call.name,
        task=call.task and scrub(call.task),
        idempotent=int(call.idempotent),
        request=request,
    )


def outcome_of(record: CallRecord, value: Any) -> Outcome:
    return Outcome(value, record.error, record.status == "denied", record.id)


class Journal(Saver):
    def __init__(self, store: Store, run: RunRecord, observers: Sequence[Observer]) -> None:
        super().__init__(store)
        self.run, self.observers = run, observers
        self.packer = Packer()
        self.cancelled = False
        self.settings_changed = False
        self.unasked: dict[tuple[str, str], CallRecord] = {}  # recorded, but not yet met again
        self._recorded_ids: set[str] = set()
        self._answers: dict[tuple[str, str, int], AnswerRecord] = {}
        self.signals_read = 0
        self._unpacker = store.unpacker(run)
        self._steps: list[StepRecord] = []
        self._events: list[EventRecord] = []
        self._taken = Batch()  # the last commit, as observers are to see it
        self._touched: dict[int, CallRecord] = {}
        self._clock = time.monotonic() - run.seconds

    @property
    def seconds(self) -> float:
        """How long processes have been driving the run."""
        return time.monotonic() - self._clock

    def load(self) -> dict[str, Any]:
        """Read the open step, and return the state that it starts from."""
        (checkpoint,) = self.store.steps(self.run, self.run.step, self.run.step)
        calls = self.store.calls(self.run, self.run.step + 1)
        self.unasked = {(call.id, call.digest): call for call in calls}
        self._recorded_ids = {call.id for call in calls}
        self._unpacker.load([checkpoint.state, *(call.result for call in calls)])
        self.packer.known.update(self._unpacker.rows)
        self.read_answers()
        state: dict[str, Any] = self._unpacker.unpack(checkpoint.state)
        return state

    def read_answers(self) -> bool:
        """Fetch people's answers if there are new ones, and say whether there were."""
        if self.signals_read == self.run.signals:
            return False
        self.signals_read = self.run.signals
        self._answers = {(a.call, a.digest, a.attempts): a for a in self.store.answers(self.run)}
        return True

    def answer(self, record: CallRecord, attempts: int) -> AnswerRecord | None:
        return self._answers.get((record.id, record.digest, attempts))

    def find(self, call_id: str, call: Call) -> CallRecord:
        fresh = intent(self.packer, call_id, call)
        if recorded := self.unasked.pop((call_id, fresh.digest), None):
            return recorded
        if call_id in self._recorded_ids and call.idempotent:
            self.note(
                "notice",
                f"The code now asks for something else here, so {call.name} is called afresh.",
                call_id,
            )
        return fresh

    def owed(self) -> list[CallRecord]:
        """Recorded calls with side effects, done or pending, that the code has not asked for."""
        return [
            record
            for record in self.unasked.values()
            if not (
                record.idempotent or record.status in ("new", "denied") or record.reason == "budget"
            )
            and not ((answer := self.answer(record, 0)) and answer.verdict == "deny")
        ]

    def forget_unasked(self) -> None:
        """Stop showing as waiting what the code no longer asks for."""
        owed = self.owed()
        for record in self.unasked.values():
            if record.status == "waiting" and record not in owed:
                self.update(record, status="new", reason="")

    def outcome(self, record: CallRecord) -> Outcome:
        return outcome_of(record, self._unpacker.unpack(record.result))

    def update(self, record: CallRecord, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(record, name, value)
        self._touched[id(record)] = record

    def charge(self, record: CallRecord, **amounts: float) -> None:
        for name, amount in amounts.items():
            for ledger in (record, self.run):
                setattr(ledger, name, round(getattr(ledger, name) + amount, 12))
        self.update(record)

    def note(self, kind: Any, text: str = "", call: str = "") -> None:
        event = EventRecord(
            at=time.time(), step=self.run.step + 1, kind=kind, call=call, text=scrub(text)
        )
        self._events.append(event)

    def checkpoint(self, step: StepRecord) -> None:
        if self._recorded_ids:
            self.forget_unasked()
            self.unasked, self._recorded_ids = {}, set()
        self._unpacker.rows.clear()
        self._steps.append(step)
        self.run.step, self.run.phase = step.step, step.next

    @property
    def checkpoint_pending(self) -> bool:
        return bool(self._steps)

    def save_soon(self) -> None:
        """Commit what has changed, with whatever else is recorded before the next pause."""
        if self._touched or self._steps or self._events:
            self._schedule()

    def _take(self) -> Commit:
        calls = list(self._touched.values())
        batch = Batch(self.packer.drain(), self._steps, calls, events=self._events)
        if self.observers:  # they are told later, when the records may have moved on
            self._taken = replace(batch, calls=list(map(copy.copy, calls)))
        self.run.seconds, self.run.updated = self.seconds, time.time()
        commit = Commit(self.run, batch, settings=self.settings_changed)
        self._steps, self._events, self._touched, self.settings_changed = [], [], {}, False
        return commit

    def _landed(self, news: News) -> None:
        status, self.run.signals = news
        self.cancelled = status == "cancelled"
        if self.observers:
            self.tell("committed", self._taken)

    def tell(self, event: str, *details: Any) -> None:
        for observer in self.observers:
            try:
                getattr(observer, event)(self.run, *details)
            except Exception as error:  # watching a run must not be able to stop it
                logging.getLogger("agentrt").warning(
                    "An observer failed: %s", scrub(describe(error))
                )

    async def poll(self) -> None:
        """Look for a cancel, an answer or a new owner, when no commit has brought the news."""
        try:
            current = await in_thread(self.store.get, self.run.id)
        except StoreError:
            return  # the next commit will wait for the database, or stop the run
        if current is None or current.fence != self.run.fence:
            await self.save()  # refused, with the reason
        elif current.signals >= self.run.signals:
            self.run.signals = current.signals
            self.cancelled |= current.status == "cancelled"
