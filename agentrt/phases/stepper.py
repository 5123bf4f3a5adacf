"""Runs one phase on a loop of its own, turning what it awaits into calls with stable ids.

Invariants:
- A call's id is its place in the program: `step.position`, and inside a gather or a task
  `step.position.branch.position`. An asyncio timer is a call too.
- The phase moves only when it is given an outcome, and then as far as it can. So the same outcomes
  in the same order always lead to the same calls.
- Which branch won a race is the outcome of a call, whose id is the race's own place.
- `Cancelled` is raised in a branch once, and never in a `finally`. Its later calls are made.
- A child run cleans up before `Cancelled` is raised in any branch above the one that started it.
- A step is done only when its tasks have ended and each of its calls has an outcome.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import copy_context
from functools import partial
from itertools import chain
from typing import Any, NoReturn, cast

from agentrt.core.awaiting import Watch, in_phase
from agentrt.core.calls import Call, ChildCall, Gather, Note, Orphaned, Outcome, Race, Timer, Winner
from agentrt.core.errors import AgentrtError, CallError, Cancelled, causes, describe, direct_causes
from agentrt.phases import gathers, ordering, stack
from agentrt.phases.branches import AsyncioCancelled, Branch, CallFuture
from agentrt.phases.clean_up import is_cleaning_up
from agentrt.phases.loop import JobFuture, PhaseLoop, Task
from agentrt.phases.monitor import Level, Monitor, Refusal, level
from agentrt.phases.open_calls import OpenCalls
from agentrt.phases.purity import Impurity

LARGE_GATHER = 20  # branches, from which its progress is shown


class Stepper:
    def __init__(
        self,
        step: int,
        phase: Awaitable[Any],
        is_context: Callable[[object], bool] = lambda value: False,
        watched: Level = Level.STRICT,
    ) -> None:
        self.loop = PhaseLoop(self)  # type: ignore[abstract]
        self._watch = Watch(is_context, self._on_failure)
        self.monitor, self._level = Monitor(self._report, self._watch.dropped), watched
        self._root = Branch(str(step), phase, phase.__await__())
        self._live: dict[Branch, None] = {}
        self.calls = OpenCalls(self._root)
        self._left: set[str] = set()  # side effects that tasks had asked for at the phase's end
        self._siblings: dict[int, list[BaseException]] = {}  # see `gathers.join`
        self._failed_tasks: list[Task] = []
        self._next: Callable[[], None] | None = self._begin
        self._refusal, self._is_final = "", False
        self._after_children: list[CallFuture] = []
        self._was_cancelled = self._swept = False
        self.notes: list[Note] = []
        self.overtaken: list[str] = []  # calls that ran to their end after a cancel
        self.orphans: list[Orphaned] = []
        self.failures: list[str] = []  # the places at which a call's error was raised
        self.progress: tuple[int, int] | None = None  # of the large gather that last moved
        self.done = False

    # What the driver does

    def deliver(self, call: str, outcome: Outcome) -> None:
        """`advance` has to follow each."""
        self._next = partial(self._receive, call, outcome)

    def advance(self) -> list[tuple[str, Call]]:
        """Run every branch that can move, and return the calls they newly ask for.

        If that leaves jobs on the loop, it returns none: run those, and call this again.
        """
        if self.loop.woken_from_outside:
            raise self._stuck()
        if self._next or self.loop.jobs:
            self._run(self._on_idle, lambda: bool(self.calls or self._refusal))
        if self._refusal:  # raised here and not in the phase, where an `except` could swallow it
            raise AgentrtError(self._refusal)
        if self.loop.jobs:
            return []
        if not self._root.error:  # which would be the better explanation
            self._watch.check(ended=self.done)
        return self.calls.take_new()

    def take_result(self) -> Any:
        """A step refers to itself, so a state that it kept would wait for the collector."""
        error = self._root.error
        if isinstance(error, asyncio.CancelledError) and not isinstance(error, Cancelled):
            raise AgentrtError("The phase awaited a task that had been cancelled.") from error
        if error:
            raise error
        value, self._root.value = self._root.value, None
        return value

    def close(self) -> None:
        """Abandon the step. A `finally` block that awaits a call will make it after the resume."""

        def cancel_all() -> bool:
            for branch in list(self._live):
                branch.task.cancel()
            return bool(self._live) or self._close_generator()

        self.loop.closed, self._next = True, None
        self.loop.jobs.clear()
        self._release_parents()
        if self._live:
            kept, self.notes = self.notes, []
            self._run(cancel_all, lambda: True)
            self.notes = kept
        self._root.code.close()

    @property
    def cancelled(self) -> bool:
        """Whether `Cancelled` has been raised in the phase itself, or in a task of its own."""
        return self._root.is_cancelled

    def failed_calls(self, error: BaseException) -> list[str]:
        """The calls whose failures led to an error, however the phase wrapped or gathered them."""

        def behind(one: BaseException) -> list[BaseException]:
            # A call that failed while another's failure was being handled is at fault alone.
            wrapped = [] if isinstance(one, CallError) and any(one.calls) else direct_causes(one)
            return [*wrapped, *self._siblings.get(id(one), ())]

        errors = causes(error, behind)
        failed = [call for one in errors if isinstance(one, CallError) for call in one.calls]
        timed_out = self.calls.expired and any(type(one) is TimeoutError for one in errors)
        return [*failed, self.calls.expired] if timed_out else failed

    # What the loop asks for

    def spawn(self, coroutine: Any, **options: Any) -> Task:
        """Tasks that are made together are numbered as the branches of a gather are."""
        parent, self.calls.has_tasks = self._current(), True
        group = parent.spawned[0].path.rpartition(".")[0] if parent.spawned else parent.next_place()
        path = f"{group}.{len(parent.spawned) + 1}"
        branch = Branch(path, coroutine, _steps(coroutine), parent, is_task=True)
        branch.shielded = parent.is_spared() or is_cleaning_up(stack.frames())
        ordering.order_task_group(stack.frames())
        parent.spawned.append(branch)
        return self._start(branch, **options)

    def set_timer(self, timer: asyncio.TimerHandle, seconds: float, is_timeout: bool) -> None:
        if not self.loop.closed:
            branch = self._current()
            place = self.calls.set_timer(branch, timer, Timer(seconds, is_timeout))
            branch.sleep = branch.sleep if is_timeout else place

    def clear_timer(self, timer: asyncio.TimerHandle) -> None:
        self.calls.clear_timer(timer)

    def may_cancel(self, branch: Branch) -> bool:
        """A task's clean-up gives way to a timeout, but not to the cancel that led to it."""
        is_undoing = branch.is_task and branch.cleaning_up and (branch.wait or branch.sleep)
        return self.loop.closed or bool(self.calls.timeout_now) or not is_undoing

    def refuse(self, impurity: Impurity) -> NoReturn:
        self._report(impurity)
        raise Refusal

    def _report(self, impurity: Impurity) -> None:
        """The first is kept, unless it only read something and a later one would have acted."""
        if not self._refusal or not (self._is_final or impurity.only_reads):
            waiting = (one for one in self._live if one.awaits_job)
            branch = next(waiting, self._current())
            where = stack.place_of(chain(stack.frames(), branch.frames()))
            self._refusal, self._is_final = impurity.message(where), not impurity.only_reads

    def notice(self, text: str, error: BaseException) -> None:
        self.notes.append(Note("notice", f"{text}: {describe(error)}"))

    # Running branches

    def _run(self, on_idle: Callable[[], bool], may_pause: Callable[[], bool]) -> None:
        self._watch.running = True
        try:
            first, self._next = self._next, None
            self.loop.run(first, on_idle, may_pause)
        finally:
            self._watch.running = False

    def _on_failure(self) -> None:
        branch = self._current()
        self.failures.append(f"{branch.path}.{branch.position}")

    def _begin(self) -> None:
        (context := copy_context()).run(in_phase.set, self._watch)
        context.run(level.set, self._level)
        self._start(self._root, context=context)

    def _current(self) -> Branch:
        task = asyncio.current_task(self.loop) if self.loop.running else None
        return task.branch if isinstance(task, Task) else self._root

    def _start(self, branch: Branch, **options: Any) -> Task:
        task = branch.task = Task(self._main(branch), self.loop, branch, **options)
        self._live[branch] = None
        task.add_done_callback(self._settle)
        return task

    async def _main(self, branch: Branch) -> Any:
        if branch.is_task:
            return await self._drive(branch)
        try:
            branch.value = await self._drive(branch)
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:
            branch.error = error

    @types.coroutine
    def _drive(self, branch: Branch) -> Generator[Any, Any, Any]:
        """Stands between a branch's code and its task, which knows only of futures."""
        value: Any = None
        error: BaseException | None = None
        while True:
            try:
                resume = branch.code.throw if error else branch.code.send
                awaited = self.monitor.call(resume, error or value)
            except StopIteration as finished:
                return finished.value
            value, error = None, None
            if isinstance(awaited, Note):
                self.notes.append(awaited)
                continue
            if isinstance(awaited, Orphaned):
                self.orphans.append(awaited)
                continue
            if isinstance(awaited, JobFuture):
                error = yield from self._wait_for_job(branch, awaited)
                continue
            branch.spawned.clear()
            if branch.owed:
                branch.raise_owed_cancel()
            try:
                if not isinstance(awaited, Call | Gather):
                    if branch.has_lost:
                        branch.interrupt()
                    yield awaited
                elif self.loop.closed:
                    error = asyncio.CancelledError()
                    yield
                else:
                    value, error = yield from self._wait_for(branch, awaited)
            except GeneratorExit:
                raise
            except BaseException as thrown:
                error = thrown
            branch.wait, branch.sleep = None, ""
            if error or branch.child_cancelled:
                error = error if self.loop.closed else branch.woken_with(error)
            while isinstance(error, Cancelled) and self._has_child_to_wait_for(branch):
                self._after_children.append(wait := CallFuture(self.loop, "", lambda _: None))
                yield from wait

    def _wait_for_job(
        self, branch: Branch, job: JobFuture
    ) -> Generator[Any, None, BaseException | None]:
        branch.awaits_job = True
        try:
            yield job
        except GeneratorExit:
            raise
        except BaseException as error:
            return error
        finally:
            branch.awaits_job = False
        return None

    def _has_child_to_wait_for(self, branch: Branch) -> bool:
        return not self.loop.closed and self.calls.is_cancelling_child_below(branch)

    def _release_parents(self) -> None:
        while self._after_children:
            self._after_children.pop(0).set_result(None)

    def _wait_for(self, branch: Branch, awaited: Call | Gather) -> CallFuture:
        place = branch.next_place()
        wait = branch.wait = CallFuture(self.loop, place, partial(self._on_cancel, branch))
        if isinstance(awaited, Call):
            branch.context = copy_context()
            self.calls.ask(branch, place, awaited)
            return wait
        branch.children = [
            Branch(f"{place}.{number}", awaitable, _steps(awaitable), branch)
            for number, awaitable in enumerate(awaited.branches, 1)
        ]
        if not isinstance(awaited, Race):
            self.calls.gathers.add(place)
        branch.unsettled = len(branch.children)
        branch.race = place if isinstance(awaited, Race) else ""
        for child in branch.children:
            self._start(child)
        gathers.join(branch, self._siblings)
        return wait

    def _on_cancel(self, branch: Branch, message: Any) -> None:
        branch.owed, wait = (message,), branch.wait
        assert wait
        if self.loop.closed and not wait.done():
            wait.set_result((None, asyncio.CancelledError()))
        elif branch.children:
            for child in branch.children:
                child.task.cancel(message)
        elif not (wait.done() or wait.place in self._left):
            self.calls.drop(wait.place)

    def _receive(self, place: str, outcome: Outcome) -> None:
        branch, call, dropped = self.calls.close(place)
        if isinstance(call, ChildCall):
            self._release_parents()
        cancelled = outcome.reason == "cancelled"
        self._was_cancelled |= cancelled and not dropped
        if timer := self.calls.take_timer(place):
            if not cancelled:
                seconds = cast(Timer, call).seconds
                self.calls.timeout_now = "" if branch.sleep == place else place
                self.loop.fire(timer, (outcome.value or seconds) - seconds)
            elif branch.sleep == place:
                branch.interrupt()
        elif isinstance(call, Winner):
            self._decide(branch, int(outcome.value))
        elif branch.wait and branch.wait.place == place:  # or it was a timer's, since cleared
            asked_for = asyncio.CancelledError(*filter(None, branch.owed or ()))
            error = (asked_for if dropped else AsyncioCancelled()) if cancelled else None
            if (dropped or branch.has_lost) and not (cancelled or outcome.error):
                self.overtaken.append(place)
            branch.wait.set_result((outcome, error))

    def _decide(self, parent: Branch, winner: int) -> None:
        if winner >= len(parent.children):
            raise AgentrtError(f"The branch that won call {parent.race} is no longer there.")
        parent.winner = parent.children[winner]
        losers = list(gathers.losers_of(parent))
        if self.calls.has_tasks:
            losers = [branch for branch in self._live if branch.has_lost]
        for loser in losers:
            self.calls.losers += [loser.wait.place] if loser.wait else []
            loser.interrupt()
        gathers.join(parent, self._siblings)

    def _settle(self, task: Any) -> None:
        branch, parent = task.branch, task.branch.parent
        del self._live[branch]
        branch.code.close()  # it may have been cancelled before it began
        if branch.is_task:
            if task._log_traceback:  # it has an error, and reading that would count as awaiting it
                self._failed_tasks.append(task)
            parent.child_cancelled |= branch.is_cancelled
            return
        branch.error = asyncio.CancelledError() if task.cancelled() else branch.error
        if not parent or self.loop.closed:
            return
        parent.unsettled -= 1
        total = len(parent.children)
        if parent.race and parent.unsettled == total - 1:
            self.calls.ask(parent, parent.race, Winner(parent.children.index(branch)))
        elif total >= LARGE_GATHER and not parent.race:
            self.progress = total - parent.unsettled, total
        gathers.join(parent, self._siblings)

    def _on_idle(self) -> bool:
        """Whether there is more to run after all."""
        if self._refusal:
            return False
        if self._root in self._live:
            if not self.calls:
                self._unblock()
        elif self._live and not (self._swept and self.calls):
            if not (self._swept or self._root.error):  # nobody waits for them, but they are wanted
                self._left = self.calls.with_effects()
            # As `asyncio.run` does, but sparing those that are already on their way out.
            for branch in [branch for branch in self._live if branch.is_task]:
                if self._swept or not (branch.cleaning_up or branch.task.cancelling()):
                    self._swept = True
                    branch.task.cancel()
            self._swept = True
            return self.loop.has_ready or not self.calls
        elif not self._live:
            self._finish()
        return self.loop.has_ready

    def _unblock(self) -> None:
        """No call is open, so nothing will come. After a cancel, that is no fault of the code's."""
        for branch in list(self._live) if self._was_cancelled else ():
            branch.interrupt()
        if not self.loop.has_ready:
            raise self._stuck()

    def _stuck(self) -> AgentrtError:
        blocked = (branch for branch in self._live if not branch.wait)
        where = stack.place_of(chain.from_iterable(branch.frames() for branch in blocked))
        return AgentrtError(
            f"The phase waits{where} for something that none of its own tasks will do. A thread, "
            "or a lock or queue that is shared with other runs, belongs in a @tool."
        )

    def _close_generator(self) -> bool:
        """Close the oldest that is unfinished, if there is one, since it may be using later ones.
        Its `finally` is a clean-up, which nothing cancels."""
        while self.loop.generators:
            generator, context = self.loop.generators.popleft()
            if getattr(generator, "ag_frame", None):
                self.spawn(generator.aclose(), context=context).branch.shielded = self._swept = True
                return True
        return False

    def _finish(self) -> None:
        if self._close_generator():
            return
        self.calls.cancel_timers()
        self.done = not self.calls
        while self.done and self._failed_tasks:
            if (task := self._failed_tasks.pop())._log_traceback and not self._was_cancelled:
                self.notice("A task that nobody awaited failed", task.exception() or Cancelled())


def _steps(awaitable: Any) -> Generator[Any, Any, Any]:
    steps: Generator[Any, Any, Any] = (
        awaitable if isinstance(awaitable, types.GeneratorType) else awaitable.__await__()
    )
    return steps
