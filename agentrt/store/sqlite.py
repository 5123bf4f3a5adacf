"""The default store: one SQLite file, in WAL mode, synced at every commit."""

import os
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from agentrt import locks
from agentrt.core.errors import StoreError
from agentrt.database import Layout, open_database
from agentrt.store.base import Store, T
from agentrt.store.owners import OwnerLocks
from agentrt.store.records import FORMAT, RunRecord
from agentrt.store.schema import APPLICATION_ID
from agentrt.store.statements import Connection

FILE = "agentrt.db"


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.path = folder / FILE
        self._owners = OwnerLocks(folder / ".owners.lock")
        layout = Layout(
            # Small pages mean little to write at each commit, and long rows fill them well.
            creation=("page_size=2048", "auto_vacuum=INCREMENTAL"),
            writer=(
                "synchronous=FULL",
                "fullfsync=ON",
                "checkpoint_fullfsync=ON",
                "wal_autocheckpoint=2000",  # pages: fewer add syncs, and more slow down a resume
                "cache_size=-16000",  # KB: enough for a large group of commits
            ),
            # Every commit empties a reader's cache, so filling a large one is wasted work.
            reader=("cache_size=-128",),
            check=partial(_format, self.path),
            lock_name=".writer.lock",
        )
        self._database = open_database(self.path, layout)
        with self._errors():
            if self._database.read(partial(_format, self.path)) < FORMAT:
                from agentrt.store.migrations import migrate  # slow to import, and rarely needed

                self._database.write(migrate)

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            damaged = type(error) is sqlite3.DatabaseError
            problem = "is damaged, and was left as it is" if damaged else "could not be used"
            raise StoreError(f"The database {self.path} {problem}: {error}.") from error

    @property
    def replaced(self) -> bool:
        return self._database.replaced

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._errors():
            return self._database.read(lambda db: db.execute(sql, parameters).fetchall())

    def transact(self, work: Callable[[Connection], T]) -> T:
        with self._errors():
            return self._database.write(work)

    def lock(self, run: RunRecord) -> None:
        self._owners.lock(_place(run))

    def unlock(self, run: RunRecord) -> None:
        self._owners.unlock(_place(run))
        # A pool's worker ends without running exit handlers, so it cannot wait for ours.
        pools = sys.modules.get("multiprocessing")
        if pools and pools.parent_process() and not self._owners.mine:
            self._database.close()

    def locked(self, run: RunRecord) -> bool:
        return self._owners.locked(_place(run))

    def may_still_act(self, run: RunRecord) -> bool:
        if run.owner and not locks.has_ofd():  # a live owner may then have lost its lock
            with suppress(ProcessLookupError, PermissionError):
                os.kill(int(run.owner.split()[1]), 0)
                return True
        return self.alive(run)

    def shrink(self) -> None:
        with self._errors():
            self._database.purge()


def _format(path: Path, db: sqlite3.Connection) -> int:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and tables:
        raise StoreError(f"{path} is not an agentrt database. Choose another `runs_dir=`.")
    if version > FORMAT:
        raise StoreError(
            f"{path} was written by a newer agentrt (format {version}; this one reads up to "
            f"{FORMAT}). Upgrade agentrt to open it."
        )
    return int(version)


def _place(run: RunRecord) -> int:
    return run.key << 10 | run.fence % 1024
