"""Runs one step: gives the phase its outcomes, and the scheduler the calls that have none.

Invariant: nothing new starts until the step has been replayed as far as the journal goes.
"""

import asyncio
from typing import Any

from agentrt.core.calls import Outcome, Winner
from agentrt.core.errors import AgentrtError, Cancelled
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.failures import explain, traceback_of, withdraw
from agentrt.runtime.scheduler import Scheduler
from agentrt.runtime.stops import Stop
from agentrt.runtime.unasked import Unasked
from agentrt.runtime.waits import Waits
from agentrt.store.matching import Pending, Step
from agentrt.threads import in_thread


class StepRunner:
    def __init__(self, attempts: Attempts, scheduler: Scheduler, waits: Waits) -> None:
        self._journal, self._attempts, self._scheduler = attempts.journal, attempts, scheduler
        self._waits = waits

    async def run(self, step: Step) -> Any:
        """What the phase returns."""
        self._attempts.step, unasked = step, Unasked(step, self._journal)
        held: list[Pending] = []
        try:
            while True:
                self._scheduler.check_stop()
                held += self._replay(step)
                if step.loop.jobs:
                    await self._run_jobs(step)
                    continue
                if step.done:
                    return self._result(step, unasked)
                ready, held = unasked.admit(held)
                unasked.pass_on_times(ready)
                self._scheduler.launch(ready)
                if not (outcomes := await self._scheduler.outcomes()):
                    if not self._waits.parked:
                        unasked.refuse_effects()
                    unasked.release()
                    raise Stop("cancelled" if self._only_doubts_remain(step) else "waiting")
                for outcome in outcomes:
                    step.add(outcome)
        finally:
            step.close()

    def _replay(self, step: Step) -> list[Pending]:
        """As far as the journal goes. A race is decided at once, so that no loser gets to start."""
        pending = []
        while asked := step.replay():
            for record, call in asked:
                if record.finished:  # it was cancelled, and is wanted after all
                    self._journal.transition(record, "withdraw", started=0.0, due=0.0)
                if isinstance(call, Winner):
                    step.add(self._journal.succeed(record, call, call.branch))
                    continue
                pending.append((record, call))
                if record.id in step.changed and call.is_harmless:
                    why = "The code now asks for something else here"
                    self._journal.note(
                        "notice", f"{why}, so {call.name} is called afresh.", record.id
                    )
            if step.loop.jobs or not step.can_move:
                break
        if step.calls.losers:
            self._scheduler.cancel(step.calls.losers)
            step.calls.losers.clear()
        if step.progress:
            self._journal.progress(self._journal.run.phase, *step.progress)
            step.progress = None
        return pending

    async def _run_jobs(self, step: Step) -> None:
        """The phase stands still meanwhile, but the loop that drives it and other runs does not."""
        jobs = [in_thread(job.run) for job in step.loop.jobs]
        while (await asyncio.wait(jobs, timeout=0.1))[1]:
            self._scheduler.check_stop()

    def _only_doubts_remain(self, step: Step) -> bool:
        """A cancelled run waits to learn if a side effect happened only if it has more to do."""
        parked = [record for record, _ in self._waits.parked.values()]
        doubts = [r for r in parked if r.may_have_acted and self._attempts.is_unwanted(r)]
        if not (doubts and self._journal.run.cancelling) or self._journal.run.caller:
            return False
        for record in doubts:
            step.add(Outcome(call=record.id, reason="cancelled"))
        step.replay_here()
        return step.done

    def _result(self, step: Step, unasked: Unasked) -> Any:
        try:
            returned = step.take_result()
        except Cancelled:
            raise Stop("cancelled") from None
        except BaseException as error:
            if not isinstance(error, AgentrtError):
                self._journal.note("traceback", traceback_of(error))
            advice = withdraw(self._journal, step, step.failed_calls(error))
            raise self.failure(explain(error) + advice, in_clean_up=step.cancelled) from None
        if step.cancelled:  # it has caught that, but its run still ends here
            raise Stop("cancelled")
        unasked.refuse_effects()
        unasked.release()
        return returned

    def failure(self, error: str, *, in_clean_up: bool = False) -> Stop:
        """A run that fails before it can hear of its cancellation has nothing to clean up."""
        cancelled = self._journal.run.cancelling and not in_clean_up
        return Stop("cancelled" if cancelled else "failed", error, raised=not cancelled)
