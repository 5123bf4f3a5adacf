"""Drives a run that this process owns, step by step, until it ends, waits or is stopped.

Invariants:
- Nothing new starts until the open step has been replayed as far as the journal goes.
- No new side effect starts while a recorded one has not been asked for again.
- An outcome, the checkpoint after it and the next intents share one commit when they can.
- However it ends, it holds the run until its side effects have ended or are recorded as in doubt.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from agentrt.core.context import Context
from agentrt.core.definition import Definition
from agentrt.core.errors import AgentrtError, ChangedCode, StoreError, action, describe
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.core.text import clip, one_line
from agentrt.core.values import Unstorable
from agentrt.history.observer import Observer
from agentrt.models.clients import Clients
from agentrt.models.selection import Models
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.failures import explain, withdraw
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.journal import LONGEST_ERROR, Journal
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.orphans import Orphans
from agentrt.runtime.scheduler import Scheduler, Stop
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.store.base import Store
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.matching import Pending, Step
from agentrt.store.records import CallRecord, RunRecord, StepRecord
from agentrt.threads import in_thread

EXITING = "the process is exiting"  # as a cancellation's message, see `Scheduler.interrupt`


@dataclass(frozen=True)
class Policy:
    observers: Sequence[Observer] = ()
    last_owner_dead: bool = True  # so none of its side effects can still be going on
    longest_sleep: float = math.inf  # seconds; a longer sleep lets go of the run until it is due


class Driver:
    def __init__(
        self,
        machine: Definition[Any],
        store: Store,
        run: RunRecord,
        settings: Settings,
        clients: Clients,
        policy: Policy,
    ) -> None:
        self._machine, self._settings = machine, settings
        self.run, self._in_flight = run, InFlight()
        self.journal = journal = Journal(store, run, policy.observers, self._in_flight)
        self._cleanup, self._orphans = AsyncExitStack(), Orphans()
        self._invoker = Invoker(journal, settings, self._cleanup, self._in_flight)
        attempts = Attempts(journal, self._in_flight, settings.time_limit)
        self.scheduler = Scheduler(
            attempts,
            ModelCalls(attempts, Models(clients, machine, settings), settings),
            ToolCalls(attempts, self._invoker, self._orphans, policy.last_owner_dead),
            settings.max_parallel,
            policy.longest_sleep,
        )

    async def drive(self, first_state: dict[str, Any] | None = None) -> None:
        """Raises only if the run's end could not be recorded. The run is resumable either way.

        Cancelling this interrupts the run, and waits until that is saved. `first_state` is given
        for a new run, which has nothing to read back.
        """
        task = asyncio.ensure_future(self._drive(first_state))
        with self._in_flight:
            try:
                await asyncio.shield(task)
            except asyncio.CancelledError as cancellation:
                self.scheduler.interrupt(exiting=cancellation.args == (EXITING,))
                await task
                raise

    async def _drive(self, first_state: dict[str, Any] | None) -> None:
        recorded, escaping = False, None
        try:
            self.journal.tell("begun")
            try:
                stop = await self._until_stopped(first_state)
            except (asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
                stop, escaping = self._cut_off(error)
            await self.scheduler.wind_down()
            await self._record_end(stop)
            recorded = True
            if escaping:
                raise escaping
        finally:
            self.scheduler.abandon()
            self._unlock(recorded)
            self.journal.tell("ended")
            try:
                await self._cleanup.aclose()
            except Exception as error:
                problem = scrub(describe(error))
                logging.getLogger("agentrt").warning("Cleaning up failed: %s", problem)

    def _cut_off(self, error: BaseException) -> tuple[Stop, BaseException | None]:
        """How the run stops, and what to raise once that is saved."""
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            self.scheduler.interrupt()
            return Stop("interrupted"), error
        # asyncio.timeout cancels the task and then uncancels it, so it is no longer `cancelling`.
        if isinstance(error, asyncio.CancelledError):
            advice = "No replay could repeat that. Give the tool a timeout= instead."
            return Stop("failed", f"A phase was cut off by asyncio.timeout. {advice}"), None
        return Stop("failed", explain(error)), None

    async def _until_stopped(self, first_state: dict[str, Any] | None) -> Stop:
        run, journal, machine = self.run, self.journal, self._machine
        try:
            stored, recorded = (first_state, []) if first_state else await in_thread(self._load)
            checkpoints = Checkpoints(machine.state, journal.codec.packer)
            state = checkpoints.load(stored, machine.migrate)
            ctx = Context(journal.codec.reveal(run.goal), self._settings)
            while run.phase != "done":
                if run.step >= machine.max_steps:
                    raise AgentrtError(
                        f"The run reached max_steps={machine.max_steps}. Raise that "
                        "in its code to go on."
                    )
                started, phase = time.time(), machine.enter(run.phase, state, ctx)
                step, recorded = Step(run.step + 1, phase, ctx, recorded, journal.codec), []
                following, state = machine.leave(run.phase, await self._run_step(step))
                if journal.checkpoint_pending:  # this step made no call, so nothing saved the last
                    await journal.save()
                packed, state = checkpoints.save(state)
                self._close_step(step, following, started, packed)
            run.result = self._packed_result(state)
            return Stop("done")
        except Stop as stop:
            return stop
        except Exception as error:
            return Stop("failed", explain(error))

    def _load(self) -> tuple[dict[str, Any], list[CallRecord]]:
        self._orphans.load(self.journal.store, self.run)
        return self.journal.load()

    async def _run_step(self, step: Step) -> Any:
        """What the phase returns."""
        held: list[Pending] = []
        noted = 0
        try:
            while True:
                self.scheduler.check_stop()
                held += self._replay(step)
                for note in step.notes[noted:]:
                    if note.kind == "orphaned":
                        self._orphans.add(step.asked[note.call], note.text.split()[-1])
                noted = len(step.notes)
                if step.done:
                    await asyncio.sleep(0)  # lets an asyncio task that the phase made be noticed
                    step.advance()
                    return self._result(step)
                held = self._launch(step, held)
                if not (outcomes := await self.scheduler.outcomes()):
                    if not self.scheduler.has_waiting:
                        self._refuse_dropped_effects(step)
                    self._release_unasked(step)
                    raise Stop("waiting")
                for outcome in outcomes:
                    step.deliver(outcome.call, outcome)
        finally:
            step.close()

    def _replay(self, step: Step) -> list[Pending]:
        pending = step.replay()
        for record, call in pending:
            if record.id in step.changed and call.idempotent:
                why = f"The code now asks for something else here, so {call.name} is called afresh."
                self.journal.note("notice", why, record.id)
        return pending

    def _launch(self, step: Step, calls: list[Pending]) -> list[Pending]:
        """Start what may start, and give back the rest."""
        if not (effects := self._unasked_effects(step)):
            self.scheduler.launch(calls)
            return []
        # If another call has taken an effect's id, there is no use in waiting for it to be asked.
        if any(record.id in step.changed for record in effects):
            self._refuse_dropped_effects(step)
        self.scheduler.launch([(record, call) for record, call in calls if call.idempotent])
        return [(record, call) for record, call in calls if not call.idempotent]

    def _result(self, step: Step) -> Any:
        try:
            returned = step.result()
        except Exception as error:
            advice = withdraw(self.journal, step.asked, step.failed_calls(error))
            raise Stop("failed", explain(error) + advice) from None
        self._refuse_dropped_effects(step)
        return returned

    def _close_step(self, step: Step, following: str, started: float, state: str) -> None:
        for note in step.notes:
            self.journal.note(note.kind, note.text, note.call)
        self._release_unasked(step)
        self._orphans.end_step()
        self.journal.checkpoint(
            StepRecord(
                step=self.run.step + 1,
                phase=self.run.phase,
                next=following,
                started=started,
                ended=time.time(),
                state=state,
            )
        )

    def _packed_result(self, state: Any) -> str:
        try:
            return self.journal.codec.packer.pack(self._machine.result(state))
        except Unstorable as error:
            raise AgentrtError(f"The run's output cannot be stored: {error}.") from None

    # Recorded calls that the code has not asked for again, perhaps because it has changed

    def _unasked_effects(self, step: Step) -> list[CallRecord]:
        return list(filter(self._may_have_effect, step.unasked.values()))

    def _may_have_effect(self, record: CallRecord) -> bool:
        """Already, or as soon as a person approves it."""
        answer = self.journal.inbox.answer(record)
        untried = record.status in ("new", "denied") or record.reason == "budget"
        return not (record.idempotent or untried or (answer and answer.verdict == "deny"))

    def _refuse_dropped_effects(self, step: Step) -> None:
        for record in self._unasked_effects(step):
            deny = action(self.run.id, "deny", record.id)
            raise ChangedCode(
                f"The code no longer asks for call {record.id}, "
                f"{record.name}({one_line(record.request)}), "
                f"which has side effects and is recorded as {record.status}. "
                + ("Restore the code" + (f", or: {deny}" if record.reason == "approval" else "."))
            )

    def _release_unasked(self, step: Step) -> None:
        """Stop showing as waiting the calls that the code no longer makes."""
        for record in step.unasked.values():
            if record.status == "waiting" and not self._may_have_effect(record):
                self.journal.transition(record, "release")

    # Ending

    async def _record_end(self, stop: Stop) -> None:
        run, journal = self.run, self.journal
        run.status, run.error = stop.status, stop.error and clip(scrub(stop.error), LONGEST_ERROR)
        if stop.status != "done":
            journal.note("stopped", f"{stop.status}: {run.error}" if run.error else stop.status)
        try:
            await journal.save()
        except StoreError as error:
            advice = f"Nothing saved is lost. Continue with: {action(run.id, 'resume')}"
            raise StoreError(f"{error} {advice}") from error
        if journal.cancelled:
            run.status = "cancelled"

    def _unlock(self, recorded: bool) -> None:
        def unlock_later() -> None:
            self._invoker.join()
            self.journal.store.unlock(self.run)

        # A free lock tells the next owner that our side effects have ended, unless the journal
        # says that they are in doubt. If it does not, the lock stays until they have.
        if self._invoker.has_running_effects and (not recorded or self.scheduler.exiting):
            threading.Thread(target=unlock_later, daemon=True).start()
        else:
            self.journal.store.unlock(self.run)
