"""Drives a run that this process owns, until it ends, waits or is stopped.

Invariants:
- A call with a recorded outcome is answered from the journal. Nothing new starts until the open
  step has been replayed as far as the journal goes.
- No new side effect starts while a recorded one has not been asked for again.
- An outcome, the checkpoint after it and the next intents share one commit when they can.
- An outage, a store error or a bug stops the run. It never becomes the outcome of a call.
"""

import asyncio
import time
import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentrt.core.calls import Call, Halt, ModelCall, Now, Outcome, Question, Sleep, ToolCall
from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError, CallError, ChangedCode, NotOwner, describe
from agentrt.core.secrets import scrub
from agentrt.core.stepper import Stepper
from agentrt.core.text import clip, one_line
from agentrt.models.choosing import Models
from agentrt.runtime.attempts import LONGEST_ERROR, Attempts, Wait
from agentrt.runtime.journal import Journal
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.observer import Observer
from agentrt.runtime.options import Setup
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.store.base import Store
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.records import CallRecord, RunRecord, Status, StepRecord
from agentrt.threads import in_thread

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine

GRACE_SECONDS = 5.0  # for side effects in flight when the run is told to stop
POLL_SECONDS = 0.5
_Pending = tuple[CallRecord, Call]


class _Stop(Exception):
    def __init__(self, status: Status, error: str | None = None) -> None:
        self.status, self.error = status, error


