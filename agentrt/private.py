"""Files that only their user can read, and a lock on one."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BUSY_SECONDS = 30
_held: set[int] = set()  # the handles of the locks that this process holds


def folder(path: Path) -> Path:
    if not path.is_dir():
        folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def descriptor(path: str | Path) -> int:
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


def wait_until(granted: Callable[[], bool], path: str | Path, seconds: float = 0) -> None:
    """Poll for a lock on `path`. The wait has a limit, since a holder may be suspended.

    Polling also passes a busy lock on sooner than a thread that queues for it.
    """
    began = time.monotonic()
    while not granted():
        waited = time.monotonic() - began
        if waited > (seconds or BUSY_SECONDS):
            raise OSError(f"{path} is locked by a process that may be suspended")
        time.sleep(min(0.0005 + waited / 10, 0.01))


class Exclusive:
    """A lock on a file, against other threads and processes."""

    def __init__(self, path: Path, seconds: float = 0) -> None:
        self._path, self._seconds = str(path), seconds

    def __enter__(self) -> None:
        _held.add(handle := descriptor(self._path))
        try:
            wait_until(lambda: _taken(handle), self._path, self._seconds)
        except BaseException:
            _release(handle)
            raise
        self._handle = handle

    def __exit__(self, *_: object) -> None:
        _release(self._handle)


def _release(handle: int) -> None:
    fcntl.flock(handle, fcntl.LOCK_UN)  # a child that is being started may have a copy of it
    _held.discard(handle)
    os.close(handle)


def _taken(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _close_inherited() -> None:
    """Or a forked child would keep its parent's locks alive after the parent was killed."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_close_inherited)
