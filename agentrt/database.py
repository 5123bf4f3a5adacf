"""A SQLite file that nothing else in the process can damage. All of ours are opened through this.

SQLite guards a file with POSIX locks. A tool that merely reads the project's folder drops them, and
a forked child believes that it holds them. So we do not rely on them:
- While it is open, OFD locks stop others from deleting the write-ahead log or resetting its index.
- During a write, another keeps out writers that do not take turns with us, such as the shell.
- A read is made again if a checkpoint moved pages under it.
- Connections are closed before a fork, and opened again on their next use.
- A commit counts only if the files are still in place after it. That also covers a deleted folder,
  and a system without OFD locks.

The offsets are those of https://sqlite.org/walformat.html and https://sqlite.org/fileformat.html.
"""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from agentrt import locks, private

if TYPE_CHECKING:
    import sqlite_utils

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]
OLDEST_SQLITE = (3, 33)  # for UPDATE FROM
_CLOSING_SECONDS = 2  # to wait for other writers. If they are busy, one of them will checkpoint.
_SHARED_RANGE = 0x40000002, 510  # of the database file
_WRITER_BYTE, _IN_USE_BYTE = 120, 128  # of the log's index, the -shm file

_registry, _scratch = threading.RLock(), threading.RLock()
_databases: weakref.WeakValueDictionary[tuple[int, Path], "Database"] = (
    weakref.WeakValueDictionary()
)


@dataclass(frozen=True)
class Layout:
    """What differs between our databases."""

    creation: Sequence[str] = ("auto_vacuum=INCREMENTAL",)  # pragmas for a new file
    writer: Sequence[str] = ()  # pragmas for each connection
    reader: Sequence[str] = ()
    check: Work[object] = lambda db: None  # raises if the file is not ours to change
    lock_name: str = ""


def open_database(path: Path, layout: Layout) -> "Database":
    """One for each file and process. It is closed with its last reference, or at exit."""
    with _registry:
        found = _databases.get((os.getpid(), path))
        if found is None or found.replaced:
            found = _databases[os.getpid(), path] = Database(path, layout)
        return found


@contextmanager
def in_memory() -> Iterator[sqlite3.Connection]:
    """A scratch database. A fork waits for it: SQLite has locks of its own for the whole process,
    and a child that got one while it was held would wait for ever."""
    with _scratch, closing(sqlite3.connect(":memory:")) as db:
        yield db


def tables_of(connection: sqlite3.Connection) -> "sqlite_utils.Database":
    import sqlite_utils  # slow, and most commands have no need of it

    return sqlite_utils.Database(connection, execute_plugins=False, recursive_triggers=False)


