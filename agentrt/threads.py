"""Moving work between an event loop and threads.

The threads are daemons, so that a hung tool cannot keep the process alive.
"""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 5
# True where the event loop serves one run alone, so that blocking it holds up nobody else.
own_loop = contextvars.ContextVar("own_loop", default=False)
_Settlement = tuple[asyncio.Future[Any], Any, BaseException | None]


class _Threads:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.Lock()
        self.idle = 0
        self.mail: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, list[_Settlement]] = (
            weakref.WeakKeyDictionary()
        )

    def run(self, job: Callable[[], None]) -> None:
        self.jobs.put(job)
        if not self._take_idle():
            threading.Thread(target=self._work, daemon=True).start()

    def settle(self, future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
        """From any thread. Results that arrive together wake their loop only once."""
        loop = future.get_loop()
        with self.lock:
            self.mail.setdefault(loop, []).append((future, value, error))
            if len(self.mail[loop]) > 1:
                return
        try:
            loop.call_soon_threadsafe(self._deliver, loop)
        except RuntimeError:  # the loop has closed: nobody wants the result any more
            with self.lock:
                del self.mail[loop]

    def _deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            settlements = self.mail.pop(loop)
        for future, value, error in settlements:
            with suppress(asyncio.InvalidStateError):  # it was cancelled meanwhile
                future.set_exception(error) if error else future.set_result(value)

    def _take_idle(self) -> bool:
        with self.lock:
            self.idle, found = max(self.idle - 1, 0), self.idle > 0
        return found

    def _work(self) -> None:
        while True:
            try:
                self.jobs.get(timeout=IDLE_SECONDS)()
            except Empty:
                if self._take_idle():
                    return


_threads = _Threads()
os.register_at_fork(after_in_child=_threads.__init__)  # type: ignore[misc]


def in_thread(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> None:
        value, failure = None, None
        try:
            value = context.run(function, *arguments)
        except BaseException as error:
            # A future cannot carry StopIteration, and sys.exit() in a tool must not end the run.
            carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
            failure = error if carried else RuntimeError(repr(error))
        with _threads.lock:
            _threads.idle += 1
        _threads.settle(future, value, failure)

    _threads.run(job)
    return future


async def finished(work: Future[T]) -> T:
    """Await a future of another thread."""
    if not work.done():
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        work.add_done_callback(lambda _: _threads.settle(done, None, None))
        await done
    return work.result()
