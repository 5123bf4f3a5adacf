"""An asyncio event loop that nothing outside can wake, so that a phase always runs the same way.

It has no selector and no clock. Its owner makes its tasks and keeps its timers. Work for a thread
is a `Job`, during which the whole loop stands still.
"""

import asyncio
import decimal
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NoReturn, Protocol

from agentrt.core.awaiting import in_phase
from agentrt.core.internals import require
from agentrt.phases import purity
from agentrt.phases.monitor import Monitor
from agentrt.phases.stack import is_bystander

PATIENCE = 5000  # turns, after which code that keeps the loop busy is taken to be polling
require(asyncio, "_get_running_loop", "_set_running_loop", "_enter_task", "_leave_task")
require(asyncio.futures, "_set_result_unless_cancelled")
require(asyncio.AbstractEventLoop, "_timer_handle_cancelled")
require(asyncio.Handle, "_run")
require(asyncio.Task, "_log_traceback")
_ENDS_A_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]


class Owner(Protocol):
    monitor: Monitor

    def spawn(self, coroutine: Any, **options: Any) -> "Task": ...
    def set_timer(self, timer: asyncio.TimerHandle, seconds: float, is_timeout: bool) -> None: ...
    def clear_timer(self, timer: asyncio.TimerHandle) -> None: ...
    def may_cancel(self, branch: Any) -> bool: ...
    def refuse(self, impurity: purity.Impurity) -> NoReturn: ...
    def notice(self, text: str, error: BaseException) -> None: ...


class Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets, whose order would otherwise depend on their addresses."""

    def __init__(self, coroutine: Any, loop: "PhaseLoop", branch: Any, **options: Any) -> None:
        self._number, self.branch, self._owner = next(loop.numbers), branch, loop.owner
        name = options.pop("name", None) or f"Task-{self._number}"  # asyncio counts by process
        super().__init__(coroutine, loop=loop, name=name, **options)

    def __hash__(self) -> int:
        return self._number

    def cancel(self, msg: Any = None) -> bool:
        return self._owner.may_cancel(self.branch) and super().cancel(msg)


class JobFuture(asyncio.Future[Any]):
    """A task that awaits this gives way to no other, so a thread's speed can change nothing."""


@dataclass
class Job:
    """A function that the phase has given to a thread."""

    work: Callable[[], Any]
    future: JobFuture
    finish: Callable[[], None] | None = None  # settles the future, once the work has ended

    def run(self) -> None:
        """Do the work, on any thread."""
        try:
            self.finish = partial(self.future.set_result, self.work())
        except StopIteration as error:  # which a future cannot carry
            self.finish = partial(self.future.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            self.finish = partial(self.future.set_exception, error)


class PhaseLoop(asyncio.AbstractEventLoop):
    def __init__(self, owner: Owner) -> None:
        self.owner, self._ready = owner, deque[asyncio.Handle]()
        self.numbers, self.now = count(), 0.0
        # Held until the phase ends, since the collector would close them at no fixed point.
        self.generators = deque[tuple[AsyncGenerator[Any, Any], Context]]()
        self.jobs: list[Job] = []  # to be run before anything else is
        self._outer: asyncio.AbstractEventLoop | None = None  # the real one, while this runs
        self.running = self.closed = self.woken_from_outside = False

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def run(
        self,
        first: Callable[[], None] | None,
        on_idle: Callable[[], bool],
        may_pause: Callable[[], bool],
    ) -> None:
        """Until nothing is ready and `on_idle` has nothing to add, or polling `may_pause`."""
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        if outer and (task := asyncio.current_task(outer)):
            asyncio._leave_task(outer, task)
        self._outer = outer
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(lambda one: self.generators.append((one, copy_context())), None)
        self.running, ready = True, self._ready
        try:
            if first:
                first()
            self._finish_jobs()
            for turn in count(1):
                if self.jobs or not (ready or on_idle()) or (turn > PATIENCE and may_pause()):
                    break
                for _ in range(len(ready)):
                    if not (handle := ready.popleft()).cancelled():
                        handle._run()
                    if self.jobs:
                        break
        finally:
            self.running = False
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def _finish_jobs(self) -> None:
        """Wake the tasks that wait for jobs before any other, as if no time had passed."""
        jobs, self.jobs, waiting = self.jobs, [], len(self._ready)
        for job in jobs:
            if job.finish and not job.future.done():
                job.finish()
        self._ready.rotate(len(self._ready) - waiting)

    def _watched(self, callback: Any) -> Any:
        """A task's own code is watched by its owner, and asyncio's and ours need no watching."""
        module = getattr(callback, "__module__", None) or "asyncio"
        is_known = module.startswith(("asyncio", "_asyncio", "agentrt.phases"))
        return callback if is_known else partial(self.owner.monitor.call, callback)

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        self._ready.append(handle := asyncio.Handle(self._watched(callback), args, self, context))
        self.woken_from_outside |= not self.running
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if is_bystander():
            return self._real().call_later(delay, callback, *args, context=outside(context))
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if when != when:
            raise ValueError("A time to wait is a number of seconds, not nan.")
        timer = asyncio.TimerHandle(when, self._watched(callback), args, self, context)
        if when <= self.now:
            self.fire(timer)
        else:
            self.owner.set_timer(timer, round(when - self.now, 6), callback is not _ENDS_A_SLEEP)
        return timer

    def fire(self, timer: asyncio.TimerHandle, longer: float = 0) -> None:
        """It was recorded as `longer` by so many seconds than it was asked for this time."""
        self.now = max(self.now, timer.when() + longer)
        self._ready.append(timer)

    def _timer_handle_cancelled(self, timer: asyncio.TimerHandle) -> None:
        self.owner.clear_timer(timer)

    def time(self) -> float:
        return self.now

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> Any:
        # The SDKs' clients close themselves in a new task, which would move every later call's id.
        if is_bystander():
            return self._real().create_task(coro, name=name, context=outside(context))
        return self.owner.spawn(coro, name=name, context=context)

    def _real(self) -> asyncio.AbstractEventLoop:
        if not self._outer:
            raise RuntimeError("no running event loop")
        return self._outer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        if is_bystander():
            return self._real().run_in_executor(executor, func, *args)
        work = partial(copy_context().run, self.owner.monitor.call_job, partial(func, *args))
        job = Job(work, JobFuture(loop=self))
        if self.closed:
            job.future.cancel()
        else:
            self.jobs.append(job)
        return job.future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if "handle" in context:  # the others come from the collector
            self.owner.notice("A callback failed", context["exception"])

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return asyncio.Handle(callback, args, self, context)  # which is never run

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self.closed

    def is_closed(self) -> bool:
        return self.closed

    def _use_network(self, *_: Any, **__: Any) -> NoReturn:
        self.owner.refuse(purity.NETWORK)

    def _start_program(self, *_: Any, **__: Any) -> NoReturn:
        self.owner.refuse(purity.PROGRAM)

    create_connection = create_unix_connection = create_datagram_endpoint = _use_network
    getaddrinfo = sock_connect = sock_sendall = sock_recv = _use_network
    add_reader = add_writer = create_server = _use_network  # type: ignore[assignment]
    subprocess_exec = subprocess_shell = _start_program


def outside(context: Context | None) -> Context:
    """A copy of these context variables, or the current ones, for work on the real loop."""
    (copy := copy_context() if context is None else context.copy()).run(in_phase.set, None)
    # A tool that changed the phase's own would change what it computes, but not at a resume.
    copy.run(decimal.setcontext, copy.run(decimal.getcontext).copy())
    return copy
