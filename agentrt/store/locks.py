"""The file locks that say which runs of a SQLite store are alive.

One byte of one file is locked for each run that a process owns. The kernel drops such locks the
moment their process dies, and a child does not inherit them. They belong to the whole process and
are lost if it closes the file, so a process opens it only once.
"""

import fcntl
import os
import threading
import weakref
from pathlib import Path

from agentrt import private

_guard = threading.RLock()
_open: weakref.WeakValueDictionary[tuple[int, ...], "LockFile"] = weakref.WeakValueDictionary()


class LockFile:
    def __init__(self, path: Path) -> None:
        self._handle = private.descriptor(path)
        self._mine: set[int] = set()
        weakref.finalize(self, os.close, self._handle)

    def lock(self, place: int) -> None:
        with _guard:
            fcntl.lockf(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            self._mine.add(place)

    def unlock(self, place: int) -> None:
        with _guard:
            fcntl.lockf(self._handle, fcntl.LOCK_UN, 1, place)
            self._mine.discard(place)

    def locked(self, place: int) -> bool:
        with _guard:
            if place in self._mine:
                return True
            os.lseek(self._handle, place, os.SEEK_SET)
            try:
                os.lockf(self._handle, os.F_TEST, 1)
            except (BlockingIOError, PermissionError):
                return True
            return False


def lock_file(path: Path) -> LockFile:
    with _guard:
        if not path.exists():
            os.close(private.descriptor(path))
        status = path.stat()
        identity = os.getpid(), status.st_dev, status.st_ino
        found = _open[identity] = _open.get(identity) or LockFile(path)
        return found
