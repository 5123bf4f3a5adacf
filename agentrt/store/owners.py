"""The file locks that say which runs of a SQLite store are alive.

One byte of one file is locked for each run that a process owns. The kernel drops the lock the
moment that process dies, as long as no forked child keeps a copy of the handle.
"""

import os
import threading
from pathlib import Path

from agentrt import locks, private
from agentrt.forks import reset_after_fork


class OwnerLocks:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle: int | None = None
        self.reset()
        reset_after_fork(self)

    def __del__(self) -> None:
        self.reset()

    def reset(self) -> None:
        if self._handle is not None:
            os.close(self._handle)
        self._handle, self._guard = None, threading.Lock()
        self.mine: set[int] = set()

    def lock(self, place: int) -> None:
        with self._guard:
            if not locks.lock_range(self._opened(), locks.WRITE, place):
                raise OSError(f"{self._path} is locked by an earlier owner of the run")
            self.mine.add(place)

    def unlock(self, place: int) -> None:
        with self._guard:
            if place in self.mine:
                locks.lock_range(self._opened(), locks.UNLOCK, place)
                self.mine.remove(place)

    def locked(self, place: int) -> bool:
        with self._guard:
            return place in self.mine or locks.is_locked(self._opened(), place)

    def _opened(self) -> int:
        if self._handle is None:
            self._handle = private.descriptor(self._path)
        return self._handle
