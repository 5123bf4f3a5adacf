"""A thread is a chain of runs, each of which begins once those before it have finished.

They are of one family, so what they have in common is stored once.
"""

from collections.abc import Iterator

from agentrt.core.errors import UsageError
from agentrt.store.records import RunRecord
from agentrt.store.statements import Connection, Query, select, through

PAGE = 10


def latest(query: Query, name: str) -> RunRecord | None:
    """Of the thread with this name, or else of the one that has the run with this id."""
    if run := next(_backwards(query, name, 2**62), None):
        return run
    named = select(query, RunRecord, "id = ?", [name])
    if named and named[0].caller:
        raise UsageError(f"Run {name} is a child run, which has no thread.")
    return next(_backwards(query, named[0].thread, 2**62), named[0]) if named else None


def earlier(query: Query, run: RunRecord) -> Iterator[RunRecord]:
    """The runs before it, the latest first."""
    if run.thread:
        yield from _backwards(query, run.thread, run.turn)
        where = "id = ? AND thread = '' AND family = ?"
        yield from select(query, RunRecord, where, [run.thread, run.family])


def recent(query: Query, run: RunRecord) -> list[RunRecord]:
    """Those since the last that had begun, with that one, in order. All before it have finished."""
    found = []
    for one in earlier(query, run):
        found.append(one)
        if one.step:
            break
    return found[::-1]


def next_unfinished(query: Query, run: RunRecord) -> RunRecord | None:
    where = (
        "thread != '' AND thread = ? AND turn > ? AND family = ? "
        "AND status NOT IN ('done', 'cancelled') ORDER BY turn LIMIT 1"
    )
    found = select(query, RunRecord, where, [run.thread or run.id, run.turn, run.family])
    return found[0] if found else None


def join(run: RunRecord, db: Connection) -> None:
    """As a run is created, so that those before it will wake it when they end."""
    for one in recent(through(db), run):
        if not one.finished or one.cancelling:
            db.execute("UPDATE run SET signals = signals + 1 WHERE key = ?", [one.key])


def _backwards(query: Query, thread: str, before: int) -> Iterator[RunRecord]:
    where = f"thread != '' AND thread = ? AND turn < ? ORDER BY turn DESC LIMIT {PAGE}"
    while page := select(query, RunRecord, where, [thread, before]):
        yield from page
        before = page[-1].turn
