"""Drives a run that this process owns, step by step, until it ends, waits or is stopped.

Invariants:
- A call with a recorded outcome is answered from the journal. Nothing new starts until the open
  step has been replayed as far as the journal goes.
- No new side effect starts while a recorded one has not been asked for again.
- An outcome, the checkpoint after it and the next intents share one commit when they can.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError, CallError, ChangedCode, StoreError, describe
from agentrt.core.secrets import scrub
from agentrt.core.stepper import Stepper, follows
from agentrt.core.text import clip, one_line
from agentrt.models.choosing import Models
from agentrt.runtime.attempts import LONGEST_ERROR, Attempts
from agentrt.runtime.journal import Journal
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.observer import Observer
from agentrt.runtime.options import Setup
from agentrt.runtime.scheduler import Pending, Scheduler, Stop, explain
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.store.base import Store
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.records import CallRecord, RunRecord, StepRecord
from agentrt.threads import in_thread

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine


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
        self.first_state: dict[str, Any] | None = None  # of a new run, to save reading it back
        self._context = Context(run.goal, setup.settings)
        self._cleanup = AsyncExitStack()
        self._asked: dict[str, CallRecord] = {}  # in the open step
        attempts = Attempts(self.journal, setup.settings)
        models = Models(setup.settings, setup.model, machine.model, machine.models, self._cleanup)
        self.tools = ToolCalls(attempts, dict(setup.resources), self._cleanup)
        self.scheduler = Scheduler(attempts, ModelCalls(attempts, models), self.tools)

    async def drive(self) -> None:
        """Raises only if the run's end could not be recorded. The run is resumable either way."""
        try:
            self.journal.tell("begun")
            stop = await self._until_stopped()
            await self.scheduler.wind_down()
            await self._record_end(stop)
        finally:
            self._let_go()
            self.journal.tell("ended")
            try:
                await self._cleanup.aclose()
            except Exception as error:
                logging.getLogger("agentrt").warning(
                    "Cleaning up failed: %s", scrub(describe(error))
                )

    async def _until_stopped(self) -> Stop:
        run, journal, machine = self.run, self.journal, self.machine
        try:
            checkpoints = Checkpoints(machine.state, journal.packer)
            stored = self.first_state or await in_thread(journal.load)
            state, self.first_state = checkpoints.load(stored, machine.migrate), None
            while run.phase != "done":
                if run.step >= machine.max_steps:
                    raise AgentrtError(
                        f"The run reached max_steps={machine.max_steps}. Raise that "
                        "in its code to go on."
                    )
                started = time.time()
                following, state = machine.leave(run.phase, await self._step(state))
                if journal.checkpoint_pending:  # this step made no call, so nothing saved the last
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
            return Stop("done")
        except Stop as stop:
            return stop
        except CallError as error:
            return Stop("failed", f"{error}{self._withdraw(error.calls)}")
        except Exception as error:
            return Stop("failed", explain(error))

    async def _step(self, state: Any) -> Any:
        stepper = Stepper(
            self.run.step + 1, self.machine.enter(self.run.phase, state, self._context)
        )
        held: list[Pending] = []
        self._asked.clear()
        try:
            while True:
                self.scheduler.check_stop()
                held += self._replay(stepper)
                if stepper.done:
                    returned = stepper.result()
                    self._refuse_if_owed()
                    return returned
                held = self._launch(held)
                if not (outcomes := await self.scheduler.outcomes()):
                    if not self.scheduler.parked:
                        self._refuse_if_owed()
                    raise Stop("waiting")
                for outcome in outcomes:
                    stepper.deliver(outcome.call, outcome)
        finally:
            stepper.close()

    def _replay(self, stepper: Stepper) -> list[Pending]:
        """Run the phase as far as recorded outcomes take it, and give the calls that have none."""
        new = []
        while asked := stepper.advance():
            for call_id, call in asked:
                record = self._asked[call_id] = self.journal.find(call_id, call)
                if record.finished:
                    stepper.deliver(call_id, self.journal.outcome(record))
                else:
                    new.append((record, call))
        return new

    def _launch(self, calls: list[Pending]) -> list[Pending]:
        """Start what may start, and give back the rest."""
        if not (owed := self.journal.owed()):
            self.scheduler.launch(calls)
            return []
        if any(record.id in self._asked for record in owed):  # its place is taken
            self._refuse_if_owed()
        self.scheduler.launch([(record, call) for record, call in calls if call.idempotent])
        return [(record, call) for record, call in calls if not call.idempotent]

    def _refuse_if_owed(self) -> None:
        for record in self.journal.owed():
            way_out = (
                f", or: agentrt deny {self.run.id} {record.id}"
                if record.reason == "approval"
                else "."
            )
            raise ChangedCode(
                f"The code no longer asks for call {record.id}, "
                f"{record.name}({one_line(record.request)}), "
                f"which has side effects and is recorded as {record.status}. "
                f"Restore the code{way_out}"
            )

    def _withdraw(self, call_ids: list[str]) -> str:
        """A failure that nothing handled is an outage, not a result: let a resume try again.

        With its outcome gone, an idempotent call runs again, and any other is in doubt.
        """
        failed = [self._asked[call_id] for call_id in call_ids if call_id in self._asked]
        effects = [record for record in self._asked.values() if not record.idempotent]
        for effect in effects:
            # It may have undone earlier work, as a `finally` does, so going on would be wrong.
            if any(follows(effect.id, record.id) for record in failed):
                return (
                    f"\nThe phase then called {effect.name}, so this failure stands. To start the "
                    "step over, side effects included: agentrt fork "
                    f"{self.run.id} --at {self.run.step}"
                )
        for record in failed:
            if record.idempotent:
                why = record.error or "no usable reply"
                self.journal.note(
                    "notice", f"Unhandled, so a resume tries it again: {why}", record.id
                )
                self.journal.update(record, status="new", result=None, error=None)
            elif not self.journal.answer(record, record.attempts):
                note = f"It raised an error, perhaps after acting: {record.error}"
                self.journal.update(
                    record, status="waiting", reason="in_doubt", note=note, error=None
                )
        return ""

    async def _record_end(self, stop: Stop) -> None:
        run, journal = self.run, self.journal
        if stop.status == "waiting":
            journal.forget_unasked()
        run.status, run.error = stop.status, stop.error and clip(scrub(stop.error), LONGEST_ERROR)
        if stop.status != "done":
            journal.note("stopped", f"{stop.status}: {run.error}" if run.error else stop.status)
        try:
            await journal.save()
        except StoreError as error:
            raise StoreError(
                f"{error} Nothing saved is lost. Continue with: agentrt resume {run.id}"
            ) from error
        if journal.cancelled:
            run.status = "cancelled"

    def _let_go(self) -> None:
        def unlock() -> None:
            self.tools.join()
            self.journal.store.unlock(self.run)

        # A free lock tells the next owner that our side effects have ended, unless the journal
        # says otherwise. If that could not be written, the lock stays until they have.
        if self.journal.failure and self.tools.still_running:
            in_thread(unlock)
        else:
            self.journal.store.unlock(self.run)
