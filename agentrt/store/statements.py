"""Records to SQL and back, in a form that SQLite and PostgreSQL both accept."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

from agentrt.core.errors import NotOwner
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    EventRecord,
    MessageRecord,
    RunRecord,
    Spend,
    Status,
    StepRecord,
)
from agentrt.store.unpacking import Row

T = TypeVar("T")
MOST_ROWS = 128  # in one statement
Statement = Callable[[int, int], str]
Rows = dict[Statement, list[tuple[Any, ...]]]
Query = Callable[[str, Sequence[Any]], list[Any]]


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...


def _names(record: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]


def _many(before: str, after: str = "") -> Statement:
    """A statement for any number of rows. One call for many is much cheaper than one for each: a
    round trip in PostgreSQL, and in SQLite a turn at the interpreter's lock."""

    @lru_cache(maxsize=MOST_ROWS)
    def sql(rows: int, width: int) -> str:
        row = f"({','.join('?' * width)})"
        return f"{before} {','.join([row] * rows)} {after}"

    return sql


def insert(table: str, names: Sequence[str], after: str = "") -> Statement:
    return _many(f"INSERT INTO {table} ({', '.join(names)}) VALUES", after)


_TABLES: dict[type, str] = {
    RunRecord: "run",
    StepRecord: "step",
    CallRecord: "call",
    AnswerRecord: "answer",
    EventRecord: "event",
    MessageRecord: "message",
}
NAMES = {record: _names(record) for record in _TABLES}
VALUES = {record: attrgetter(*names) for record, names in NAMES.items()}
_UPSERT = "(run, step, id, digest) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}"
    for name in NAMES[CallRecord]
    if name not in ("step", "id", "digest")
)
_ON_CONFLICT = {
    StepRecord: "DO NOTHING",
    CallRecord: _UPSERT,
    AnswerRecord: "DO NOTHING",
    EventRecord: "DO NOTHING",
    MessageRecord: "(run, number) DO UPDATE SET call = excluded.call",
}
INSERT = {
    kind: insert(_TABLES[kind], ["run", *NAMES[kind]], f"ON CONFLICT {action}")
    for kind, action in _ON_CONFLICT.items()
}
_INSERT_VALUE = insert("value", ["family", *Row._fields], "ON CONFLICT DO NOTHING")
INSERT_TAGS = insert("tag", ["name", "value", "run"])
DELETE_VALUES = _many(
    "DELETE FROM value WHERE (family, hash) IN (SELECT * FROM (VALUES", ") AS unused)"
)
_DELETE_ANSWERS = _many(
    "DELETE FROM answer WHERE (run, call, digest, attempts, at) IN (SELECT * FROM (VALUES",
    ") AS void)",
)
_PROGRESS = [*_names(Spend), "updated", "phase", "step", "seconds", "error", "result", "crashes"]
_FIELDS = [*_PROGRESS, "key", "fence", "signals", "status", "wake_at"]
_NEW = {name: f"column{n}" for n, name in enumerate(_FIELDS, 1)}
_progress = attrgetter(*_FIELDS)
_FENCED_UPDATE = _many(
    (
        f"UPDATE run SET {', '.join(f'{name} = {{{name}}}' for name in _PROGRESS)}, "
        # If something came that the owner has not seen, the run that it leaves is ready at once.
        "status = CASE WHEN status = 'cancelled' THEN status "
        "WHEN {status} = 'done' AND signals != {signals} THEN 'waiting' ELSE {status} END, "
        "wake_at = CASE WHEN status = 'cancelled' THEN 0 WHEN {status} IN ('waiting', 'done') "
        "AND signals != {signals} THEN {updated} ELSE {wake_at} END FROM (VALUES"
    ).format_map(_NEW),
    ") AS new WHERE key = {key} AND fence = {fence}".format_map(_NEW),
)
# A cheaper statement for the usual commit: it is alone, its run goes on, and nobody else has
# changed that run. It touches no index.
_QUIET_UPDATE = (
    f"UPDATE run SET {' = ?, '.join(_PROGRESS)} = ? WHERE key = ? AND fence = ? AND signals = ?"
)
_RESULTS = "SELECT key, status, signals, cancelling, wake_at FROM run WHERE key IN ({})"
_BY_HASH = "SELECT hash, previous, json FROM value WHERE family = ? AND hash IN ({})"
_EARLIER = (
    f"WITH RECURSIVE chain AS ({_BY_HASH} UNION SELECT value.hash, value.previous, value.json "
    "FROM chain CROSS JOIN value WHERE value.family = ? AND value.hash = chain.previous) "
    "SELECT * FROM chain"
)


class CommitResult(NamedTuple):
    """The parts of a run's row that other processes may have changed."""

    status: Status
    signals: int
    cancelling: float
    wake_at: float


