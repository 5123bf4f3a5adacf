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
from agentrt.store.schema import ASKING
from agentrt.store.statements import select

Age = str | float | timedelta | datetime
PAGE, LONGEST_PAGE = 200, 5000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# Which rows may have each status. Only the owner's lock can tell some of them apart.
STATUSES = {
    "ready": "status = 'running' OR (status = 'waiting' AND wake_at > 0 "
    "AND (wake_at <= {now} OR wake_at <= updated))",
    "running": "status = 'running'",
    "waiting": "status = 'waiting'",
    "interrupted": "status IN ('running', 'interrupted')",
    "failed": "status = 'failed'",
    "cancelled": "status = 'cancelled' OR cancelling > 0",
    "done": "status = 'done'",
}
# The second are those whose owner may have died with a side effect in flight.
_MAY_NEED_PERSON = (
    f"SELECT run FROM call WHERE {ASKING} UNION "
    "SELECT key FROM run WHERE status = 'running' AND wake_at > 0 AND caller = 0"
)


class Filters(TypedDict, total=False):
    status: str | Sequence[str] | None
    tags: Mapping[str, str] | None
    agent: str | None
    thread: str | None
    search: str | None  # in the goal or the id, in any letter case
    since: Age | None
    needs_person: bool
    before: int | None  # the key of a run, to go on from


def matching(store: Store, **filters: Unpack[Filters]) -> Iterator[Snapshot]:
    """The newest first."""
    for name in filters.keys() - Filters.__annotations__.keys():
        raise UsageError(f"Runs cannot be listed by {name}.")
    status, typed = filters.get("status") or (), valid(filters.get("search") or "")
    search = typed.casefold()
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
    if before := filters.get("before"):
        conditions.append(("key < ?", [before]))
    if needs_person := filters.get("needs_person"):
        conditions.append((f"key IN ({_MAY_NEED_PERSON})", []))
    if search:
        pattern = re.sub("%+", "%", f"%{''.join(map(_in_pattern, typed))}%")
        conditions.append((f"(goal {store.LIKE} ? OR id {store.LIKE} ?)", [pattern, pattern]))
    for record in records(store, conditions, search):
        run = Snapshot(store, record)
        if (
            run.status in (statuses or STATUSES)
            and search in f"{run.id} {run.goal}".casefold()  # and not in a hidden credential
            and (not needs_person or any(one.needs_person for one in run.waiting))
        ):
            yield run


def _in_pattern(letter: str) -> str:
    """Databases fold the case of ASCII alone, so any other letter with a case matches anything."""
    is_sure = letter.isascii() or letter.upper() == letter.casefold()
    return letter if is_sure and letter.isprintable() and letter not in "%_\\" else "%"


def count_ready(store: Store, agents: Sequence[str]) -> int:
    """Of these agents' runs, those that wait only for a worker."""
    places = ", ".join("?" * len(agents))
    sql = (
        f"SELECT count(*) FROM run WHERE status = 'waiting' AND agent IN ({places}) "
        "AND wake_at > 0 AND wake_at <= ? AND caller = 0"
    )
    return int(store.query(sql, [*agents, time.time()])[0][0])


def count_active(store: Store, tag: str, value: str) -> int:
    """Of the runs with a tag, those that are running, ready, or yet to begin."""
    sql = (
        "SELECT count(*) FROM run WHERE key IN (SELECT run FROM tag WHERE name = ? AND value = ?) "
        "AND caller = 0 AND (status = 'running' OR (status = 'waiting' AND "
        "((wake_at > 0 AND wake_at <= ?) OR (step = 0 AND turn > 0))))"
    )
    return int(store.query(sql, [tag, value, time.time()])[0][0])


def records(
    store: Store, conditions: list[tuple[str, list[Any]]], search: str = ""
) -> Iterator[RunRecord]:
    """Whole rows are read only for the runs that have the words of the `search`."""
    where = " AND ".join([*(sql for sql, _ in conditions), "caller = 0", "key < ?"])
    parameters, before = [value for _, values in conditions for value in values], 2**62
    size = PAGE
    while before:
        sql = f"SELECT key, id || ' ' || goal FROM run WHERE {where} ORDER BY key DESC LIMIT {size}"
        page = store.query(sql, [*parameters, before])
        before = page[-1][0] if len(page) == size else 0
        if keys := [str(key) for key, words in page if search in words.casefold()]:
            yield from select(
                store.query, RunRecord, f"key IN ({','.join(keys)}) ORDER BY key DESC", []
            )
        size = PAGE if len(keys) > PAGE / 4 else min(4 * size, LONGEST_PAGE)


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