class Driver:
    def __init__(
        self,
        machine: "Machine[Any]",
        store: Store,
        run: RunRecord,
        setup: Setup,
        observers: Sequence[Observer],
    ) -> None:
        self.machine, self.run = machine, run
        self.journal = Journal(store, run, observers)
        self.longest_sleep = float("inf")  # a longer one lets go of the run until `wake_at`
        self.wake_at = 0.0
        self.exiting = False  # the process ends with this run, and its threads with it
        self._context = Context(run.goal, setup.settings)
        self._cleanup = AsyncExitStack()
        self._attempts = Attempts(self.journal, setup.settings)
        self._models = ModelCalls(
            self._attempts,
            Models(setup.settings, setup.model, machine.model, machine.models, self._cleanup),
        )
        self.tools = ToolCalls(self._attempts, dict(setup.resources), self._cleanup)
        self._slots = asyncio.Semaphore(setup.settings.max_parallel)
        self._tasks: dict[asyncio.Task[None], CallRecord] = {}
        self._parked: list[_Pending] = []
        self._outcomes: list[Outcome] = []
        self._failures: dict[str, _Pending] = {}
        self._news = asyncio.Event()
        self._stop: _Stop | None = None
        self._patience = 0.0

    def interrupt(self, patience: float = 0) -> None:
        """Start nothing more, and give every call in flight `patience` seconds to finish."""
        self._patience = patience
        self._halt(_Stop("interrupted"))

    async def drive(self) -> None:
        """Raises only if the run's end could not be recorded. The run is resumable either way."""
        try:
            for observer in self.journal.observers:
                observer.begun(self.run)
            async with self._cleanup:
                stop = await self._until_stopped()
                await self._wind_down(stop)
            await self._record_end(stop)
        finally:
            self.journal.store.unlock(self.run)
            for observer in self.journal.observers:
                observer.ended(self.run)

    async def _until_stopped(self) -> _Stop:
        run, journal, machine = self.run, self.journal, self.machine
        try:
            checkpoints = Checkpoints(machine.state, journal.packer)
            state = checkpoints.load(await in_thread(journal.load), machine.migrate)
            while run.phase != "done":
                if run.step >= machine.max_steps:
                    raise AgentrtError(
                        f"The run reached max_steps={machine.max_steps}. Raise that to go on."
                    )
                started = time.time()
                following, state = machine.leave(run.phase, await self._step(state))
                if (
                    journal.checkpoint_pending
                ):  # a step without calls: the last one is not yet saved
                    await journal.save()
                packed, state = checkpoints.save(state)
                journal.checkpoint(
                    StepRecord(
                        step=run.step + 1,
                        phase=run.phase,
                        next=following,
                        started=started,
                        ended=time.time(),
                        state=packed,
                    )
                )
            run.result = journal.packer.pack(machine.result(state))
            return _Stop("done")
        except _Stop as stop:
            return stop
        except Exception as error:
            if isinstance(error, CallError):
                self._withdraw(error.calls)
            return _Stop("failed", _explain(error))

    async def _step(self, state: Any) -> Any:
        stepper = Stepper(
            self.run.step + 1, self.machine.enter(self.run.phase, state, self._context)
        )
        queue: list[_Pending] = []
        self._failures.clear()
        try:
            while True:
                self._check_stop()
                replayed = False
                for call_id, call in stepper.advance():
                    record = self.journal.find(call_id, call)
                    if record.finished:
                        self._outcomes.append(
                            self._noted(record, call, self.journal.outcome(record))
                        )
                        replayed = True
                    else:
                        queue.append((record, call))
                if stepper.done:
                    returned = stepper.result()
                    self._refuse_if_owed()
                    return returned
                if not replayed:
                    queue = self._launch(queue)
                    await self._wait_for_outcomes(held=bool(queue))
                outcomes, self._outcomes = self._outcomes, []
                for outcome in outcomes:
                    stepper.deliver(outcome.call, outcome)
        finally:
            stepper.close()

    def _launch(self, queue: list[_Pending]) -> list[_Pending]:
        """Start what may start, and return the rest."""
        owed = {record.id for record in self.journal.owed()}
        if any(record.id in owed for record, _ in queue):  # its place is taken: it will never come
            self._refuse_if_owed()
        held = []
        for record, call in queue:
            if owed and not call.idempotent:
                held.append((record, call))
            else:
                task = asyncio.create_task(self._make(record, call))
                self._tasks[task] = record
        self.journal.save_soon()
        return held

    async def _wait_for_outcomes(self, *, held: bool) -> None:
        while not self._outcomes:
            self._check_stop()
            if not self._tasks:
                await self.journal.save()  # which also tells whether someone has just answered
            if self.journal.read_answers():
                parked, self._parked = self._parked, []
                self._launch(parked)
            if not self._tasks:
                if held and not self._parked:
                    self._refuse_if_owed()
                raise _Stop("waiting")
            self._news.clear()
            timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._news.set)
            busy = len(self._tasks)
            await self._news.wait()
            timer.cancel()
            if len(self._tasks) == busy and not self._stop:
                await self.journal.poll()

    async def _make(self, record: CallRecord, call: Call) -> None:
        try:
            if outcome := await self._perform(record, call):
                self._outcomes.append(self._noted(record, call, outcome))
        except Wait as wait:
            self.journal.update(record, status="waiting", reason=wait.reason, note=scrub(wait.note))
            self._parked.append((record, call))
            self.journal.save_soon()
        except asyncio.CancelledError:
            if not (self._attempts.stopping or self.journal.cancelled):
                self._halt(_Stop("failed", f"{call.name} was cancelled by its own code."))
        except Exception as error:
            self._halt(_Stop("failed", _explain(error)))
        finally:
            self._attempts.in_flight.discard(id(record))
            del self._tasks[asyncio.current_task()]  # type: ignore[arg-type]
            self._news.set()

    async def _perform(self, record: CallRecord, call: Call) -> Outcome | None:
        attempts = self._attempts
        match call:
            case ModelCall():
                async with self._slots:
                    return await self._models.perform(record, call)
            case ToolCall():
                async with self._slots:
                    return await self.tools.perform(record, call)
            case Question():
                answer = self.journal.answer(record, 0)
                if not answer:
                    raise Wait("question" if call.proposal is None else "approval", call.question)
                if answer.verdict in ("deny", "fail"):
                    return attempts.fail(record, answer.text or "No reason was given.", denied=True)
                return attempts.succeed(
                    record, call.proposal if answer.verdict == "approve" else answer.text
                )
            case Sleep():
                return await self._sleep(record, call)
            case Halt():
                self._halt(_Stop("failed", call.reason))
                return attempts.succeed(record, None)
        assert isinstance(call, Now)
        return attempts.succeed(record, time.time())

    async def _sleep(self, record: CallRecord, call: Sleep) -> Outcome | None:
        self.journal.update(
            record, status="started", reason="", started=record.started or time.time()
        )
        await self.journal.save()
        until = record.started + call.seconds
        while (left := until - time.time()) > 0:
            self._attempts.check_time()
            others_busy = any(other.kind != "sleep" for other in self._tasks.values())
            if left > self.longest_sleep and not others_busy and not self._outcomes:
                self.wake_at = min(self.wake_at or until, until)
                self._parked.append((record, call))
                return None
            await asyncio.sleep(min(left, self._attempts.time_left, self.longest_sleep))
        return self._attempts.succeed(record, None)

    def _noted(self, record: CallRecord, call: Call, outcome: Outcome) -> Outcome:
        if record.status == "failed" or record.kind == "model":
            self._failures[record.id] = record, call
        return outcome

    def _withdraw(self, call_ids: list[str]) -> None:
        """A failure that nothing handled is an outage, not a result: let a resume try again.

        With its outcome gone, an idempotent call runs again, and any other is in doubt.
        """
        for record, call in filter(None, map(self._failures.get, call_ids)):
            if call.idempotent:
                self.journal.note(
                    "notice",
                    f"Unhandled, so a resume tries it again: {record.error or 'no usable reply'}",
                    record.id,
                )
                self.journal.update(record, status="new", result=None, error=None)
            elif not self.journal.answer(record, record.attempts):
                note = f"It raised an error, perhaps after acting: {record.error}"
                self.journal.update(
                    record, status="waiting", reason="in_doubt", note=note, error=None
                )

    def _refuse_if_owed(self) -> None:
        for record in self.journal.owed():
            undo = "Restore the code" + (
                f", or: agentrt deny {self.run.id} {record.id}"
                if record.reason == "approval"
                else ""
            )
            raise ChangedCode(
                f"The code no longer asks for call {record.id}, {record.name}({one_line(record.request)}), "
                f"which has side effects and is recorded as {record.status}. {undo}"
            )

    def _check_stop(self) -> None:
        if self.journal.failure:
            raise self.journal.failure
        if self.journal.cancelled:
            raise _Stop("cancelled")
        if self._stop:
            raise self._stop

    def _halt(self, stop: _Stop) -> None:
        if self._stop is None or stop.status == "interrupted":
            self._stop = stop
        self._attempts.stopping = True
        self._news.set()

    async def _wind_down(self, stop: _Stop) -> None:
        """After a failure, calls in flight may finish, since they are being paid for. When told to
        stop, only side effects may, and briefly."""
        self._attempts.stopping = True
        deadline = None
        while tasks := {task: record for task, record in self._tasks.items() if not task.done()}:
            told = (
                self.journal.cancelled
                or self.journal.failure
                or (self._stop or stop).status == "interrupted"
            )
            if told and deadline is None:
                deadline = time.monotonic() + self._patience
            for task, record in tasks.items():
                in_flight = id(record) in self._attempts.in_flight
                if not in_flight or (
                    deadline
                    and time.monotonic() >= deadline + (0 if record.idempotent else GRACE_SECONDS)
                ):
                    task.cancel()
                    if in_flight and not record.idempotent and not self.exiting:
                        note = "The run was stopped during this call, which may still be running."
                        self.journal.update(record, status="waiting", reason="in_doubt", note=note)
            await asyncio.wait(tasks, timeout=0.1)
            self.journal.save_soon()
            if not told:
                await self.journal.poll()

    async def _record_end(self, stop: _Stop) -> None:
        run, journal = self.run, self.journal
        if stop.status == "waiting":
            journal.forget_unasked()
        run.status, run.error = stop.status, stop.error and clip(scrub(stop.error), LONGEST_ERROR)
        if stop.status != "done":
            journal.note("stopped", f"{stop.status}: {run.error}" if run.error else stop.status)
        try:
            await journal.save()
        except NotOwner:
            raise
        except AgentrtError as error:
            raise type(error)(
                f"{error} Nothing saved is lost. Continue with: agentrt resume {run.id}"
            ) from error
        if journal.cancelled:
            run.status = "cancelled"


def _explain(error: Exception) -> str:
    """The error, and for a bug, the line of the user's code where it happened."""
    if isinstance(error, AgentrtError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1])
    theirs = [
        f for f in frames if not f.filename.startswith(ours) and "site-packages" not in f.filename
    ]
    frame = (theirs or frames)[-1]
    return f"{describe(error)} (in {frame.name}, {Path(frame.filename).name} line {frame.lineno})"
