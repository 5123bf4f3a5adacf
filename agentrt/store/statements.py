"""Records to SQL and back, in a form that SQLite and PostgreSQL both accept."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    EventRecord,
    RunRecord,
    Spend,
    StepRecord,
)
from agentrt.store.unpacking import Row

T = TypeVar("T")
Query = Callable[[str, Sequence[Any]], list[Any]]


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


def _names(record: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]


def insert(table: str, names: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"


_TABLES: dict[type, str] = {
    RunRecord: "run",
    StepRecord: "step",
    CallRecord: "call",
    AnswerRecord: "answer",
    EventRecord: "event",
}
NAMES = {record: _names(record) for record in _TABLES}
VALUES = {record: attrgetter(*names) for record, names in NAMES.items()}
INSERT = {record: insert(table, ["run", *NAMES[record]]) for record, table in _TABLES.items()}
INSERT[CallRecord] += " ON CONFLICT (run, step, id, digest) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}"
    for name in NAMES[CallRecord]
    if name not in ("step", "id", "digest")
)
INSERT[StepRecord] += " ON CONFLICT DO NOTHING"
_INSERT_VALUE = insert("value", ["family", *Row._fields]) + " ON CONFLICT DO NOTHING"
_PROGRESS = [*_names(Spend), "updated", "phase", "step", "seconds", "error", "result"]
progress_of = attrgetter(*_PROGRESS)
FENCED_UPDATE = (
    f"UPDATE run SET {', '.join(f'{name} = ?' for name in _PROGRESS)}, "
    "status = CASE WHEN status = 'cancelled' THEN status ELSE ? END "
    "WHERE key = ? AND fence = ? RETURNING status, signals"
)


def through(db: Connection) -> Query:
    return lambda sql, parameters: db.execute(sql, parameters).fetchall()


def select(query: Query, record: type[T], where: str, parameters: Sequence[Any]) -> list[T]:
    names = NAMES[record]
    rows = query(f"SELECT {', '.join(names)} FROM {_TABLES[record]} WHERE {where}", parameters)
    return [record(**dict(zip(names, row, strict=True))) for row in rows]


def inserts(run: RunRecord, batch: Batch) -> list[tuple[str, list[tuple[Any, ...]]]]:
    statements: list[tuple[str, list[tuple[Any, ...]]]] = []
    if batch.values:
        statements.append((_INSERT_VALUE, [(run.family, *row) for row in batch.values]))
    for records in (batch.steps, batch.calls, batch.answers, batch.events):
        if records:
            kind = type(records[0])
            statements.append((INSERT[kind], [(run.key, *VALUES[kind](r)) for r in records]))
    return statements


def execute(db: Connection, statements: list[tuple[str, list[tuple[Any, ...]]]]) -> None:
    for sql, rows in statements:
        db.executemany(sql, rows)


def packed_texts(query: Query, run: RunRecord) -> list[str | None]:
    rows = query("SELECT state FROM step WHERE run = ?", [run.key])
    rows += query("SELECT request, result FROM call WHERE run = ?", [run.key])
    return [run.result, *(text for row in rows for text in row)]


def chains(query: Query, family: str, hashes: Collection[str]) -> Iterator[Row]:
    names = list(hashes)
    for start in range(0, len(names), 10_000):
        some = names[start : start + 10_000]
        sql = (
            "WITH RECURSIVE chain (hash, previous) AS ("
            "SELECT hash, previous FROM value WHERE family = ? AND hash IN "
            f"({','.join('?' * len(some))}) "
            "UNION SELECT value.hash, value.previous FROM chain CROSS JOIN value "
            "WHERE chain.previous != '' AND value.family = ? AND value.hash = chain.previous) "
            "SELECT value.hash, value.previous, json FROM chain CROSS JOIN value "
            "WHERE value.family = ? AND value.hash = chain.hash"
        )
        yield from map(Row._make, query(sql, [family, *some, family, family]))
