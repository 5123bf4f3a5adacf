"""Files and SQLite databases that only their user can read."""

import fcntl
import os
import sqlite3
import tempfile
import time
from pathlib import Path

BUSY_SECONDS = 30


def folder(path: Path) -> Path:
    if not path.is_dir():
        folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def descriptor(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file whole, so that a crash leaves the old content or the new."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".agentrt-")
    try:
        with open(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(handle, mode)
            os.fsync(handle)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def connect(path: Path) -> sqlite3.Connection:
    """A connection in autocommit mode, usable from any one thread at a time."""
    if not path.exists():  # closing a file that SQLite has open would drop its locks
        folder(path.parent)
        with Exclusive(path.parent):
            if not path.exists():
                os.close(descriptor(path))
    return sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


class Exclusive:
    """A lock on a file or folder, against other threads and processes.

    The wait has a limit, since a holder may be suspended. flock has no timeout, so this polls. That
    also passes a busy lock on sooner than a thread that queues for it.
    """

    def __init__(self, path: Path, seconds: float = 0) -> None:
        self._path, self._seconds = str(path), seconds
        self._flags = os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT

    def __enter__(self) -> None:
        handle = os.open(self._path, self._flags, 0o600)
        began = time.monotonic()
        try:
            while not _taken(handle):
                waited = time.monotonic() - began
                if waited > (self._seconds or BUSY_SECONDS):
                    raise OSError(f"{self._path} is locked by a process that may be suspended")
                time.sleep(min(0.0005 + waited / 10, 0.01))
        except BaseException:
            os.close(handle)
            raise
        self._handle = handle

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._handle, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
        os.close(self._handle)


def _taken(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
