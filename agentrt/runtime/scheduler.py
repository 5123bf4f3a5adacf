"""The calls of the open step that have no outcome yet: those in flight, and those that wait.

Invariants:
- A call that waits holds up only its own branch. The run stops to wait when nothing else can move.
- Once the run is stopping, nothing new starts.
- A call is recorded as cancelled only if it is known to have had no effect.
- An outage, a store error or a bug stops the run. It never becomes the outcome of a call.
"""

import asyncio
import inspect
import math
import secrets
import time
from collections.abc import Iterable
from typing import NamedTuple

from agentrt.core.calls import (
    Call,
    ChildCall,
    Draw,
    Halt,
    ModelCall,
    Now,
    Outcome,
    Question,
    Recall,
    Receive,
    Sleep,
    ToolCall,
)
from agentrt.runtime import turns
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.children import Children
from agentrt.runtime.failures import stop_for
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.stops import Stop, Wait
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.runtime.waits import Waits
from agentrt.store.matching import Pending
from agentrt.store.records import CallRecord
from agentrt.threads import spawn

GRACE_SECONDS = 5.0  # for side effects in flight when the run is told to stop


class Performers(NamedTuple):
    models: ModelCalls
    tools: ToolCalls
    children: Children
    waits: Waits


class _Making(NamedTuple):
    task: asyncio.Task[None]
    record: CallRecord
    call: Call


