"""Locks on ranges of a file that survive whatever else the process does with that file.

An ordinary POSIX lock belongs to the process, which loses it when any of its code closes any handle
on the file. An open file description (OFD) lock belongs to one handle. The two kinds conflict with
each other as usual, so other programs see no difference.
"""

import fcntl
import os
import struct
import sys
from functools import cache
from tempfile import NamedTemporaryFile

READ, WRITE, UNLOCK = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK


def lock_range(handle: int, kind: int, start: int, length: int = 1) -> bool:
    """Whether it was granted. It is an OFD lock if the system has those."""
    return _set(handle, fcntl.F_OFD_SETLK if has_ofd() else fcntl.F_SETLK, kind, start, length)


def share_posix_lock(handle: int, start: int) -> bool:
    """Turn this process's ordinary write lock into a read lock, with no gap between them."""
    return _set(handle, fcntl.F_SETLK, READ, start, 1)


def is_locked(handle: int, start: int) -> bool:
    """Whether the byte has a write lock, other than an ordinary one of this process."""
    os.lseek(handle, start, os.SEEK_SET)
    try:
        os.lockf(handle, os.F_TEST, 1)
    except (BlockingIOError, PermissionError):
        return True
    return False


@cache
def has_ofd() -> bool:
    """Found by trial, since some systems name these locks and do not keep them."""
    try:
        with NamedTemporaryFile() as file:
            _set(file.fileno(), fcntl.F_OFD_SETLK, WRITE, 0, 1)
            os.close(os.open(file.name, os.O_RDONLY))
            return is_locked(file.fileno(), 0)
    except (AttributeError, OSError):
        return False


def _set(handle: int, command: int, kind: int, start: int, length: int) -> bool:
    if sys.platform == "linux":
        flock = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
    else:
        flock = struct.pack("qqihh8x", start, length, 0, kind, os.SEEK_SET)
    try:
        fcntl.fcntl(handle, command, flock)
    except (BlockingIOError, PermissionError):
        return False
    return True
