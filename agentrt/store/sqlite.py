"""The default store: one SQLite file, in WAL mode, synced at every commit."""

import sqlite3
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentrt import private
from agentrt.core.errors import StoreError
from agentrt.store.base import Store, T
from agentrt.store.locks import lock_file
from agentrt.store.records import FORMAT, RunRecord
from agentrt.store.statements import Connection

APPLICATION_ID = 0x41475254  # "AGRT"
FILE = "agentrt.db"


class _Errors:
    """Turns a failure of the database, or of its files, into a `StoreError`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, sqlite3.Error | OSError):
            damaged = type(error) is sqlite3.DatabaseError
            problem = "is damaged, and was left as it is" if damaged else "could not be used"
            raise StoreError(f"The database {self._path} {problem}: {error}.") from error


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.path = folder / FILE
        self._reading, self._writing = threading.Lock(), threading.Lock()
        # Writers take turns at a file lock. That keeps a checkpoint from racing another write,
        # which can corrupt the file before SQLite 3.51.3.
        self._turn = private.Exclusive(folder / ".writer.lock")
        self._errors = _Errors(self.path)
        with self._errors:
            self._reader, self._db = private.connect(self.path), private.connect(self.path)
            for connection in (self._reader, self._db):
                weakref.finalize(self, connection.close).atexit = False
            self._owners = lock_file(folder / ".owners.lock")
            if self._format() < FORMAT:
                self._migrate()
            for setting in (
                "synchronous=FULL",
                "fullfsync=ON",
                "checkpoint_fullfsync=ON",
                "wal_autocheckpoint=2000",  # pages: fewer add syncs, and more slow down a resume
                "cache_size=-16000",  # KB: enough for a large group of commits
            ):
                self._db.execute(f"PRAGMA {setting}")
            # Every commit empties a reader's cache, so filling a large one is wasted work.
            self._reader.execute("PRAGMA cache_size=-128")

    def __str__(self) -> str:
        return str(self.path)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._reading, self._errors:
            return self._reader.execute(sql, parameters).fetchall()

    def transact(self, work: Callable[[Connection], T]) -> T:
        with self._writing, self._errors, self._turn, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            return work(self._db)

    def lock(self, run: RunRecord) -> None:
        self._owners.lock(_place(run))

    def unlock(self, run: RunRecord) -> None:
        self._owners.unlock(_place(run))

    def locked(self, run: RunRecord) -> bool:
        return self._owners.locked(_place(run))

    def shrink(self) -> None:
        with self._writing, self._errors, self._turn:
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def _format(self) -> int:
        application, version, tables = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise StoreError(f"{self.path} is not an agentrt database. Choose another --runs-dir.")
        if version > FORMAT:
            raise StoreError(
                f"{self.path} was written by a newer agentrt (format "
                f"{version}; this one reads up to "
                f"{FORMAT}). Upgrade agentrt to open it."
            )
        return int(version)

    def _migrate(self) -> None:
        from agentrt.store.migrations import migrate  # slow to import, and rarely needed

        with self._writing, self._errors, self._turn:
            if self._format() == 0:
                # Small pages mean little to write at each commit, and long rows fill them well.
                for setting in ("page_size=2048", "auto_vacuum=INCREMENTAL", "journal_mode=WAL"):
                    self._db.execute(f"PRAGMA {setting}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                migrate(self._db)
                self._db.execute(f"PRAGMA application_id={APPLICATION_ID}")
                self._db.execute(f"PRAGMA user_version={FORMAT}")


def _place(run: RunRecord) -> int:
    return run.key << 10 | run.fence % 1024
