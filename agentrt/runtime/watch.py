"""Tells of changes that other processes make to runs. One query serves all runs on a loop."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from agentrt.store.base import Store
from agentrt.store.records import Status
from agentrt.threads import in_thread, post

POLL_SECONDS = 0.1
RUNS_A_SECOND = 5000  # with more than this to read, it polls less often


class Pulse(NamedTuple):
    """The parts of a run's row that say whether anything has happened to it."""

    status: Status
    fence: int
    signals: int
    cancelling: float
    updated: float


Listener = Callable[[Pulse | None], None]  # None once the run is deleted
_watchers: dict[tuple[Store, asyncio.AbstractEventLoop], "_Watcher"] = {}
os.register_at_fork(after_in_child=_watchers.clear)


@contextmanager
def watching(store: Store, key: int, listener: Listener) -> Iterator[None]:
    """The listener is called on this loop, after the first look and after each change."""
    place = store, asyncio.get_running_loop()
    watcher = _watchers.get(place) or _watchers.setdefault(place, _Watcher(*place))
    watcher.listeners.setdefault(key, {})[listener] = ()
    try:
        yield
    finally:
        del watcher.listeners[key][listener]
        if not watcher.listeners[key]:
            del watcher.listeners[key]
        if not watcher.listeners:
            watcher.timer.cancel()
            _watchers.pop(place, None)


def announce(store: Store, key: int, pulse: Pulse) -> None:
    """Spare this process's own listeners the wait for the next poll."""
    for (watched, loop), watcher in list(_watchers.items()):
        if watched is store and key in watcher.listeners:
            post(loop, partial(watcher.tell, key), pulse)


class _Watcher:
    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        self._store, self._loop = store, loop
        self.listeners: dict[int, dict[Listener, object]] = {}  # each with what it last heard
        self.timer = loop.call_later(POLL_SECONDS, self._poll)

    def tell(self, key: int, pulse: Pulse | None, only: list[Listener] | None = None) -> None:
        heard = self.listeners.get(key, {})
        for listener in only or list(heard):
            if heard.get(listener, pulse) != pulse:
                heard[listener] = pulse
                listener(pulse)

    def _poll(self) -> None:
        # A listener that joins meanwhile may know something newer than this will read.
        asking = {key: list(listeners) for key, listeners in self.listeners.items()}
        in_thread(self._read, list(asking)).add_done_callback(partial(self._polled, asking))

    def _read(self, keys: list[int]) -> dict[int, Pulse]:
        sql = f"SELECT key, {', '.join(Pulse._fields)} FROM run WHERE key IN "
        rows = self._store.query(f"{sql} ({','.join(map(str, keys))})")
        return {key: Pulse(*rest) for key, *rest in rows}

    def _polled(
        self, asking: dict[int, list[Listener]], read: asyncio.Future[dict[int, Pulse]]
    ) -> None:
        failed = read.exception()  # the next commit will wait for the database, or stop the run
        if self.listeners:
            pause = max(POLL_SECONDS, len(asking) / RUNS_A_SECOND)
            self.timer = self._loop.call_later(pause, self._poll)
        for key, listeners in {} if failed else asking.items():
            self.tell(key, read.result().get(key), listeners)
