"""The store for several machines: the same tables, in a PostgreSQL schema named agentrt."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import DeadlockDetected
from tenacity import Retrying

from agentrt.core.errors import StoreError, UsageError
from agentrt.core.secrets import MASK, learn
from agentrt.core.text import one_line
from agentrt.forks import reset_after_fork
from agentrt.retries import ATTEMPTS, policy
from agentrt.store import schema
from agentrt.store.base import Store, T
from agentrt.store.records import FORMAT, RunRecord
from agentrt.store.statements import Commit, Connection
from agentrt.threads import Daemons

_TYPES = {str: 'TEXT COLLATE "C"', int: "BIGINT", float: "DOUBLE PRECISION"}
_SESSION = (
    "SET search_path = agentrt; SET synchronous_commit = on; SET lock_timeout = '30s';"
    # A frozen process must not hold a run's row against its successor,
    "SET idle_in_transaction_session_timeout = '10s';"
    # and the locks of a host that has vanished must go.
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3"
)
_CLIENT = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_HELD = (
    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid::bigint "
    "= ? AND objid::bigint = ? "
    "AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE "
    "datname = current_database()) UNION ALL "
    # A restart has dropped every lock, and live owners need a moment to take theirs again.
    "SELECT 1 FROM (SELECT extract(epoch FROM pg_postmaster_start_time()) AS began) AS server "
    "WHERE ? < began AND extract(epoch FROM now()) < began + ?"
)
RESTART_SECONDS = 10
RELOCK_SECONDS = 1  # between checks that this process's locks still have their session
COMMIT_ATTEMPTS = 9  # about a minute, which outlasts a restart
_retries = Daemons()


class _Link:
    """A connection that takes `?` parameters, and is made again when it breaks."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self._connection: psycopg.Connection[Any] | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        if self._connection and not self._connection.closed:
            # The session is the parent's. A child must neither end it nor keep its locks alive.
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._connection.fileno(), inheritable=False)
            self._connection.close()
        self.guard = threading.RLock()
        self.held: set[tuple[int, int]] = set()  # advisory locks, to take again on reconnecting

    @property
    def connection(self) -> psycopg.Connection[Any]:
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(autocommit=True, **self._parameters)
            self._connection.execute(_SESSION)
            for place in self.held:
                self._connection.execute("SELECT pg_try_advisory_lock(%s::int, %s::int)", place)
        return self._connection

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        assert self._connection  # never a new one: that would be outside the open transaction
        return self._connection.execute(sql.replace("?", "%s"), parameters)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.guard:
            with suppress(psycopg.OperationalError):  # a dead connection shows only when it is used
                return self.connection.execute(sql.replace("?", "%s"), parameters).fetchall()
            return self.connection.execute(sql.replace("?", "%s"), parameters).fetchall()

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class PostgresStore(Store):
    FOR_UPDATE = " FOR UPDATE"
    LIKE = "ILIKE"
    shared = True
    proves_death = False  # a lock also goes with a connection, or a restart of the server

    def __init__(self, url: str, folder: Path) -> None:
        super().__init__(folder)
        try:
            parameters: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            raise UsageError("AGENTRT_DATABASE_URL is not a valid PostgreSQL address.") from None
        if (
            "@" in parameters.get("host", "") + parameters.get("dbname", "")
            or not parameters.get("port", "0").replace(",", "0").isdigit()
        ):
            raise UsageError(
                "AGENTRT_DATABASE_URL is ambiguous. Percent-encode any @ or / in the password."
            )
        self._password = parameters.get("password")
        learn("AGENTRT_DATABASE_URL", self._password or "")
        self._name = (
            f"PostgreSQL database {parameters.get('dbname', '')} on "
            f"{parameters.get('host', 'this machine')}"
        )
        self._relock_at = 0.0
        self._reader, self._db, self._locks = links = [
            _Link(_CLIENT | parameters | {"client_encoding": "UTF8"}) for _ in range(3)
        ]
        for link in links:
            weakref.finalize(self, link.close).atexit = False
        ((encoding,),) = self.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"The {self} is in {encoding}, which cannot hold all text. Create one in UTF8."
            )
        if self._format() < FORMAT:
            self.transact(self._migrate)

    def __str__(self) -> str:
        return self._name

    def write(self, job: Commit | Callable[[Connection], T], *, here: bool = False) -> Future[T]:
        """An owner's commit is safe to repeat, so it waits for a server that is restarting."""
        write = super().write
        if not isinstance(job, Commit):
            return write(job)
        retrying = Retrying(**policy(lambda error: isinstance(error, StoreError), COMMIT_ATTEMPTS))
        return _retries.submit(retrying, lambda: write(job).result())

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._errors():
            rows = self._reader.query(sql, parameters)
            if self._locks.held and time.monotonic() >= self._relock_at:  # an owner polls often
                self._relock_at = time.monotonic() + RELOCK_SECONDS
                self._locks.query("SELECT 1")
            return rows

    def transact(self, work: Callable[[Connection], T]) -> T:
        """A group of writes locks its rows in no fixed order, so it may lose a deadlock."""
        with self._errors():
            retrying = Retrying(**policy(self.passes, ATTEMPTS))
            return retrying(lambda: self._transact(work))

    def passes(self, error: BaseException) -> bool:
        return isinstance(error, DeadlockDetected)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with self._db.guard:
            try:
                self._db.connection.execute("BEGIN")
            except psycopg.Error:  # the server has restarted, and has forgotten our locks too
                self._db.close()
                self._locks.query("SELECT 1")
                self._db.connection.execute("BEGIN")
            try:
                result = work(self._db)
                self._db.execute("COMMIT")
                return result
            except BaseException:
                self._db.close()
                with suppress(psycopg.Error):
                    self._locks.query("SELECT 1")
                raise

    def lock(self, run: RunRecord) -> None:
        with self._locks.guard, self._errors():
            if _place(run) not in self._locks.held:  # or it would have to be let go twice
                self._locks.query("SELECT pg_try_advisory_lock(?::int, ?::int)", _place(run))
            self._locks.held.add(_place(run))

    def unlock(self, run: RunRecord) -> None:
        with self._locks.guard, suppress(psycopg.Error):  # without a connection there is no lock
            self._locks.held.discard(_place(run))
            self._locks.query("SELECT pg_advisory_unlock(?::int, ?::int)", _place(run))

    def locked(self, run: RunRecord) -> bool:
        patience = RESTART_SECONDS if run.status == "running" else 0
        return _place(run) in self._locks.held or bool(
            self.query(_HELD, [*_place(run), run.updated, patience])
        )

    def shrink(self) -> None:
        with self._db.guard, self._errors():
            self._db.connection.execute(f"VACUUM {', '.join(schema.TABLES)}, message, tag")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            reason = one_line(
                str(error).replace(self._password, MASK) if self._password else str(error), 300
            )
            raise StoreError(f"The {self} could not be used: {reason.rstrip('.')}.") from None

    def _format(self) -> int:
        exists = self.query(
            "SELECT 1 FROM pg_tables WHERE schemaname = 'agentrt' AND tablename = 'format'"
        )
        version = int(self.query("SELECT version FROM format")[0][0]) if exists else 0
        if version > FORMAT:
            raise StoreError(
                f"The {self} was written by a newer agentrt (format {version}). "
                "Upgrade agentrt to open it."
            )
        return version

    def _migrate(self, db: Connection) -> None:
        db.execute("SELECT pg_advisory_xact_lock(1095193172)")
        changes = _format_1(), schema.FORMAT_2, schema.FORMAT_3, schema.FORMAT_4
        for statements in changes[self._format() :]:
            for statement in statements:
                self._db.connection.execute(statement)
        db.execute("UPDATE format SET version = ?", [FORMAT])


def _format_1() -> Iterator[str]:
    yield "CREATE SCHEMA IF NOT EXISTS agentrt"
    for table, columns in schema.TABLES.items():
        types = {
            name: "BIGSERIAL PRIMARY KEY" if name == "key" else _TYPES[kind]
            for name, kind in columns.items()
        }
        yield (
            f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in types.items())})"
        )
    for table, indexed, unique in schema.INDEXES:
        yield f"CREATE {'UNIQUE ' if unique else ''}INDEX ON {table} ({', '.join(indexed)})"
    yield from (f"CREATE VIEW {name} AS {sql}" for name, sql in schema.VIEWS.items())
    yield "CREATE TABLE format AS SELECT 1 AS version"


def _place(run: RunRecord) -> tuple[int, int]:
    return run.key % 2**31, run.fence
