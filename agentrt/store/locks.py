"""The file locks of a SQLite store: whose turn it is to write, and who is alive.

One byte of one file is locked for each run that a process owns. The kernel drops such locks the
moment their process dies, and a child does not inherit them. They belong to the whole process and
are lost if it closes the file, so a process opens it only once.
"""

import fcntl
import os
import threading
import weakref
from concurrent.futures import Future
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


class Turn:
    """One writer at a time, across processes. The wait has a limit: a holder may be suspended."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = -1

    def __enter__(self) -> None:
        handle = private.descriptor(self._path)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # flock has no timeout, and polling would starve us, so a thread queues in our place.
            granted: Future[None] = Future()
            threading.Thread(target=_queue, args=(handle, granted), daemon=True).start()
            try:
                granted.result(private.BUSY_SECONDS)
            except BaseException as error:
                granted.add_done_callback(lambda _: os.close(handle))
                if isinstance(error, TimeoutError):
                    raise OSError("it is locked by a process that may be suspended") from None
                raise
        self._handle = handle

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._handle, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
        os.close(self._handle)


def _queue(handle: int, granted: Future[None]) -> None:
    fcntl.flock(handle, fcntl.LOCK_EX)
    granted.set_result(None)
