"""Deletes runs, with their children and the values that no other run reaches."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from agentrt.core.errors import NotOwner, UsageError, action
from agentrt.store import statements, threads
from agentrt.store.base import Store
from agentrt.store.records import RunRecord
from agentrt.store.statements import Connection, select, through
from agentrt.store.unpacking import Unpacker


def delete(store: Store, runs: Sequence[RunRecord]) -> Future[list[RunRecord]]:
    """All of them or none. Gives those that went, children included."""

    def job(db: Connection) -> list[RunRecord]:
        doomed = [one for run in runs for one in _tree(db, _deletable(store, db, run))]
        for run in doomed:
            for table in ("step", "call", "answer", "event", "message"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", [run.key])
            for tag in json.loads(run.tags).items():
                db.execute(
                    "DELETE FROM tag WHERE name = ? AND value = ? AND run = ?", [*tag, run.key]
                )
            db.execute("DELETE FROM run WHERE key = ?", [run.key])
        for family in {run.family for run in doomed}:
            _sweep(db, family)
        return doomed

    return store.write(job)


def _deletable(store: Store, db: Connection, run: RunRecord) -> RunRecord:
    store.hold_family(db, run)
    if store.alive(current := store.current(db, run)):
        raise NotOwner(
            f"Run {run.id} is held by {current.owner}. First: {action(run.id, 'cancel')}"
        )
    if current.caller:
        (parent,) = select(through(db), RunRecord, "key = ?", [current.caller])
        raise UsageError(f"Run {run.id} is a child of {parent.id}, and goes when that is deleted.")
    for later in threads.later(through(db), current):
        raise UsageError(f"Run {later.id} follows {run.id} in its thread, and has not finished.")
    return current


def _tree(db: Connection, run: RunRecord) -> Iterator[RunRecord]:
    yield run
    for child in select(through(db), RunRecord, "caller > 0 AND caller = ?", [run.key]):
        yield from _tree(db, child)


def _sweep(db: Connection, family: str) -> None:
    query = through(db)
    reached = Unpacker(partial(statements.chains, query, family))
    for kin in select(query, RunRecord, "family = ?", [family]):
        reached.load(statements.packed_texts(query, kin))
    stored = query("SELECT hash FROM value WHERE family = ?", [family])
    unused = [(family, name) for (name,) in stored if name not in reached.rows]
    statements.execute(db, {statements.DELETE_VALUES: unused})
