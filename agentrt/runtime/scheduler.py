"""The calls of the open step that have no outcome yet: those in flight, and those that wait.

Invariants:
- A call that waits holds up only its own branch. The run stops to wait when nothing else can move.
- Once the run is stopping, nothing new starts.
- An outage, a store error or a bug stops the run. It never becomes the outcome of a call.
"""

import asyncio
import time

from agentrt.core.calls import Call, Halt, ModelCall, Now, Outcome, Question, Sleep, ToolCall
from agentrt.runtime.attempts import Attempts, Wait
from agentrt.runtime.failures import explain
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.store.matching import Pending
from agentrt.store.records import CallRecord, Status

GRACE_SECONDS = 5.0  # for side effects in flight when the run is told to stop
POLL_SECONDS = 0.5


class Stop(Exception):
    def __init__(self, status: Status, error: str | None = None) -> None:
        self.status, self.error = status, error


class Scheduler:
    def __init__(
        self,
        attempts: Attempts,
        models: ModelCalls,
        tools: ToolCalls,
        max_parallel: int,
        longest_sleep: float,
    ) -> None:
        self._attempts, self._journal = attempts, attempts.journal
        self._models, self._tools = models, tools
        self._slots, self._longest_sleep = asyncio.Semaphore(max_parallel), longest_sleep
        self._tasks: dict[asyncio.Task[None], CallRecord] = {}  # one for each call being made
        self._parked: list[Pending] = []  # those that wait
        self._outcomes: list[Outcome] = []
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._stop: Stop | None = None
        self._patience = 0.0
        self.exiting = False
        self.wake_at = 0.0  # when the first of the parked sleeps ends

    @property
    def has_waiting(self) -> bool:
        return bool(self._parked)

    def interrupt(self, patience: float = 0, *, exiting: bool = False) -> None:
        """Start nothing more, and give every call in flight `patience` seconds to finish.

        `exiting` says that the process is about to end, and the tools' threads with it.
        """
        self._patience, self._stop = patience, None
        self.exiting |= exiting
        self._halt(Stop("interrupted"))

    def check_stop(self) -> None:
        if self._journal.failure:
            raise self._journal.failure
        if self._journal.cancelled:
            raise Stop("cancelled")
        if self._stop:
            raise self._stop
        if self._attempts.stopping:
            raise Stop("interrupted")

    def launch(self, calls: list[Pending]) -> None:
        for record, call in calls:
            self._tasks[asyncio.create_task(self._make(record, call))] = record
        self._journal.save_soon()  # after those tasks have added their intents

    async def outcomes(self) -> list[Outcome]:
        """Wait for some calls to end. Gives none if no call can."""
        while not self._outcomes:
            self.check_stop()
            if not self._tasks:
                await self._journal.save()  # which also tells whether someone has just answered
            if self._journal.inbox.refresh():
                parked, self._parked = self._parked, []
                self.launch(parked)
            if not self._tasks:
                break
            self._changed.clear()
            self._timer = self._timer or asyncio.get_running_loop().call_later(
                POLL_SECONDS, self._tick
            )
            await self._changed.wait()
            stale = not self._timer and time.time() - self._journal.run.updated > POLL_SECONDS / 2
            if stale and not self._outcomes:
                await self._journal.poll()
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    async def wind_down(self) -> None:
        """After a failure, calls in flight may finish, since they are being paid for. When the run
        is told to stop, only side effects may, and briefly."""
        journal, deadline = self._journal, float("inf")
        self._attempts.stop()
        while tasks := {task: record for task, record in self._tasks.items() if not task.done()}:
            interrupted = self._stop and self._stop.status == "interrupted"
            if interrupted or journal.cancelled or journal.failure:
                deadline = min(deadline, time.monotonic() + self._patience)
            for task, record in tasks.items():
                grace = 0 if record.idempotent else GRACE_SECONDS
                if not self._attempts.in_flight.has(record):
                    task.cancel()
                elif time.monotonic() >= deadline + grace:
                    self._doubt_if_running(record)
                    task.cancel()
            await asyncio.wait(tasks, timeout=0.1)
            journal.save_soon()
            if deadline == float("inf"):
                await journal.poll()

    def abandon(self) -> None:
        """For a driver that could not wind down."""
        self._attempts.stop()
        for task in self._tasks:
            task.cancel()

    def _doubt_if_running(self, record: CallRecord) -> None:
        """A thread outlives its task, so the next owner must not take it for dead."""
        started = record.status == "started" and self._attempts.in_flight.has(record)
        if started and not record.idempotent and not self.exiting:
            note = "The run was stopped during this call, which may still be running."
            self._journal.transition(record, "wait", reason="in_doubt", note=note)

    def _tick(self) -> None:
        self._timer = None
        self._changed.set()

    def _halt(self, stop: Stop) -> None:
        self._stop = self._stop or stop
        self._attempts.stop()
        self._changed.set()

    async def _make(self, record: CallRecord, call: Call) -> None:
        journal, answers_seen = self._journal, self._journal.inbox.version
        try:
            if outcome := await self._perform(record, call):
                self._outcomes.append(outcome)
        except Wait as wait:
            note = record.note if wait.note is None else wait.note
            journal.transition(record, "wait", reason=wait.reason, note=note)
            if answers_seen == journal.inbox.version or self._attempts.stopping:
                self._parked.append((record, call))
                journal.save_soon()
            else:  # answers came in meanwhile, and one may be for this call
                self.launch([(record, call)])
        except asyncio.CancelledError:
            self._doubt_if_running(record)
            if not (self._attempts.stopping or journal.cancelled):
                self._halt(Stop("failed", f"{call.name} was cancelled by its own code."))
        except Exception as error:
            self._halt(Stop("failed", explain(error)))
        finally:
            self._attempts.in_flight.ended(record)
            del self._tasks[asyncio.current_task()]  # type: ignore[arg-type]
            self._changed.set()

    async def _perform(self, record: CallRecord, call: Call) -> Outcome | None:
        """Each kind of call has its case here. One that needs a person raises `Wait`."""
        match call:
            case ModelCall():
                async with self._slots:
                    return await self._models.perform(record, call)
            case ToolCall():
                async with self._slots:
                    return await self._tools.perform(record, call)
            case Question():
                return self._ask(record, call)
            case Sleep():
                return await self._sleep(record, call)
            case Halt():
                if self._stop:  # left without an outcome, so that a resume meets it
                    return None
                self._halt(Stop("failed", call.reason))
                return self._journal.succeed(record, call, None)
            case Now():
                return self._journal.succeed(record, call, time.time())
        raise NotImplementedError(f"Nothing performs a call of the kind {call.kind}.")

    def _ask(self, record: CallRecord, call: Question) -> Outcome:
        answer = self._journal.inbox.answer(record)
        if not answer:
            reason = "question" if call.proposal is None else "approval"
            raise Wait(reason, self._journal.codec.seal(call.question))
        if answer.verdict in ("deny", "fail"):
            return self._journal.deny(record, call, answer)
        if answer.verdict == "approve":
            return self._journal.succeed(record, call, call.proposal)
        return self._journal.succeed(record, call, self._journal.codec.reveal(answer.text))

    async def _sleep(self, record: CallRecord, call: Sleep) -> Outcome | None:
        started = record.started or time.time()
        self._journal.transition(record, "start", started=started)
        await self._journal.save()
        until = started + call.seconds
        while (left := until - time.time()) > 0:
            self._attempts.check_time()
            others_busy = any(other.kind != "sleep" for other in self._tasks.values())
            if left > self._longest_sleep and not others_busy and not self._outcomes:
                self.wake_at = min(self.wake_at or until, until)
                self._parked.append((record, call))
                return None
            await asyncio.sleep(min(left, self._attempts.time_left, self._longest_sleep))
        return self._journal.succeed(record, call, None)