class Commit:
    """An owner's write. It is safe to repeat if its acknowledgement is lost."""

    def __init__(self, run: RunRecord, batch: Batch) -> None:
        # Copied now, because the owner goes on changing its records while this waits its turn.
        self.id, self.key, self.thread, self.turn = run.id, run.key, run.thread or run.id, run.turn
        self.expected = CommitResult(run.status, run.signals, run.cancelling, run.wake_at)
        self.progress, self.rows = _progress(run), inserts(run, batch)


def apply(db: Connection, commits: Sequence[Commit]) -> list[CommitResult | NotOwner]:
    results = _update_runs(db, commits)
    rows: Rows = defaultdict(list)
    for commit, found in zip(commits, results, strict=True):
        if not isinstance(found, NotOwner):
            for statement, some in commit.rows.items():
                rows[statement] += some
            # A run that is created behind another in a thread signals it, so most need not look.
            if found.signals and commit.expected.status not in ("running", "waiting"):
                wake_next(db, commit.thread, commit.turn)
    execute(db, rows)
    return results


def _update_runs(db: Connection, commits: Sequence[Commit]) -> list[CommitResult | NotOwner]:
    if not commits:
        return []
    first, alone = commits[0], len(commits) == 1
    quiet = alone and first.expected.status == "running"
    if quiet and db.execute(_QUIET_UPDATE, first.progress[:-2]).rowcount:
        return [first.expected]
    values = list(chain.from_iterable(commit.progress for commit in commits))
    if db.execute(_FENCED_UPDATE(len(commits), len(_NEW)), values).rowcount < len(commits):
        if alone:
            return [NotOwner(f"Another process has taken over run {first.id}.")]
        return [_update_runs(db, [commit])[0] for commit in commits]  # to learn which are stale
    keys = [commit.key for commit in commits]
    found = db.execute(_RESULTS.format(",".join("?" * len(keys))), keys).fetchall()
    results = {key: CommitResult(*rest) for key, *rest in found}
    return [results[key] for key in keys]


def wake_next(db: Connection, thread: str, turn: int) -> None:
    """Once a run has stopped for good, the next one of its thread can begin."""
    db.execute(
        "UPDATE run SET signals = signals + 1, wake_at = CASE WHEN status = 'waiting' THEN ? ELSE "
        "wake_at END, updated = ? WHERE key = (SELECT key FROM run WHERE thread != '' "
        "AND thread = ? AND turn > ? AND status IN ('running', 'waiting') "
        "ORDER BY turn LIMIT 1)",
        [now := time.time(), now, thread, turn],
    )


def through(db: Connection) -> Query:
    return lambda sql, parameters: db.execute(sql, parameters).fetchall()


def select(query: Query, record: type[T], where: str, parameters: Sequence[Any]) -> list[T]:
    names = NAMES[record]
    rows = query(f"SELECT {', '.join(names)} FROM {_TABLES[record]} WHERE {where}", parameters)
    return [record(**dict(zip(names, row, strict=True))) for row in rows]


def inserts(run: RunRecord, batch: Batch) -> Rows:
    rows: Rows = {_INSERT_VALUE: [(run.family, *row) for row in batch.values]}
    for records in (batch.steps, batch.calls, batch.answers, batch.events, batch.messages):
        if records:
            kind = type(records[0])
            rows[INSERT[kind]] = [(run.key, *row) for row in map(VALUES[kind], records)]
    if batch.voided:
        rows[_DELETE_ANSWERS] = [
            (run.key, a.call, a.digest, a.attempts, a.at) for a in batch.voided
        ]
    return rows


def execute(db: Connection, rows: Rows) -> Any:
    """Gives the cursor of the last statement."""
    cursor = None
    for statement, every in rows.items():
        for start in range(0, len(every), MOST_ROWS):
            some = every[start : start + MOST_ROWS]
            cursor = db.execute(statement(len(some), len(some[0])), [*chain(*some)])
    return cursor


def packed_texts(query: Query, run: RunRecord) -> list[str | None]:
    rows = query("SELECT state FROM step WHERE run = ?", [run.key])
    rows += query("SELECT request, result FROM call WHERE run = ?", [run.key])
    return [run.result, *(text for row in rows for text in row)]


def chains(query: Query, family: str, hashes: Collection[str]) -> list[Row]:
    """The rows with these hashes, and every earlier link of those that end a chain."""
    names = list(hashes)
    rows: list[Row] = []
    for start in range(0, len(names), 10_000):
        some = names[start : start + 10_000]
        found = query(_BY_HASH.format(",".join("?" * len(some))), [family, *some])
        if earlier := [previous for _, previous, _ in found if previous]:
            found += query(
                _EARLIER.format(",".join("?" * len(earlier))), [family, *earlier, family]
            )
        rows += map(Row._make, found)
    return rows
