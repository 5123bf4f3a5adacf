"""The store: every read and write of a run, in SQL that both databases accept.

Invariants:
- A run has one owner. A lock, named by the run and its fence, says whether the owner is alive.
- Each claim raises the fence, and each of an owner's writes checks it in the same transaction.
- Rows of `value` never change. They go only when no run of their family reaches them.

A database supplies a way to query, a transaction and the locks. Writes return futures.
"""

import dataclasses
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, TypeVar

from agentrt.core.errors import NotOwner, UsageError
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    EventRecord,
    RunRecord,
    Spend,
    Status,
    StepRecord,
)
from agentrt.store.unpacking import Row, Unpacker
from agentrt.store.writer import Writer

T = TypeVar("T")
Query = Callable[[str, Sequence[Any]], list[Any]]


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


def _names(record: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]


def _insert(table: str, names: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"


_TABLES: dict[type, str] = {
    RunRecord: "run",
    StepRecord: "step",
    CallRecord: "call",
    AnswerRecord: "answer",
    EventRecord: "event",
}
_NAMES = {record: _names(record) for record in _TABLES}
_VALUES = {record: attrgetter(*names) for record, names in _NAMES.items()}
_INSERT = {record: _insert(table, ["run", *_NAMES[record]]) for record, table in _TABLES.items()}
_INSERT[CallRecord] += " ON CONFLICT (run, step, id, digest) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}"
    for name in _NAMES[CallRecord]
    if name not in ("step", "id", "digest")
)
_INSERT[StepRecord] += " ON CONFLICT DO NOTHING"
_INSERT_VALUE = _insert("value", ["family", *Row._fields]) + " ON CONFLICT DO NOTHING"
_PROGRESS = [*_names(Spend), "updated", "phase", "step", "seconds", "error", "result"]
_progress = attrgetter(*_PROGRESS)
_FENCED_UPDATE = (
    f"UPDATE run SET {', '.join(f'{name} = ?' for name in _PROGRESS)}, "
    "status = CASE WHEN status = 'cancelled' THEN status ELSE ? END "
    "WHERE key = ? AND fence = ? RETURNING status, signals"
)


