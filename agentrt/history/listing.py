"""Finds runs by what people know of them. Child runs are left to their parents."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

from agentrt.core.errors import UsageError
from agentrt.core.stored import checked_tags
from agentrt.core.text import valid
from agentrt.history.snapshot import Snapshot
from agentrt.store import threads
from agentrt.store.base import Store
from agentrt.store.records import RunRecord
from agentrt.store.statements import select

Age = str | float | timedelta | datetime
PAGE = 200
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# Which rows may have each status. Only the owner's lock can tell some of them apart.
STATUSES = {
    "ready": "status = 'running' OR (status = 'waiting' AND wake_at > 0 AND wake_at <= {now})",
    "running": "status = 'running'",
    "waiting": "status = 'waiting'",
    "interrupted": "status IN ('running', 'interrupted')",
    "failed": "status = 'failed'",
    "cancelled": "status = 'cancelled' OR cancelling > 0",
    "done": "status = 'done'",
}


class Filters(TypedDict, total=False):
    status: str | Sequence[str] | None
    tags: Mapping[str, str] | None
    agent: str | None
    thread: str | None
    search: str | None  # in the goal or the id, in any letter case
    since: Age | None


def matching(store: Store, **filters: Unpack[Filters]) -> Iterator[Snapshot]:
    """The newest first."""
    for name in filters.keys() - Filters.__annotations__.keys():
        raise UsageError(f"Runs cannot be listed by {name}.")
    status, search = filters.get("status") or (), valid(filters.get("search") or "").casefold()
    statuses = [status] if isinstance(status, str) else status
    for unknown in set(statuses) - STATUSES.keys():
        raise UsageError(f"There is no status '{unknown}'. There are: {', '.join(STATUSES)}.")
    either = " OR ".join(STATUSES[one].format(now=time.time()) for one in statuses)
    conditions: list[tuple[str, list[Any]]] = [(f"({either})", [])] if either else []
    for tag in checked_tags(filters.get("tags")).items():
        conditions.append(("key IN (SELECT run FROM tag WHERE name = ? AND value = ?)", [*tag]))
    if agent := filters.get("agent"):
        conditions.append(("agent = ?", [valid(agent)]))
    if thread := threads.find(store, filters.get("thread") or None)[0]:
        of_thread = (
            "SELECT key FROM run WHERE thread != '' AND thread = ? UNION SELECT key FROM run"
        )
        conditions.append((f"key IN ({of_thread} WHERE thread = '' AND id = ?)", [thread, thread]))
    if (since := filters.get("since")) is not None:
        conditions.append(("created >= ?", [time_of(since)]))
    if search:
        # Databases fold the case of ASCII alone, so here anything else matches anything.
        pattern = f"%{re.sub(r'[^ -$&-Z^-~]+', '%', search)}%"
        conditions.append(("(lower(goal) LIKE ? OR lower(id) LIKE ?)", [pattern, pattern]))
    for record in records(store, conditions):
        if search in f"{record.id} {record.goal}".casefold():
            run = Snapshot(store, record)
            if run.status in (statuses or STATUSES) and search in f"{run.id} {run.goal}".casefold():
                yield run


def records(store: Store, conditions: list[tuple[str, list[Any]]]) -> Iterator[RunRecord]:
    where = " AND ".join([*(sql for sql, _ in conditions), "caller = 0", "key < ?"])
    parameters, before = [value for _, values in conditions for value in values], 2**62
    while before:
        sql = f"{where} ORDER BY key DESC LIMIT {PAGE}"
        yield from (page := select(store.query, RunRecord, sql, [*parameters, before]))
        before = page[-1].key if len(page) == PAGE else 0


def time_of(age: Age) -> float:
    """The moment that lies so far back. A number is seconds."""
    if isinstance(age, datetime):
        return age.timestamp()
    if isinstance(age, timedelta):
        age = age.total_seconds()
    if isinstance(age, str) and (found := re.fullmatch(r"(\d+\.?\d*) ?([smhdw])", age.strip())):
        age = float(found[1]) * _UNITS[found[2]]
    if not (isinstance(age, int | float) and age >= 0):
        raise UsageError(f"{age!r} is not an age. Write a number and s, m, h, d or w, as in 30d.")
    return time.time() - age
