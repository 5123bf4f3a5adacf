"""Runs a coroutine for a caller that is not async, and handles Ctrl-C and SIGTERM meanwhile.

All such callers share one event loop, on a thread of its own. So a connection that an async tool
or a model's client has opened still works in the next run, and this also works where a loop is
already running, as in a notebook.
"""

import asyncio
import contextvars
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from agentrt.core.awaiting import STARTED_IN_A_PHASE, in_phase
from agentrt.core.errors import UsageError
from agentrt.forks import USUAL, handling, reset_after_fork
from agentrt.threads import Daemons, spawn, stop_signals

T = TypeVar("T")
STUCK_SECONDS = 5  # after which the shared loop is taken to be waiting for this very caller
_THREAD = "agentrt-loop"


def is_background_loop() -> bool:
    """Whether this is a loop of ours, and not one on which an application has its own work."""
    # A child that was forked from such a thread keeps its name, and has no running loop.
    return threading.current_thread().name == _THREAD and bool(asyncio._get_running_loop())


class BackgroundLoop:
    def __init__(self) -> None:
        # In a forked child the earlier ones are its parent's, and closing one would break it there.
        self._loops: list[asyncio.AbstractEventLoop] = []
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._started = False
        self._lock = threading.Lock()

    def run(self, work: Coroutine[Any, Any, T], cancel_message: str | None = None) -> T:
        """The first signal cancels the work and waits for it to save. A second gives up at once.

        Then the signal has its usual effect: KeyboardInterrupt, or an exit. Any other exception
        that reaches this thread stops the work in the same way before it is raised.
        """
        if in_phase.get():
            work.close()
            raise UsageError(STARTED_IN_A_PHASE)
        job, spare = _Job(work, cancel_message), None
        # An async tool that calls this blocks the loop, so its work needs a spare one.
        nested = is_background_loop()
        stuck_at = time.monotonic() + (0 if nested else STUCK_SECONDS)
        with _catching_signals(job.on_signal):
            try:
                if not nested:
                    self._submit(job.start)
                while not job.done.is_set():
                    if not (job.task or spare) and time.monotonic() >= stuck_at:
                        (spare := BackgroundLoop())._submit(job.start)
                    job.done.wait(0.1)  # or a signal to another thread would be missed
            except BaseException:  # as from a signal handler of the program's own
                job.abandon()
                raise
            finally:
                if spare:
                    spare._submit(lambda: asyncio.get_running_loop().stop())
        if job.signals:
            raise _usual_effect(job.signals[0])
        assert job.task
        result: T = job.task.result()
        return result

    def _submit(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if not self._started:
                self._loops.append(loop := asyncio.new_event_loop())
                threading.Thread(target=_serve, args=(loop,), name=_THREAD, daemon=True).start()
                self._started = True
        self._loops[-1].call_soon_threadsafe(callback)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(Daemons())
    with asyncio.Runner(loop_factory=lambda: loop):
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # the task that raised it has it too
                return loop.run_forever()


class _Job:
    def __init__(self, work: Coroutine[Any, Any, Any], cancel_message: str | None) -> None:
        self._work, self._cancel_message = work, cancel_message
        self._context, self._taken = contextvars.copy_context(), threading.Lock()
        self.task: asyncio.Task[Any] | None = None
        self.done = threading.Event()
        self.signals: list[int] = []
        self._context.run(stop_signals.set, self.signals)

    def start(self) -> None:
        """On whichever loop gets to it first."""
        if self._taken.acquire(blocking=False):
            self.task = spawn(self._work, self._context)
            self.task.add_done_callback(lambda _: self.done.set())
            if self.signals:
                self.task.cancel(self._cancel_message)

    def abandon(self) -> None:
        """Stop the work and wait for it to save, unless a signal has asked for that already."""
        if not self.signals:
            self.on_signal(signal.SIGINT, None)
            if self._taken.acquire(blocking=False):
                self._work.close()
            else:
                self.done.wait()

    def on_signal(self, number: int, _: object) -> None:
        self.signals.append(number)
        if len(self.signals) > 1:
            raise _usual_effect(number)
        if self.task:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel, self._cancel_message)


@contextmanager
def _catching_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Those that the program does not handle itself, and only on the main thread."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in USUAL if main}
    ours = [n for n, found in before.items() if found == USUAL[n] or _is_asyncios(found)]
    with handling(ours):
        try:
            for number in ours:
                signal.signal(number, handler)
            yield
        finally:
            for number in ours:
                signal.signal(number, before[number])


def _is_asyncios(handler: Any) -> bool:
    """That of `asyncio.run` only cancels a task, and the task is blocked here."""
    return isinstance(getattr(getattr(handler, "func", None), "__self__", None), asyncio.Runner)


def _usual_effect(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
