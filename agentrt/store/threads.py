"""A thread is a chain of runs, each of which begins once those before it have finished.

They are of one family, so what they have in common is stored once.
"""

from collections.abc import Iterator

from agentrt.core.errors import UsageError
from agentrt.core.stored import checked_label
from agentrt.store.base import Store
from agentrt.store.records import RunRecord
from agentrt.store.statements import Connection, Query, select, through

PAGE = 10


def find(store: Store, name: str | None) -> tuple[str, RunRecord | None]:
    """A thread's name and its latest run, by that name or else by the id of any of its runs."""
    if name is None:
        return "", None
    if not checked_label("A thread's name", name):
        raise UsageError("A thread's name cannot be empty.")
    if has_name(store.query, name):
        return name, next(_backwards(store.query, name, 2**62), None)
    if not (run := store.get(name)):
        return name, None
    if run.caller:
        raise UsageError(f"Run {name} is a child run, which has no thread.")
    return run.thread or run.id, next(_backwards(store.query, run.thread or run.id, 2**62), run)


def has_name(query: Query, name: str) -> bool:
    return bool(query("SELECT 1 FROM run WHERE thread != '' AND thread = ? LIMIT 1", [name]))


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


def later(query: Query, run: RunRecord) -> list[RunRecord]:
    """The runs after it that have not finished, in order."""
    where = (
        "thread != '' AND thread = ? AND turn > ? AND family = ? "
        "AND status NOT IN ('done', 'cancelled') ORDER BY turn"
    )
    return select(query, RunRecord, where, [run.thread or run.id, run.turn, run.family])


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
