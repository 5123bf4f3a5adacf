"""Drives a run that this process owns, step by step, until it ends, waits or is stopped.

Invariants:
- An outcome, the checkpoint after it and the next intents share one commit when they can.
- However it ends, it holds the run until its side effects have ended or are recorded as in doubt.
"""

import asyncio
import logging
import math
import threading
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from agentrt.core.calls import Note
from agentrt.core.context import Context
from agentrt.core.definition import Definition
from agentrt.core.errors import AgentrtError, StoreError, action, describe
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.core.stored import HEARING
from agentrt.core.text import clip
from agentrt.core.values import Unstorable
from agentrt.models.selection import Models
from agentrt.runtime import claims, deps, logs, turns, variables, watch
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.bookkeeper import Bookkeeper
from agentrt.runtime.ceilings import Ceilings
from agentrt.runtime.children import Children, JustCancelled
from agentrt.runtime.claims import Claim
from agentrt.runtime.failures import explain, stop_for
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.journal import LONGEST_ERROR, Journal
from agentrt.runtime.model_calls import ModelCalls
from agentrt.runtime.new_run import NewRun
from agentrt.runtime.notifier import RETRY_SECONDS, Notifier
from agentrt.runtime.options import hold_credentials_of
from agentrt.runtime.recovery import Recovery
from agentrt.runtime.scheduler import Performers, Scheduler
from agentrt.runtime.step_runner import StepRunner
from agentrt.runtime.stops import Stop
from agentrt.runtime.tool_calls import ToolCalls
from agentrt.runtime.waits import Waits
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.matching import Step
from agentrt.store.records import CallRecord, RunRecord, StepRecord
from agentrt.store.statements import Connection
from agentrt.threads import in_thread, spawn

EXITING = "the process is exiting"  # as a cancellation's message, see `Scheduler.interrupt`
STORE_SECONDS = 5  # until a worker tries again, after the database has failed
LONGEST_SLEEP = 1  # seconds; a worker, or a parent, lets go of a run that sleeps for longer


