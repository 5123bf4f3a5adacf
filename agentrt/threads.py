"""Runs blocking functions on daemon threads, so that a hung tool cannot keep the process alive."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 5
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_idle = threading.Semaphore(0)


def _reset() -> None:
    global _jobs, _idle
    _jobs, _idle = SimpleQueue(), threading.Semaphore(0)


os.register_at_fork(after_in_child=_reset)


def in_thread(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    context = contextvars.copy_context()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not future.done():
            setter(value)

    def job() -> None:
        result: tuple[Any, Any]
        try:
            result = future.set_result, context.run(function, *arguments)
        except BaseException as error:
            # A future cannot carry StopIteration, and sys.exit() in a tool must not end the run.
            carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
            result = future.set_exception, error if carried else RuntimeError(repr(error))
        _idle.release()
        with suppress(RuntimeError):  # the loop has closed: nobody wants the result any more
            loop.call_soon_threadsafe(settle, *result)

    _jobs.put(job)
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, daemon=True).start()
    return future


def _work() -> None:
    while True:
        try:
            _jobs.get(timeout=IDLE_SECONDS)()
        except Empty:
            if _idle.acquire(blocking=False):
                return