class Scheduler:
    def __init__(
        self, attempts: Attempts, performers: Performers, max_parallel: int, longest_sleep: float
    ) -> None:
        """A sleep of more than `longest_sleep` seconds lets go of the run until it is due."""
        self._attempts, self._journal = attempts, attempts.journal
        self._models, self._tools, self._children, self._waits = performers
        self._slots, self._longest_sleep = asyncio.Semaphore(max_parallel), longest_sleep
        self._making: dict[str, _Making] = {}
        self._outcomes: list[Outcome] = []
        self._changed = asyncio.Event()
        self._journal.on_change = self._changed.set
        self._stop: Stop | None = None
        self._patience = 0.0
        self._cancel_seen = self.exiting = False

    def launch(self, calls: list[Pending]) -> None:
        for record, call in calls:
            if isinstance(call, Question | Receive | Sleep):
                self._waits.add(record, call)
            else:
                if record.status in ("waiting", "started"):
                    self._waits.woken(record)
                step = self._attempts.step if isinstance(call, ToolCall) else None
                context = step.calls.context_of(record.id) if step else None
                task = spawn(self._make(record, call), context)
                self._making[record.id] = _Making(task, record, call)
        self._journal.save_soon()  # after those tasks have added their intents

    async def outcomes(self) -> list[Outcome]:
        """Wait for some calls to end. Gives none if no call can."""
        waits = self._waits
        while not self._outcomes:
            self.check_stop()
            self._changed.clear()
            if waits.next_deadline <= time.time() or not (self._making or waits.has_ready):
                await waits.catch_up()
                self.check_stop()
            waits.look()
            if self._journal.run.cancelling and not self._cancel_seen:
                self._cancel_seen = True
                self.cancel([*self._making, *waits.parked])
            if self._outcomes:
                break
            if ending := waits.end_next(self._making):
                if isinstance(ending, Outcome):
                    return [ending]
                self.launch([ending])
            elif self._making or self._sleeps_here():
                await self._until_changed()
            elif not self._changed.is_set():
                break
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def _sleeps_here(self) -> bool:
        until = self._waits.sleeps_until
        if not until or until - time.time() > self._longest_sleep:
            return False
        try:
            self._attempts.ceilings.check_time()
        except Wait as out_of_time:
            self._waits.stop_sleeping(out_of_time)
            return False
        return True

    async def _until_changed(self) -> None:
        seconds = min(self._waits.next_deadline, self._waits.held_until) - time.time()
        if not self._making:
            seconds = min(seconds, self._attempts.ceilings.time_left)
        # Never for long, since the loop's clock stands still while the machine is suspended.
        loop, wake = asyncio.get_running_loop(), self._changed.set
        timer = loop.call_later(min(seconds, 60), wake) if seconds < math.inf else None
        await self._changed.wait()
        if timer:
            timer.cancel()

    # Making one call

    async def _make(self, record: CallRecord, call: Call) -> None:
        journal, attempts = self._journal, self._attempts
        try:
            may_have_read_key = record.status == "started" and not record.is_harmless
            if attempts.is_unwanted(record) and not (_must_finish(record) or may_have_read_key):
                raise asyncio.CancelledError
            if outcome := await self._perform(record, call):
                self._outcomes.append(outcome)
        except Wait as wait:
            self._waits.park(record, call, wait)
            journal.save_soon()
        except asyncio.CancelledError:
            self._doubt_if_running(record)
            if not (attempts.stopping or journal.cancelled):
                self._cancelled(record, call)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._halt(stop_for(error))
        finally:
            attempts.in_flight.ended(record)
            del self._making[record.id]
            self._changed.set()

    async def _perform(self, record: CallRecord, call: Call) -> Outcome | None:
        """Each kind of call that does more than wait has its case here."""
        match call:
            case ModelCall():
                async with self._slots:
                    return await self._models.perform(record, call)
            case ToolCall():
                async with self._slots:
                    return await self._tools.perform(record, call)
            case ChildCall():
                async with self._slots:
                    return await self._children.perform(record, call)
            case Halt():
                if self._stop:  # left without an outcome, so that a resume meets it
                    return None
                self._halt(Stop("failed", call.reason, raised=True))
                return self._journal.succeed(record, call, None)
            case Recall():
                return self._journal.succeed(record, call, await turns.recall(self._journal))
            case Now():
                record.started = record.started or time.time()
                return self._journal.succeed(record, call, record.started)
            case Draw():
                return self._journal.succeed(record, call, secrets.token_hex(16))
        raise NotImplementedError(f"Nothing performs a call of the kind {call.kind}.")

    # Cancelling calls, after which the phase goes on

    def cancel(self, call_ids: Iterable[str]) -> None:
        """Those among them that are no longer wanted."""
        for call_id in call_ids:
            if making := self._making.get(call_id):
                if self._attempts.is_unwanted(making.record):
                    self._cut_short(*making)
            elif parked := self._waits.parked.get(call_id):
                if parked[0].kind == "run" and self._attempts.is_unwanted(parked[0]):
                    self.launch([self._waits.take(call_id)])
                else:
                    self._waits.consider(parked[0])

    def _cut_short(self, task: asyncio.Task[None], record: CallRecord, call: Call) -> None:
        if isinstance(call, ChildCall):
            self._children.cancel(record)
        elif not _must_finish(record):
            # A task that has yet to start will see for itself.
            if inspect.getcoroutinestate(task.get_coro()) != inspect.CORO_CREATED:  # type: ignore[arg-type]
                task.cancel()
        elif self._journal.run.cancelling and record.is_unsafe_to_retry:
            task.get_loop().call_later(GRACE_SECONDS, task.cancel)

    def _cancelled(self, record: CallRecord, call: Call) -> None:
        if not self._attempts.is_unwanted(record):
            self._halt(Stop("failed", f"{call.name} was cancelled by its own code."))
        elif record.may_have_acted:
            self._waits.park(record, call, Wait("in_doubt"))
        else:
            self._outcomes.append(self._journal.cancel(record))

    # Stopping the run

    def interrupt(self, patience: float = 0, *, exiting: bool = False) -> None:
        """Start nothing more, and give every call in flight `patience` seconds to finish.

        `exiting` says that the process is about to end, and the tools' threads with it.
        """
        self._patience, self._stop = patience, None
        self.exiting |= exiting
        self._halt(Stop("interrupted"))
        self._children.interrupt(patience, exiting)

    def check_stop(self) -> None:
        if self._journal.failure:
            raise self._journal.failure
        if self._journal.cancelled:
            raise Stop("cancelled")
        if self._stop:
            raise self._stop
        if self._attempts.stopping:
            raise Stop("interrupted")

    async def wind_down(self) -> None:
        """After a failure, calls in flight may finish, since they are being paid for. When the run
        is told to stop, only side effects may, and briefly."""
        journal, deadline = self._journal, math.inf
        self._attempts.stop()
        while making := [one for one in self._making.values() if not one.task.done()]:
            interrupted = self._stop and self._stop.status == "interrupted"
            if interrupted or journal.cancelled or journal.failure or journal.run.cancelling:
                deadline = min(deadline, time.monotonic() + self._patience)
            self._children.interrupt(deadline - time.monotonic(), self.exiting)
            for task, record, _ in making:
                grace = 0 if record.idempotent else GRACE_SECONDS
                if not (self._attempts.in_flight.has(record) or record.id in self._children.live):
                    task.cancel()
                elif record.kind != "run" and time.monotonic() >= deadline + grace:
                    self._doubt_if_running(record)
                    task.cancel()
            await asyncio.wait([one.task for one in making], timeout=0.1)
            journal.save_soon()

    def abandon(self) -> None:
        """For a driver that could not wind down."""
        self._attempts.stop()
        for making in self._making.values():
            making.task.cancel()

    def _halt(self, stop: Stop) -> None:
        self._stop = self._stop or stop
        self._attempts.stop()
        self._changed.set()

    def _doubt_if_running(self, record: CallRecord) -> None:
        """A thread outlives its task, so the next owner must not take it for dead."""
        started = record.status == "started" and self._attempts.in_flight.has(record)
        if started and not record.idempotent and not self.exiting:
            note = "The run was stopped during this call, which may still be running."
            self._journal.transition(record, "wait", reason="in_doubt", note=note)


def _must_finish(record: CallRecord) -> bool:
    """Whether there may be something to undo, so that its phase needs to know how it ended."""
    begun = record.status == "started" or record.reason == "in_doubt"
    return record.kind == "run" or (begun and bool(record.effect))