class Driver:
    def __init__(self, claim: Claim, caller: "tuple[Driver, CallRecord] | None" = None) -> None:
        """`caller` is the parent's driver and its call, if this is a child run."""
        store, settings, policy = claim.store, claim.settings, claim.policy
        self._claim, self._machine, self.run = claim, claim.machine, claim.run
        self._in_flight, self._cleanup = InFlight(), AsyncExitStack()
        above = caller and (caller[0].journal, caller[1])
        self.journal: Journal = Journal(store, self.run, policy.observers, self._in_flight, above)
        journal = self.journal
        self._bookkeeper: Bookkeeper = Bookkeeper(
            journal, caller and (caller[0]._bookkeeper, caller[1])
        )
        ceilings: Ceilings = caller[0]._attempts.ceilings if caller else Ceilings(journal, settings)
        self._attempts: Attempts = Attempts(journal, self._in_flight, ceilings)
        attempts = self._attempts
        self._invoker = Invoker(journal, settings, self._cleanup, self._in_flight)
        self._notifier = Notifier(journal, policy.on_waiting, ceilings.settings)
        self._waits = Waits(attempts, self._notifier.parked)
        self._children = Children(
            attempts, claim.machine, settings, self._own_child, lazy=bool(policy.queue)
        )
        recovery = Recovery(journal, self._invoker, claim.before)
        performers = Performers(
            ModelCalls(attempts, Models(claims.clients, claim.machine, settings), settings),
            ToolCalls(attempts, self._invoker, self._bookkeeper, recovery),
            self._children,
            self._waits,
        )
        longest_sleep = LONGEST_SLEEP if policy.queue or caller else math.inf
        self._scheduler = Scheduler(attempts, performers, settings.max_parallel, longest_sleep)
        self._steps = StepRunner(attempts, self._scheduler, self._waits)
        self.interrupt = self._scheduler.interrupt
        self._credentials = hold_credentials_of(settings)
        self._cancelling_at_first = self.run.cancelling
        self.asleep = False  # whether it was left with a sleep to finish

    async def drive(self) -> None:
        """Raises only if the run's end could not be recorded. The run is resumable either way.

        Cancelling this interrupts the run, and waits until that is saved.
        """
        task = spawn(self._drive(), variables.run_context())
        with self._in_flight:
            try:
                await asyncio.shield(task)
            except asyncio.CancelledError as cancellation:
                self.interrupt(exiting=cancellation.args == (EXITING,))
                await task
                raise

    async def _drive(self) -> None:
        run, journal, recorded, escaping = self.run, self.journal, False, None
        try:
            with watch.watching(journal.store, run.key, journal.hear):
                self._begin()
                try:
                    stop = await self._until_stopped()
                except (asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
                    stop, escaping = self._cut_off(error)
                await self._scheduler.wind_down()
                await self._notifier.finish(self._scheduler.check_stop)
            await self._record_end(stop)
            recorded = True
            if escaping:
                raise escaping
        finally:
            self._scheduler.abandon()
            self._unlock(recorded)
            journal.tell("ended")
            logs.stopped(run, None if recorded else journal.failure)
            pulse = watch.Pulse(run.status, run.fence, run.signals, run.cancelling, run.updated)
            if recorded:
                watch.announce(journal.store, run.key, pulse)
            try:
                await self._cleanup.aclose()
            except Exception as error:
                problem = scrub(describe(error))
                logging.getLogger("agentrt").warning("Cleaning up failed: %s", problem)
            self._credentials.clear()

    def _begin(self) -> None:
        before = self._claim.before
        if before and before.status == "running":
            self.journal.note("crashed", f"{before.owner} ended without saving")
        if before and before.owner:
            self.journal.note("resumed", f"by {self.run.owner}")
        logs.started(self.run, before)
        self.journal.tell("begun")

    async def _own_child(
        self,
        machine: Definition[Any],
        settings: Settings,
        call: CallRecord,
        child: RunRecord | NewRun,
    ) -> "Driver | None":
        store, policy = self._claim.store, self._claim.policy
        observers = filter(None, (observer.of_child(call) for observer in policy.observers))
        policy = replace(policy, observers=list(observers))
        heard = self.run.cancelling
        settings = await claims.prepare(machine, settings, self.run)

        def fenced(db: Connection) -> None:
            if store.require_fence(db, self.run).cancelling != heard:
                raise JustCancelled

        claim = await (
            claims.create(store, child, settings, policy, fenced)
            if isinstance(child, NewRun)
            else claims.take_over(store, child, machine, settings, policy, steal=True, first=fenced)
        )
        return Driver(claim, (self, call)) if claim else None

    def _cut_off(self, error: BaseException) -> tuple[Stop, BaseException | None]:
        """How the run stops, and what to raise once that is saved."""
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            self.interrupt()
            return Stop("interrupted"), error
        return Stop("failed", explain(error)), None

    async def _until_stopped(self) -> Stop:
        run, journal, machine = self.run, self.journal, self._machine
        try:
            first_state = self._claim.first_state
            stored, recorded = (first_state, []) if first_state else await self._load()
            checkpoints = Checkpoints(machine.state, journal.codec.packer)
            state = checkpoints.load(stored, machine.migrate)
            goal = journal.codec.reveal(run.goal)
            ctx = Context(goal, self._claim.settings, run.turn > 0, run.id)
            if run.thread and not (run.step or recorded):
                await self._wait_for_turn()
            while True:
                if machine.listens and not recorded:
                    state = self._hear(state, checkpoints)
                if run.phase == "done":
                    break
                if run.step >= machine.max_steps:
                    problem = f"The run reached max_steps={machine.max_steps}."
                    raise self._steps.failure(f"{problem} Raise that in its code to go on.")
                started, phase = time.time(), machine.enter(run.phase, state, ctx)
                step = Step(
                    run.step + 1,
                    machine,
                    phase,
                    ctx,
                    recorded,
                    journal.codec,
                    run,
                    journal.checkpointed,
                    self._bookkeeper,
                )
                recorded = []
                following, state = machine.leave(run.phase, await self._steps.run(step))
                if journal.checkpoint_pending:  # this step made no call, so nothing saved the last
                    await journal.save()
                packed, state = checkpoints.save(state)
                self._close_step(step.notes, following, started, packed)
            journal.inbox.refresh()
            if run.cancelling and not run.caller:  # a parent must learn what there is to undo
                return Stop("cancelled")
            run.result = self._packed_result(state)
            return Stop("done")
        except Stop as stop:
            return stop
        except Exception as error:
            return stop_for(error)

    async def _wait_for_turn(self) -> None:
        def check_stop() -> None:
            self._scheduler.check_stop()
            if self.run.cancelling:  # it has not begun, so it has nothing to clean up
                raise Stop("cancelled")

        if not await turns.has_turn(self.journal, self._claim.policy.resume, check_stop):
            check_stop()
            raise Stop("waiting")

    def _hear(self, state: Any, checkpoints: Checkpoints[Any]) -> Any:
        """Messages get a step of their own, so that they move no call's id."""
        run, journal = self.run, self.journal
        journal.look()
        journal.inbox.refresh()
        if not (unread := list(journal.inbox.unread[""])):
            return state
        heard = self._machine.hear(state, list(map(journal.codec.message, unread)))
        packed, state = checkpoints.save(heard)
        for message in unread:
            journal.take(message, str(run.step + 1))
        run.phase, run.result = HEARING, None
        self._close_step([], self._machine.first, time.time(), packed)
        return state

    async def _load(self) -> tuple[dict[str, Any], list[CallRecord]]:
        def read() -> tuple[dict[str, Any], list[CallRecord]]:
            deps.require_changes(self._claim.settings.deps, self.journal)
            self._bookkeeper.load()
            state, calls = self.journal.load()
            self._children.correct_charges(calls)
            return state, calls

        return await in_thread(read, pool=self.journal.store.readers)

    def _close_step(self, notes: list[Note], following: str, started: float, state: str) -> None:
        for note in notes:
            self.journal.note(note.kind, note.text, note.call)
        self._bookkeeper.begin_step()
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

    async def _record_end(self, stop: Stop) -> None:
        run, journal = self.run, self.journal
        run.status, run.error = stop.status, stop.error and clip(scrub(stop.error), LONGEST_ERROR)
        if stop.status != "done":
            journal.note("stopped", f"{stop.status}: {run.error}" if run.error else stop.status)
        if stop.raised and run.caller:
            journal.note("raised")
        run.wake_at, self.asleep = 0.0, bool(self._waits.sleeps_until)
        by_worker, unheard = self._claim.policy.queue, run.cancelling != self._cancelling_at_first
        if stop.status == "interrupted" and by_worker:
            run.status, run.wake_at = "waiting", time.time()  # another worker's turn
        elif stop.status == "failed" and unheard and not stop.raised:
            run.status, run.wake_at = "waiting", time.time()  # it has yet to clean up
        elif stop.may_pass and by_worker:
            run.status, run.wake_at = "waiting", time.time() + STORE_SECONDS
        elif stop.status == "waiting":
            retry = time.time() + RETRY_SECONDS if self._notifier.failed else 0.0
            run.wake_at = min(filter(None, (self._waits.wake_at, retry)), default=0.0)
            run.crashes = 0
        try:
            await journal.save_last()
        except StoreError as error:
            advice = f"Nothing saved is lost. Continue with: {action(run.id, 'resume')}"
            raise StoreError(f"{error} {advice}") from error

    def _unlock(self, recorded: bool) -> None:
        def unlock_later() -> None:
            self._invoker.join()
            self.journal.store.unlock(self.run)

        # A free lock tells the next owner that our side effects have ended, unless the journal
        # says that they are in doubt. If it does not, the lock stays until they have.
        if self._invoker.has_running_effects and (not recorded or self._scheduler.exiting):
            threading.Thread(target=unlock_later, daemon=True).start()
        else:
            self.journal.store.unlock(self.run)
