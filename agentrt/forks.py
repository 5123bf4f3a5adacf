"""A forked child has none of its parent's threads, and must not use its handles, its locks or
its signal handlers."""

import os
import signal
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol


class _Resettable(Protocol):
    def reset(self) -> None: ...


_holders: weakref.WeakSet[_Resettable] = weakref.WeakSet()
USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_handled: set[int] = set()
_forking = threading.local()


def reset_after_fork(holder: _Resettable) -> None:
    _holders.add(holder)


class Lock:
    """A lock for a module's own data, which is free in a forked child whoever held it."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


@contextmanager
def handling(numbers: Iterable[int]) -> Iterator[None]:
    """While agentrt handles these signals. A child that kept the handler could not be ended, and
    a `multiprocessing.Pool` in a tool would wait for it for ever."""
    _handled.update(numbers := set(numbers))
    try:
        yield
    finally:
        _handled.difference_update(numbers)


def _before() -> None:
    # Held back, or one that came before the child had its own handlers would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, set(_handled))


def _in_parent() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    if _handled:
        signal.set_wakeup_fd(-1)  # an event loop's, through which the parent would hear it too
    while _handled:
        number = _handled.pop()
        signal.signal(number, USUAL[number])
    _in_parent()
    for holder in list(_holders):
        holder.reset()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
