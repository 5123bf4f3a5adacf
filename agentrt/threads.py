"""Moving work between an event loop and threads."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from agentrt.forks import reset_after_fork
from agentrt.pool import Pool

T = TypeVar("T")
# Ctrl-C or SIGTERM, if one has come. It shows here before the work's cancellation can arrive.
stop_signals: contextvars.ContextVar[Sequence[int]] = contextvars.ContextVar(
    "agentrt.stop", default=()
)
_Ending = tuple[Any, BaseException | None]
_Letter = tuple[Callable[[Any], None], Any]


class _Mail:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._letters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, list[_Letter]] = (
            weakref.WeakKeyDictionary()
        )

    def post(self, loop: asyncio.AbstractEventLoop, letter: _Letter) -> None:
        with self._lock:
            letters = self._letters.setdefault(loop, [])
            letters.append(letter)
            if len(letters) > 1:
                return
        try:
            loop.call_soon_threadsafe(self._deliver, loop)
        except RuntimeError:  # the loop has closed: nobody wants the result any more
            with self._lock:
                del self._letters[loop]

    def _deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            letters = iter(self._letters.pop(loop))
        try:
            for receive, value in letters:
                receive(value)
        finally:  # if one raises, the others must still arrive
            for receive, value in letters:
                loop.call_soon(receive, value)


_unlimited, _mail = Pool(), _Mail()


def post(loop: asyncio.AbstractEventLoop, receive: Callable[[T], None], value: T) -> None:
    """From any thread, run `receive(value)` on a loop. Values that come together wake it once."""
    _mail.post(loop, (receive, value))


def spawn(
    work: Coroutine[Any, Any, T], context: contextvars.Context | None = None
) -> asyncio.Task[T]:
    """Make a task that starts at the loop's next turn, even if the loop makes eager tasks."""
    return asyncio.Task(work, loop=asyncio.get_running_loop(), context=context)


def in_thread(
    function: Callable[..., T], *arguments: Any, block: float = 0, pool: Pool = _unlimited
) -> asyncio.Future[T]:
    """`block` waits that many seconds for the result, which is quicker than a turn of the loop."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()
    direct: SimpleQueue[_Ending] = SimpleQueue()
    first = threading.Lock()  # taken by the job when it ends, or the caller when it stops waiting

    def job() -> None:
        ending: _Ending
        try:
            ending = context.run(function, *arguments), None
        except BaseException as error:
            # A future cannot carry StopIteration, and sys.exit() in a tool must not end the run.
            carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
            ending = None, error if carried else _wrapped(error)
        pool.note_idle()
        if block and first.acquire(blocking=False):
            direct.put(ending)
        else:
            post(loop, partial(_settle, future), ending)

    pool.run(job)
    if block:
        try:
            _settle(future, direct.get(timeout=block))
        except Empty:
            if not first.acquire(blocking=False):
                _settle(future, direct.get())
    return future


class Daemons(ThreadPoolExecutor):
    """An executor with no limit, so that work which waits for more work cannot run out of threads.

    It is of this class only because an event loop accepts no other.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            _unlimited.note_idle()

        _unlimited.run(job)
        return future


def _wrapped(error: BaseException) -> Exception:
    wrapper = RuntimeError(repr(error))
    wrapper.__cause__ = error
    return wrapper


async def finished(work: Future[T]) -> T:
    """Await a future of another thread."""
    if not work.done():
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = loop.create_future()
        work.add_done_callback(lambda _: post(loop, partial(_settle, done), (None, None)))
        await done
    return work.result()


def _settle(future: asyncio.Future[Any], ending: _Ending) -> None:
    value, error = ending
    if not future.cancelled():
        future.set_exception(error) if error else future.set_result(value)
