"""The default store: one SQLite file, in WAL mode, synced at every commit."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentrt import private
from agentrt.core.errors import StoreError
from agentrt.store.base import Store
from agentrt.store.locks import Turn, lock_file
from agentrt.store.records import FORMAT, RunRecord

APPLICATION_ID = 0x41475254  # "AGRT"
FILE = "agentrt.db"


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.path = folder / FILE
        self._reading, self._writing = threading.Lock(), threading.Lock()
        with self._errors():
            self._reader, self._db = private.connect(self.path), private.connect(self.path)
            self._turn = Turn(folder / ".writer.lock")
            for connection in (self._reader, self._db):
                weakref.finalize(self, connection.close).atexit = False
            self._owners = lock_file(folder / ".owners.lock")
            if self._format() < FORMAT:
                self._migrate()
            for setting in (
                "synchronous=FULL",
                "fullfsync=ON",
                "checkpoint_fullfsync=ON",
                "wal_autocheckpoint=4000",
            ):
                self._db.execute(f"PRAGMA {setting}")

    def __str__(self) -> str:
        return str(self.path)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._reading, self._errors():
            return self._reader.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._my_turn(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def lock(self, run: RunRecord) -> None:
        self._owners.lock(_place(run))

    def unlock(self, run: RunRecord) -> None:
        self._owners.unlock(_place(run))

    def locked(self, run: RunRecord) -> bool:
        return self._owners.locked(_place(run))

    def shrink(self) -> None:
        with self._my_turn():
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    @contextmanager
    def _my_turn(self) -> Iterator[None]:
        # Writers queue on a file lock. That is fairer than SQLite's sleep-and-poll, and it keeps a
        # checkpoint from racing another write, which can corrupt the file before SQLite 3.51.3.
        with self._writing, self._errors(), self._turn:
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            damaged = type(error) is sqlite3.DatabaseError
            problem = "is damaged, and was left as it is" if damaged else "could not be used"
            raise StoreError(f"The database {self.path} {problem}: {error}.") from error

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

        with self._my_turn():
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