class Store(ABC):
    RECONNECTS = False  # whether a failed write is worth trying again
    FOR_UPDATE = ""  # what a SELECT needs to keep its rows unchanged until the commit

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # for what is not in the database: reports, scratch files, caches
        self._writer = Writer()

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...
    @abstractmethod
    def transaction(self) -> AbstractContextManager[Connection]: ...
    @abstractmethod
    def lock(self, run: RunRecord) -> None: ...
    @abstractmethod
    def unlock(self, run: RunRecord) -> None: ...
    @abstractmethod
    def locked(self, run: RunRecord) -> bool: ...
    @abstractmethod
    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    def write(self, job: Callable[[Connection], T]) -> Future[T]:
        return self._writer.submit(self.transaction, job)

    # Reading

    def get(self, run_id: str) -> RunRecord | None:
        return next(iter(_select(self.query, RunRecord, "id = ?", [run_id])), None)

    def find(self, name: str) -> RunRecord:
        """The run with this id or unique prefix, or the newest for "last"."""
        if name == "last":
            found = self.runs(1)
        else:
            where = "id >= ? AND id < ? ORDER BY id LIMIT 3"
            found = (
                _select(self.query, RunRecord, where, [name, name + "~"]) if name.isascii() else []
            )
        if not found or not name:
            raise UsageError(f"There is no run '{name}' in {self}. See: agentrt list")
        if len(found) > 1 and found[0].id != name:
            raise UsageError(
                f"'{name}' could be {' or '.join(run.id for run in found)}. Give more of it."
            )
        return found[0]

    def runs(self, limit: int) -> list[RunRecord]:
        return _select(self.query, RunRecord, "key > 0 ORDER BY key DESC LIMIT ?", [limit])

    def steps(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[StepRecord]:
        where = "run = ? AND step BETWEEN ? AND ? ORDER BY step"
        return _select(self.query, StepRecord, where, [run.key, first, last])

    def calls(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[CallRecord]:
        found = _select(
            self.query, CallRecord, "run = ? AND step BETWEEN ? AND ?", [run.key, first, last]
        )
        return sorted(
            found, key=lambda call: ([int(part) for part in call.id.split(".")], call.started)
        )

    def answers(self, run: RunRecord) -> list[AnswerRecord]:
        return _select(self.query, AnswerRecord, "run = ? ORDER BY at", [run.key])

    def events(self, run: RunRecord) -> list[EventRecord]:
        return _select(self.query, EventRecord, "run = ? ORDER BY at", [run.key])

    def unpacker(self, run: RunRecord) -> Unpacker:
        return Unpacker(partial(_chains, self.query, run.family))

    def alive(self, run: RunRecord) -> bool:
        return bool(run.owner) and self.locked(run)

    # Writing

    def create(
        self, run: RunRecord, batch: Batch, *, own: bool = False, fork: bool = False
    ) -> Future[RunRecord | None]:
        """Add a run with its history so far. Gives None if the id is taken."""

        def job(db: Connection) -> RunRecord | None:
            if fork:  # the values it shares must not be deleted meanwhile
                self._hold_family(db, run.family)
                if not _select(
                    _through(db), RunRecord, "id = ? AND family = ?", [run.parent, run.family]
                ):
                    raise UsageError(f"Run {run.parent} has been deleted.")
            if own:
                run.owner, run.fence = _this_process(), 1
            names = [name for name in _NAMES[RunRecord] if name != "key"]
            sql = _insert("run", names) + " ON CONFLICT DO NOTHING RETURNING key"
            inserted = db.execute(sql, attrgetter(*names)(run)).fetchall()
            if not inserted:
                return None
            run.key = inserted[0][0]
            _append(db, _statements(run, batch))
            if own:
                self.lock(run)
            return run

        return self._unlock_on_failure(self.write(job), [run])

    def claim(self, run_id: str, *, steal: bool = False) -> Future[tuple[RunRecord, RunRecord]]:
        """Become the owner. Gives the run as it was, and as it now is.

        `steal` is for a caller who knows that the owner has stopped responding.
        """
        claimed: list[RunRecord] = []

        def job(db: Connection) -> tuple[RunRecord, RunRecord]:
            before = self._current(db, run_id)
            if not steal:
                self.refuse_if_alive(before)
            run = dataclasses.replace(before, owner=_this_process(), fence=before.fence + 1)
            if run.status not in ("done", "cancelled"):
                run.status, run.error = "running", None
            db.execute(
                "UPDATE run SET owner = ?, fence = ?, status = ?, error = ? WHERE key = ?",
                [run.owner, run.fence, run.status, run.error, run.key],
            )
            claimed.append(run)
            self.lock(run)
            return before, run

        return self._unlock_on_failure(self.write(job), claimed)

    def refuse_if_alive(self, run: RunRecord) -> None:
        if self.alive(run):
            raise NotOwner(
                f"Run {run.id} is held by {run.owner}. Watch it with: agentrt inspect {run.id} --follow"
            )

    def commit_job(
        self, run: RunRecord, batch: Batch, *, settings: bool = False
    ) -> Callable[[Connection], tuple[Status, int]]:
        """An owner's write, which is safe to repeat if its acknowledgement is lost.

        It gives the run's status and signals, which other processes may have changed.
        """
        run.updated = time.time()
        # Copied now, because the owner goes on changing its records while this waits its turn.
        progress = (*_progress(run), run.status, run.key, run.fence)
        statements = _statements(run, batch)
        if settings:
            sql = "UPDATE run SET settings = ?, edges = ? WHERE key = ?"
            statements.append((sql, [(run.settings, run.edges, run.key)]))

        def job(db: Connection) -> tuple[Status, int]:
            found = db.execute(_FENCED_UPDATE, progress).fetchall()
            if not found:
                raise NotOwner(f"Another process has taken over run {run.id}.")
            _append(db, statements)
            return found[0][0], found[0][1]

        return job

    def answer(self, run: RunRecord, answer: AnswerRecord) -> Future[None]:
        def job(db: Connection) -> None:
            self._current(db, run.id)
            sql = _INSERT[AnswerRecord] + " ON CONFLICT DO NOTHING RETURNING run"
            if not db.execute(sql, (run.key, *_VALUES[AnswerRecord](answer))).fetchall():
                raise UsageError(f"Call {answer.call} of run {run.id} has already been answered.")
            db.execute("UPDATE run SET signals = signals + 1 WHERE key = ?", [run.key])

        return self.write(job)

    def queue(self, run: RunRecord, settings: str) -> Future[None]:
        """Mark a run as one for a worker to take up, with these settings."""

        def job(db: Connection) -> None:
            current = self._current(db, run.id)
            if settings != current.settings:
                self.refuse_if_alive(current)
            db.execute(
                "UPDATE run SET settings = ?, signals = signals + 1, error = NULL, status = CASE WHEN "
                "status IN ('waiting', 'failed') THEN 'interrupted' ELSE status END WHERE key = ?",
                [settings, run.key],
            )

        return self.write(job)

    def cancel(self, run: RunRecord) -> Future[None]:
        def job(db: Connection) -> None:
            if self._current(db, run.id).status == "done":
                raise UsageError(f"Run {run.id} has already finished.")
            db.execute("UPDATE run SET status = 'cancelled' WHERE key = ?", [run.key])

        return self.write(job)

    def delete(self, run: RunRecord) -> Future[None]:
        def job(db: Connection) -> None:
            self._hold_family(db, run.family)
            if self.alive(current := self._current(db, run.id)):
                raise NotOwner(
                    f"Run {run.id} is held by {current.owner}. First: agentrt cancel {run.id}"
                )
            query = _through(db)
            reached = Unpacker(partial(_chains, query, run.family))
            for kin in _select(query, RunRecord, "family = ? AND key != ?", [run.family, run.key]):
                reached.load(_packed_texts(query, kin))
            for table in ("step", "call", "answer", "event"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", [run.key])
            db.execute("DELETE FROM run WHERE key = ?", [run.key])
            stored = query("SELECT hash FROM value WHERE family = ?", [run.family])
            unused = [(run.family, name) for (name,) in stored if name not in reached.rows]
            db.executemany("DELETE FROM value WHERE family = ? AND hash = ?", unused)

        return self.write(job)

    def _current(self, db: Connection, run_id: str) -> RunRecord:
        found = _select(_through(db), RunRecord, "id = ?" + self.FOR_UPDATE, [run_id])
        if not found:
            raise UsageError(f"Run {run_id} has been deleted.")
        return found[0]

    def _hold_family(self, db: Connection, family: str) -> None:
        db.execute(
            "SELECT key FROM run WHERE family = ? ORDER BY key" + self.FOR_UPDATE, [family]
        ).fetchall()

    def _unlock_on_failure(self, future: Future[T], runs: list[RunRecord]) -> Future[T]:
        def undo(_: Future[T]) -> None:
            if future.exception():
                for run in runs:
                    self.unlock(run)

        future.add_done_callback(undo)
        return future


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _through(db: Connection) -> Query:
    return lambda sql, parameters: db.execute(sql, parameters).fetchall()


def _select(query: Query, record: type[T], where: str, parameters: Sequence[Any]) -> list[T]:
    names = _NAMES[record]
    rows = query(f"SELECT {', '.join(names)} FROM {_TABLES[record]} WHERE {where}", parameters)
    return [record(**dict(zip(names, row, strict=True))) for row in rows]


def _statements(run: RunRecord, batch: Batch) -> list[tuple[str, list[tuple[Any, ...]]]]:
    statements: list[tuple[str, list[tuple[Any, ...]]]] = []
    if batch.values:
        statements.append((_INSERT_VALUE, [(run.family, *row) for row in batch.values]))
    for records in (batch.steps, batch.calls, batch.answers, batch.events):
        if records:
            kind = type(records[0])
            statements.append((_INSERT[kind], [(run.key, *_VALUES[kind](r)) for r in records]))
    return statements


def _append(db: Connection, statements: list[tuple[str, list[tuple[Any, ...]]]]) -> None:
    for sql, rows in statements:
        db.executemany(sql, rows)


def _packed_texts(query: Query, run: RunRecord) -> list[str | None]:
    rows = query("SELECT state FROM step WHERE run = ?", [run.key])
    rows += query("SELECT request, result FROM call WHERE run = ?", [run.key])
    return [run.result, *(text for row in rows for text in row)]


def _chains(query: Query, family: str, hashes: Collection[str]) -> Iterator[Row]:
    names = list(hashes)
    for start in range(0, len(names), 10_000):
        some = names[start : start + 10_000]
        sql = (
            "WITH RECURSIVE chain (hash, previous) AS ("
            f"SELECT hash, previous FROM value WHERE family = ? AND hash IN ({','.join('?' * len(some))}) "
            "UNION SELECT value.hash, value.previous FROM chain CROSS JOIN value "
            "WHERE chain.previous != '' AND value.family = ? AND value.hash = chain.previous) "
            "SELECT value.hash, value.previous, json FROM chain CROSS JOIN value "
            "WHERE value.family = ? AND value.hash = chain.hash"
        )
        yield from map(Row._make, query(sql, [family, *some, family, family]))
