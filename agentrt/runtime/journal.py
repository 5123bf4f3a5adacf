"""The owner's view of a run's record: what earlier owners left, and what is still to be written.

Invariant: a recorded call is found by its id and the digest of its request. One that no longer
matches is kept, so its cost still counts and undoing the code change finds it again.
"""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from agentrt.core import secrets
from agentrt.core.calls import Call, Outcome
from agentrt.core.errors import AgentrtError, StoreError, describe
from agentrt.core.secrets import scrub
from agentrt.core.values import Unstorable
from agentrt.runtime.observer import Observer
from agentrt.runtime.orphans import Orphans
from agentrt.runtime.saving import Saver
from agentrt.store.base import Store
from agentrt.store.packing import Packer, digest, sealing_packer
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    Event,
    EventRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Commit, News
from agentrt.store.unpacking import Unpacker
from agentrt.threads import in_thread


def intent(packer: Packer, call_id: str, call: Call) -> CallRecord:
    """A call as it would be recorded."""
    try:
        request = packer.pack(payload := call.payload)
    except Unstorable as error:
        raise AgentrtError(
            f"The request of call {call_id} ({call.name}) cannot be stored: {error}."
        ) from None
    return CallRecord(
        step=int(call_id.partition(".")[0]),
        id=call_id,
        digest=digest(call.kind, call.name, packer.identity(payload, request)),
        kind=call.kind,
        name=call.name,
        task=call.task and scrub(call.task),
        idempotent=int(call.idempotent),
        request=request,
    )


def outcome_of(
    record: CallRecord, call: Call, values: Unpacker, reveal: Callable[[str], str]
) -> Outcome:
    read = secrets.masked if call.by_model else reveal
    error, denied = record.error and read(record.error), record.status == "denied"
    return Outcome(values.unpack(record.result, read), error, denied, record.id, record.reason)


class Journal(Saver):
    def __init__(self, store: Store, run: RunRecord, observers: Sequence[Observer]) -> None:
        super().__init__(store)
        self.run, self.observers = run, observers
        self.packer = sealing_packer(run.family)
        self.seal = partial(secrets.seal, salt=run.family)
        self.reveal = partial(secrets.reveal, salt=run.family)
        self.orphans = Orphans()
        self.cancelled = False
        self.unasked: dict[tuple[str, str], CallRecord] = {}  # recorded, but not yet met again
        self._recorded_ids: set[str] = set()
        self._answers: dict[tuple[str, str, int], AnswerRecord] = {}
        self._void: list[AnswerRecord] = []  # every answer taken back, and how many are written
        self._void_written = 0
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
        self.orphans.load(self.store, self.run)
        state: dict[str, Any] = self._unpacker.unpack(checkpoint.state, self.reveal)
        return state

    def read_answers(self) -> bool:
        """Fetch people's answers if there are new ones, and say whether there were."""
        if self.signals_read == self.run.signals:
            return False
        self.signals_read = self.run.signals
        answers = (a for a in self.store.answers(self.run) if a not in self._void)
        self._answers = {(a.call, a.digest, a.attempts): a for a in answers}
        return True

    def answer(self, record: CallRecord, attempts: int) -> AnswerRecord | None:
        return self._answers.get((record.id, record.digest, attempts))

    def void(self, answer: AnswerRecord, why: str) -> None:
        """Take back an answer that cannot be used, so that a person can give another."""
        del self._answers[answer.call, answer.digest, answer.attempts]
        self._void.append(answer)
        self.note("notice", why, answer.call)

    def find(self, call_id: str, call: Call) -> CallRecord:
        fresh = intent(self.packer, call_id, call)
        recorded = self.unasked.pop((call_id, fresh.digest), None)
        if not recorded and call_id in self._recorded_ids:
            # Format 1 took a digest after it had filled in every default and masked credentials.
            payload = getattr(call, "arguments", call.payload)
            former = digest(call.kind, call.name, Packer(secrets.clean).pack(payload))
            recorded = self.unasked.pop((call_id, former), None)
        if recorded:
            if recorded.status == "new":  # an imported file may say anything
                recorded.request = fresh.request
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
        owed = set(map(id, self.owed()))
        for record in self.unasked.values():
            if record.status == "waiting" and id(record) not in owed:
                self.update(record, status="new", reason="")

    def outcome(self, record: CallRecord, call: Call) -> Outcome:
        return outcome_of(record, call, self._unpacker, self.reveal)

    def result(self, record: CallRecord) -> Any:
        return self._unpacker.unpack(record.result, self.reveal)

    def update(self, record: CallRecord, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(record, name, value)
        self._touched[id(record)] = record

    def charge(self, record: CallRecord, **amounts: float) -> None:
        for name, amount in amounts.items():
            for ledger in (record, self.run):
                setattr(ledger, name, round(getattr(ledger, name) + amount, 12))
        self.update(record)

    def note(self, kind: Event, text: str = "", call: str = "") -> None:
        event = EventRecord(
            at=time.time(), step=self.run.step + 1, kind=kind, call=call, text=scrub(text)
        )
        self._events.append(event)

    def checkpoint(self, step: StepRecord) -> None:
        if self._recorded_ids:
            self.forget_unasked()
            self.unasked, self._recorded_ids = {}, set()
        self._unpacker.rows.clear()
        self.orphans.end_step()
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
        voided, self._void_written = self._void[self._void_written :], len(self._void)
        batch = Batch(self.packer.drain(), self._steps, calls, (), self._events, voided)
        if self.observers:  # they are told later, when the records may have moved on
            self._taken = replace(batch, calls=list(map(copy.copy, calls)))
        self.run.seconds, self.run.updated = self.seconds, time.time()
        commit = Commit(self.run, batch)
        self._steps, self._events, self._touched = [], [], {}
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
