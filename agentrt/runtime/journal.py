"""All that a run's owner writes, and the one path by which it reaches the disk.

Invariants:
- A call's state changes only through `transition`, as `core.lifecycle` allows.
- One commit is in flight at a time, so changes reach the disk in the order they were made.
- After a commit fails, no later one is tried: it could depend on rows that were lost.
"""

import asyncio
import copy
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from agentrt.core import lifecycle
from agentrt.core.calls import Call, Outcome
from agentrt.core.errors import StoreError, describe
from agentrt.core.secrets import each_text, mask, masked, scrub
from agentrt.core.text import clip
from agentrt.core.values import plain
from agentrt.history.observer import Observer
from agentrt.runtime import drafts
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.inbox import Inbox
from agentrt.runtime.watch import Pulse
from agentrt.store.base import Store
from agentrt.store.matching import Codec
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    Event,
    EventRecord,
    MessageRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Commit, CommitResult
from agentrt.threads import post

LONGEST_ERROR = 20_000  # characters


class Journal:
    def __init__(
        self,
        store: Store,
        run: RunRecord,
        observers: Sequence[Observer],
        in_flight: InFlight,
        caller: "tuple[Journal, CallRecord] | None" = None,
    ) -> None:
        """`caller` is the parent's journal and its call, if this is a child run."""
        self._in_flight, self._caller = in_flight, caller
        self.level: int = caller[0].level + 1 if caller else 0
        self.on_change: Callable[[], None] = lambda: None  # by someone else
        self.store, self.run, self.observers = store, run, observers
        self.codec = Codec(run.family, store.unpacker(run))
        self.inbox = Inbox(store, run)
        self.cancelled = run.status == "cancelled"  # with no clean-up
        self.failure: Exception | None = None
        self._stored: CommitResult | None = None  # what the last commit found in the run's row
        self.checkpointed = run.created  # when the last step ended
        self._clock = time.monotonic() - run.seconds
        # What the next commit will hold, and who waits for it.
        self._calls: dict[int, CallRecord] = {}
        self._steps: list[StepRecord] = []
        self._events: list[EventRecord] = []
        self._voided: list[AnswerRecord] = []
        self._messages: list[MessageRecord] = []
        self._changes = 0  # to the open step's calls
        self._waiters: list[asyncio.Future[None]] = []
        self._commit_due = self._committing = self._stopped = False
        self._loop = asyncio.get_running_loop()

    @property
    def seconds(self) -> float:
        """How long processes have been driving the run."""
        return time.monotonic() - self._clock

    def lineage(self) -> Iterator["Journal"]:
        """Yield this journal, and those of the runs above its own."""
        yield self
        if self._caller:
            yield from self._caller[0].lineage()

    @property
    def root(self) -> "Journal":
        return self._caller[0].root if self._caller else self

    def load(self) -> tuple[dict[str, Any], list[CallRecord]]:
        """The state that the open step starts from, and the calls that it has recorded."""
        (checkpoint,) = self.store.steps(self.run, self.run.step, self.run.step)
        calls = self.store.calls(self.run, self.run.step + 1)
        self.codec.values.load([checkpoint.state, *(call.result for call in calls)])
        self.codec.packer.known.update(self.codec.values.rows)
        self.checkpointed = checkpoint.ended
        self._changes = max((call.last_change for call in calls), default=0)
        self.inbox.refresh()
        return self.codec.unpack(checkpoint.state), calls

    # Recording. None of this is on disk until the next commit.

    def transition(self, record: CallRecord, event: lifecycle.Event, **changes: Any) -> None:
        before = record.status, record.reason, record.attempts
        record.transition(event, **changes)
        self._calls[id(record)] = record
        if before != (record.status, record.reason, record.attempts):
            self._changes = record.last_change = self._changes + 1
            record.first_change = record.first_change or self._changes

    def amend(self, record: CallRecord, **changes: Any) -> None:
        """Change a call's row without changing its state."""
        for name, value in changes.items():
            setattr(record, name, value)
        if record.first_change or record.status != "new":  # any other has yet to be written
            self._calls[id(record)] = record

    def succeed(self, record: CallRecord, call: Call, value: Any, reason: str = "") -> Outcome:
        result = self.codec.packer.pack(value := plain(value))
        self._finish(record, "succeed", result=result, returns="", takes="", reason=reason)
        return Outcome(
            each_text(value, mask) if call.by_model else value,
            call=record.id,
            edited=masked(record.edited),
        )

    def fail(self, record: CallRecord, call: Call, error: str, reason: str = "") -> Outcome:
        self._finish(record, "fail", error=self.sealed(error), reason=reason)
        return self.codec.outcome(record, call)

    def deny(self, record: CallRecord, call: Call, answer: AnswerRecord) -> Outcome:
        self._finish(record, "deny", error=answer.text or "No reason was given.")
        return self.codec.outcome(record, call)

    def cancel(self, record: CallRecord) -> Outcome:
        self._finish(record, "cancel", reason="cancelled")
        return Outcome(call=record.id, reason="cancelled")

    def _finish(self, record: CallRecord, event: lifecycle.Event, **changes: Any) -> None:
        now = time.time()
        self.transition(record, event, started=record.started or now, ended=now, **changes)
        self._got_further()

    def _got_further(self) -> None:
        if self._caller:
            self._caller[0]._got_further()
        elif self.run.crashes:
            self.run.crashes = 0
            self._request_commit()

    def take(self, message: MessageRecord, call: str) -> None:
        """It is marked in the same commit as the outcome that holds it, so it is delivered once."""
        self.inbox.unread[message.topic].popleft()
        message.call = call
        self._messages.append(message)

    def sealed(self, message: str) -> str:
        return clip(self.codec.seal(message), LONGEST_ERROR)

    def charge(self, record: CallRecord, **amounts: float) -> None:
        """To the call and its run, and to the runs above that."""
        self.correct(record, amounts)
        if self._caller:
            self._caller[0].charge(self._caller[1], **amounts)

    def correct(self, record: CallRecord, amounts: Mapping[str, float]) -> None:
        for name, amount in amounts.items():
            for ledger in (record, self.run):
                setattr(ledger, name, round(getattr(ledger, name) + amount, 12))
        self._calls[id(record)] = record

    def void(self, answer: AnswerRecord, why: str) -> None:
        """Take back an answer that cannot be used, so that a person can give another."""
        self.inbox.discard(answer)
        self._voided.append(answer)
        self.note("notice", why, answer.call)

    def note(self, kind: Event, text: str = "", call: str = "") -> None:
        step, text = self.run.step + 1, scrub(text)
        self._events.append(EventRecord(at=time.time(), step=step, kind=kind, call=call, text=text))

    def checkpoint(self, step: StepRecord) -> None:
        self.codec.values.rows.clear()
        self._steps.append(step)
        self.run.step, self.run.phase = step.step, step.next
        self.checkpointed = step.ended
        self._changes = 0
        self._got_further()

    @property
    def checkpoint_pending(self) -> bool:
        return bool(self._steps)

    # Committing

    async def save(self) -> None:
        """Return once everything recorded so far is on disk, under this owner's fence."""
        self._waiters.append(saved := self._loop.create_future())
        self._request_commit()
        await saved
        if self.failure:
            raise self.failure

    async def save_last(self) -> None:
        """The commit with which the run stops. The run's record is then as it is stored."""
        self._stopped = True
        await self.save()
        assert self._stored
        self.run.status, self.run.wake_at = self._stored.status, self._stored.wake_at

    def save_soon(self) -> None:
        if self._calls or self._steps or self._events:
            self._request_commit()

    def _request_commit(self) -> None:
        """It waits for the loop's next turn, so that all that is recorded in this one shares it.
        These are callbacks and not a task, since nothing must be able to cancel a commit."""
        if not (self._commit_due or self._committing):
            self._loop.call_soon(self._commit)
        self._commit_due = True

    def _commit(self) -> None:
        self._commit_due, self._committing = False, True
        waiters, self._waiters = self._waiters, []
        batch = Batch()
        try:
            batch = self._take_batch()
            if self.failure:
                raise self.failure
            if self._stopped:  # so that the store can tell if anything has come unseen
                self.run.signals = self.inbox.version
            commit, here = Commit(self.run, batch), self._in_flight.may_block()
            written: Future[CommitResult] = self.store.write(commit, here=here)
        except Exception as error:
            (written := Future()).set_exception(error)
        if written.done():
            self._on_commit(batch, waiters, written)
        else:  # with this run's context variables, which its observers may read
            finish = partial(copy_context().run, partial(self._on_commit, batch, waiters))
            written.add_done_callback(partial(post, self._loop, finish))

    def _take_batch(self) -> Batch:
        calls = list(self._calls.values())
        if self.observers:  # they are told later, when the records may have moved on
            calls = list(map(copy.copy, calls))
        values = self.codec.packer.drain()
        batch = Batch(values, self._steps, calls, (), self._events, self._voided, self._messages)
        self._calls, self._steps, self._events, self._voided, self._messages = {}, [], [], [], []
        if self._caller and self._caller[0].run.updated < time.time() - 1:
            self._caller[0].save_soon()  # so that the parent's totals are seen to grow
        self.run.seconds, self.run.updated = self.seconds, time.time()
        return batch

    def _on_commit(
        self, batch: Batch, waiters: list[asyncio.Future[None]], written: Future[CommitResult]
    ) -> None:
        try:
            self._stored = written.result()
        except Exception as error:
            self.failure = error
            self.on_change()
        else:
            self._changed_to(self._stored)
            self.tell("committed", batch)
            drafts.wake_readers(self.run, committed=True)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._committing = False
        if self._commit_due:
            self._loop.call_soon(self._commit)

    def look(self) -> None:
        """Without waiting for a commit or a poll. It blocks for one small read."""
        sql = f"SELECT {', '.join(Pulse._fields)} FROM run WHERE key = ? AND signals > ?"
        with suppress(StoreError):  # the next commit will wait for the database, or stop the run
            for row in self.store.query(sql, [self.run.key, self.run.signals]):
                self.hear(Pulse(*row))

    def hear(self, pulse: Pulse | None) -> None:
        """Of a cancel, a message or a new owner, which a commit would also have found."""
        if pulse is None or pulse.fence != self.run.fence:
            self._request_commit()  # which is refused, with the reason
        else:
            self._changed_to(pulse)

    def _changed_to(self, row: Pulse | CommitResult) -> None:
        if row.signals > self.run.signals:
            self.run.signals, self.run.cancelling = row.signals, row.cancelling
            self.cancelled |= row.status == "cancelled"
            self.on_change()

    def tell(self, event: str, *details: Any) -> None:
        self._tell(event, self.run, *details)

    def progress(self, what: str, done: int, total: int) -> None:
        self._tell("progress", what, done, total)

    def _tell(self, event: str, *details: Any) -> None:
        for observer in self.observers:
            try:
                getattr(observer, event)(*details)
            except Exception as error:  # watching a run must not be able to stop it
                problem = scrub(describe(error))
                logging.getLogger("agentrt").warning("An observer failed: %s", problem)
