"""Files and SQLite databases that only their user can read."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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
        with exclusive(path.parent):
            if not path.exists():
                os.close(descriptor(path))
    return sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold a lock on a file or folder against other threads and processes."""
    handle = os.open(path, os.O_RDONLY) if path.is_dir() else descriptor(path)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(handle, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
        os.close(handle)
