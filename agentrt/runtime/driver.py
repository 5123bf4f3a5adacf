"""Drives a run that this process owns, step by step, until it ends, waits or is stopped.

Invariants:
- A call with a recorded outcome is answered from the journal. Nothing new starts until the open
  step has been replayed as far as the journal goes.
- No new side effect starts while a recorded one has not been asked for again.
- An outcome, the checkpoint after it and the next intents share one commit when they can.
- However it ends, it holds the run until its side effects have ended or are recorded as in doubt.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from agentrt.core.calls import Note
from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError, ChangedCode, StoreError, describe
from agentrt.core.secrets import scrub
from agentrt.core.stepper import Stepper
from agentrt.core.text import clip, one_line
from agentrt.core.values import Unstorable
from agentrt.models.choosing import Models
from agentrt.runtime.attempts import LONGEST_ERROR, Attempts
from agentrt.runtime.failures import explain, withdraw
from agentrt.runtime.invoking import Invoker
from agentrt.runtime.journal import Journal
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.observer import Observer
from agentrt.runtime.options import Setup
from agentrt.runtime.scheduler import Pending, Scheduler, Stop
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
        self._settings = setup.settings
        self._cleanup = AsyncExitStack()
        self._asked: dict[str, CallRecord] = {}  # in the open step
        attempts = Attempts(self.journal, setup.settings)
        models = Models(
            setup.settings,
            setup.model,
            machine.model,
            machine.models,
            machine.tuning,
            self._cleanup,
        )
        self._invoker = Invoker(attempts, dict(setup.resources), self._cleanup)
        self.tools = ToolCalls(attempts, self._invoker)
        self.scheduler = Scheduler(attempts, ModelCalls(attempts, models), self.tools)

    async def drive(self) -> None:
        """Raises only if the run's end could not be recorded. The run is resumable either way."""
        recorded, escaping = False, None
        try:
            self.journal.tell("begun")
            try:
                stop = await self._until_stopped()
            except (asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
                stop, escaping = self._cut_off(error)
            await self.scheduler.wind_down()
            await self._record_end(stop)
            recorded = True
            if escaping:
                raise escaping
        finally:
            self.scheduler.abandon()
            self._let_go(recorded)
            self.journal.tell("ended")
            try:
                await self._cleanup.aclose()
            except Exception as error:
                logging.getLogger("agentrt").warning(
                    "Cleaning up failed: %s", scrub(describe(error))
                )

    def _cut_off(self, error: BaseException) -> tuple[Stop, BaseException | None]:
        """How the run stops, and what to raise once that is saved."""
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            self.scheduler.interrupt()
            return Stop("interrupted"), error
        if isinstance(error, asyncio.CancelledError):  # a timeout takes back its cancellation
            advice = "No replay could repeat that. Give the tool a timeout= instead."
            return Stop("failed", f"A phase was cut off by asyncio.timeout. {advice}"), None
        return Stop("failed", explain(error)), None

    async def _until_stopped(self) -> Stop:
        run, journal, machine = self.run, self.journal, self.machine
        try:
            checkpoints = Checkpoints(machine.state, journal.packer)
            stored = self.first_state or await in_thread(journal.load)
            state, self.first_state = checkpoints.load(stored, machine.migrate), None
            ctx = Context(journal.reveal(run.goal), self._settings)
            while run.phase != "done":
                if run.step >= machine.max_steps:
                    raise AgentrtError(
                        f"The run reached max_steps={machine.max_steps}. Raise that "
                        "in its code to go on."
                    )
                started = time.time()
                returned, notes = await self._step(state, ctx)
                following, state = machine.leave(run.phase, returned)
                if journal.checkpoint_pending:  # this step made no call, so nothing saved the last
                    await journal.save()
                packed, state = checkpoints.save(state)
                for note in notes:
                    journal.note(note.kind, note.text, note.call)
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
            run.result = self._packed_result(state)
            return Stop("done")
        except Stop as stop:
            return stop
        except Exception as error:
            return Stop("failed", explain(error))

    def _packed_result(self, state: Any) -> str:
        try:
            return self.journal.packer.pack(self.machine.result(state))
        except Unstorable as error:
            raise AgentrtError(f"The run's output cannot be stored: {error}.") from None

    async def _step(self, state: Any, ctx: Context) -> tuple[Any, list[Note]]:
        phase = self.machine.enter(self.run.phase, state, ctx)
        stepper, noted = Stepper(self.run.step + 1, phase, ctx.is_kin), 0
        held: list[Pending] = []
        self._asked.clear()
        try:
            while True:
                self.scheduler.check_stop()
                held += self._replay(stepper)
                for note in stepper.notes[noted:]:
                    if note.kind == "orphaned":
                        self.journal.orphans.add(self._asked[note.call], note.text.split()[-1])
                noted = len(stepper.notes)
                if stepper.done:
                    await asyncio.sleep(0)  # a task that the phase created shows itself now
                    stepper.advance()
                    returned = self._result(stepper)
                    self._refuse_if_owed()
                    return returned, stepper.notes
                held = self._launch(held)
                if not (outcomes := await self.scheduler.outcomes()):
                    if not self.scheduler.parked:
                        self._refuse_if_owed()
                    raise Stop("waiting")
                for outcome in outcomes:
                    stepper.deliver(outcome.call, outcome)
        finally:
            stepper.close()

    def _result(self, stepper: Stepper) -> Any:
        try:
            return stepper.result()
        except Exception as error:
            standing = withdraw(self.journal, self._asked, stepper.failed_calls(error))
            raise Stop("failed", explain(error) + standing) from None

    def _replay(self, stepper: Stepper) -> list[Pending]:
        """Run the phase as far as recorded outcomes take it, and give the calls that have none."""
        new = []
        while asked := stepper.advance():
            for call_id, call in asked:
                record = self._asked[call_id] = self.journal.find(call_id, call)
                if record.finished:
                    stepper.deliver(call_id, self.journal.outcome(record, call))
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

    def _let_go(self, recorded: bool) -> None:
        def unlock() -> None:
            self._invoker.join()
            self.journal.store.unlock(self.run)

        # A free lock tells the next owner that our side effects have ended, unless the journal
        # says that they are in doubt. If it does not, the lock stays until they have.
        if self._invoker.still_running and (not recorded or self.scheduler.exiting):
            threading.Thread(target=unlock, daemon=True).start()
        else:
            self.journal.store.unlock(self.run)
