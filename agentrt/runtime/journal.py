"""The owner's view of a run's record: what earlier owners left, and what is still to be written.

Invariants:
- Changes reach the disk in the order they were made, and one commit is in flight at a time.
- After a commit fails, no later one is tried: it could depend on rows that were lost.
- A recorded call is found by its id and the digest of its request. One that no longer matches is
  kept, so its cost still counts and undoing the code change finds it again.
"""

import asyncio
import copy
import logging
import time
from collections.abc import Sequence
from typing import Any

from agentrt.core.calls import Call, Outcome
from agentrt.core.errors import AgentrtError, StoreError, describe
from agentrt.core.secrets import scrub
from agentrt.runtime.observer import Observer
from agentrt.runtime.retries import retrying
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
from agentrt.store.statements import Commit
from agentrt.threads import finished, in_thread, own_loop

COMMIT_ATTEMPTS = 9  # about a minute, which outlasts a database's restart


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


class Journal:
    def __init__(self, store: Store, run: RunRecord, observers: Sequence[Observer]) -> None:
        self.store, self.run, self.observers = store, run, observers
        self.packer = Packer()
        self.cancelled = False
        self.in_flight: set[int] = set()  # the id() of each record whose attempt has started
        self.settings_changed = False
        self.unasked: dict[tuple[str, str], CallRecord] = {}  # recorded, but not yet met again
        self._recorded_ids: set[str] = set()
        self._answers: dict[tuple[str, str, int], AnswerRecord] = {}
        self.signals_read = 0
        self._unpacker = store.unpacker(run)
        self._batch = Batch()
        self._touched: dict[int, CallRecord] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._wanted = False
        self._writer: asyncio.Task[None] | None = None
        self.failure: Exception | None = None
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
        self._batch.events.append(event)

    def checkpoint(self, step: StepRecord) -> None:
        if self._recorded_ids:
            self.forget_unasked()
            self.unasked, self._recorded_ids = {}, set()
        self._unpacker.rows.clear()
        self._batch.steps.append(step)
        self.run.step, self.run.phase = step.step, step.next

    @property
    def checkpoint_pending(self) -> bool:
        return bool(self._batch.steps)

    def save_soon(self) -> None:
        """Commit what has changed, with whatever else is recorded before the next pause."""
        if self._touched or self._batch.steps or self._batch.events:
            self._schedule()

    async def save(self) -> None:
        """Return once everything recorded so far is on disk, under this owner's fence."""
        self._waiters.append(saved := asyncio.get_running_loop().create_future())
        self._schedule()
        await saved
        if self.failure:
            raise self.failure

    def _schedule(self) -> None:
        self._wanted = True
        self._writer = self._writer or asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._wanted:
            self._wanted, waiters, self._waiters = False, self._waiters, []
            try:
                if not self.failure:
                    await self._commit()
            except Exception as error:
                self.failure = error
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        self._writer = None

    async def _commit(self) -> None:
        batch, self._batch = self._batch, Batch()
        batch.values, batch.calls = self.packer.drain(), list(self._touched.values())
        if self.observers:  # they are told later, when the records may have moved on
            batch.calls = list(map(copy.copy, batch.calls))
        self._touched = {}
        self.run.seconds, self.run.updated = self.seconds, time.time()
        commit = Commit(self.run, batch, settings=self.settings_changed)
        self.settings_changed = False
        here = own_loop.get() and not self.in_flight
        status, self.run.signals = await retrying(
            lambda: finished(self.store.commit(commit, here=here)),
            lambda error: self.store.RECONNECTS and isinstance(error, StoreError),
            attempts=COMMIT_ATTEMPTS,
        )
        self.cancelled = status == "cancelled"
        self.tell("committed", batch)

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