class Database:
    """Its methods raise `sqlite3.Error` or `OSError`."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self._layout = path, layout
        # Writers take turns at a file lock. That also keeps a checkpoint from racing another
        # write, which can corrupt the file before SQLite 3.51.3.
        self._lock_path = path.with_name(layout.lock_name or f"{path.name}.lock")
        self._turn = private.Exclusive(self._lock_path)
        self._writing, self._reading = threading.RLock(), threading.RLock()  # taken in this order
        self._files: _Files | None = None
        self._inode: int | None = None

    def __del__(self) -> None:
        self.close()

    @property
    def replaced(self) -> bool:
        return self._inode is not None and self._inode != _inode(self.path)

    def read(self, work: Work[T]) -> T:
        """`work` may be called twice."""
        with self._reading:
            files = self._opened()
            before = files.checkpoint_mark()
            try:
                result = work(files.reader)
                if files.checkpoint_mark() == before:
                    return result
            except sqlite3.DatabaseError:
                if files.checkpoint_mark() == before:
                    raise
        return self.write(work)

    def write(self, work: Work[T]) -> T:
        with self._writing:
            files = self._files or self._opened()
            with self._turn:
                try:
                    with files.writer:
                        private.wait_until(files.begin, self.path)
                        result = work(files.writer)
                finally:
                    files.end()
            files.require_in_place()
            return result

    def purge(self) -> None:
        """Give the space of deleted rows back, and empty the log, which holds their old pages."""
        with self._writing:
            db = self._opened().writer
            with self._turn:
                db.executescript("PRAGMA incremental_vacuum")
                if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise OSError(
                        "another program is reading it, so deleted text stays in its log for now"
                    )

    def close(self) -> None:
        """Afterwards the one file holds every commit. Any use opens it again."""
        with self._writing, self._reading, ExitStack() as stack:
            files, self._files = self._files, None
            if files:
                with suppress(sqlite3.Error, OSError):
                    files.require_in_place()
                    stack.enter_context(private.Exclusive(self._lock_path, _CLOSING_SECONDS))
                    if files.writer.total_changes:
                        files.writer.execute("PRAGMA wal_checkpoint(PASSIVE)")
                files.close()

    def _opened(self) -> "_Files":
        with self._reading:
            if self._files is None:
                if self.replaced:
                    raise OSError(f"{self.path.name} was deleted or replaced while it was in use")
                self._files = _Files(self.path, self._layout, self._lock_path)
                self._inode = _inode(self.path)
            return self._files


class _Files:
    """The two connections, and our own handles on the files under them."""

    def __init__(self, path: Path, layout: Layout, lock_path: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise OSError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and agentrt needs "
                f"{'.'.join(map(str, OLDEST_SQLITE))} or later"
            )
        private.folder(path.parent)
        with ExitStack() as undo:
            self._main = private.descriptor(path)
            undo.callback(os.close, self._main)
            if os.pread(self._main, 2, 18) != b"\2\2":  # the mark of WAL mode
                with private.Exclusive(lock_path), closing(_connect(path, ())) as db:
                    layout.check(db)
                    for setting in (*layout.creation, "journal_mode=WAL"):
                        db.execute(f"PRAGMA {setting}")
            private.wait_until(self._hold_main, path)
            self.reader = undo.enter_context(closing(_connect(path, layout.reader)))
            self.writer = undo.enter_context(
                closing(_connect(path, ("secure_delete=ON", *layout.writer)))
            )
            self.writer.execute("PRAGMA user_version").fetchall()  # opens the log and its index
            self._index = os.open(f"{path}-shm", os.O_RDWR)
            undo.callback(os.close, self._index)
            private.wait_until(self._hold_index, path)
            self._inodes = {name: _inode(name) for name in (str(path), f"{path}-wal")}
            undo.pop_all()

    def begin(self) -> bool:
        """Start a transaction, or give False if another program got in the way."""
        if not locks.has_ofd():  # the best that can be done is to take lost locks again
            if held := self._hold_main() and self._hold_index():
                self.require_in_place()
                self.writer.execute("BEGIN IMMEDIATE")
            return held
        header = os.pread(self._index, 48, 0)  # every commit changes it
        self.writer.execute("BEGIN IMMEDIATE")
        # SQLite's write lock becomes a read lock, so that ours can lie beside it. Either of them
        # keeps other writers out.
        if (
            locks.share_posix_lock(self._index, _WRITER_BYTE)
            and locks.lock_range(self._index, locks.READ, _WRITER_BYTE)
            and os.pread(self._index, 48, 0) == header
        ):
            return True
        self.writer.rollback()
        self.end()
        return False

    def end(self) -> None:
        locks.lock_range(self._index, locks.UNLOCK, _WRITER_BYTE)

    def checkpoint_mark(self) -> bytes:
        """The log's salt, and how much of the log a checkpoint has begun to copy."""
        header = os.pread(self._index, 132, 0)
        return header[32:40] + header[128:]

    def require_in_place(self) -> None:
        for name, inode in self._inodes.items():
            if _inode(name) != inode:
                raise OSError(f"{Path(name).name} was deleted or replaced while it was in use")

    def close(self) -> None:
        self.reader.close()
        os.close(self._index)
        os.close(self._main)
        self.writer.close()  # with our locks gone, the last user of the file removes the log

    def _hold_main(self) -> bool:
        return locks.lock_range(self._main, locks.READ, *_SHARED_RANGE)

    def _hold_index(self) -> bool:
        return locks.lock_range(self._index, locks.READ, _IN_USE_BYTE)


def _connect(path: Path, settings: Sequence[str]) -> sqlite3.Connection:
    db = sqlite3.connect(
        path, timeout=private.BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    for setting in settings:
        db.execute(f"PRAGMA {setting}")
    return db


def _inode(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


@atexit.register
def close_all() -> None:
    with _registry:
        databases = list(_databases.values())
    for database in databases:
        database.close()


_paused = ExitStack()  # the locks that keep every database closed during a fork


def _before_fork() -> None:
    _registry.acquire()
    _paused.enter_context(_scratch)
    for database in list(_databases.values()):
        _paused.enter_context(database._writing)
        _paused.enter_context(database._reading)
        database.close()


def _after_fork() -> None:
    for (_, path), database in list(_databases.items()):
        _databases[os.getpid(), path] = database
    _paused.close()
    _registry.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
