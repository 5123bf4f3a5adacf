"""Writes to a run by someone who does not own it: answers, messages, a cancel, a hand-over.

Invariant: whatever lets a run move also wakes it, and the runs above it, in the same transaction.
Its owner hears of that through `signals`, and a worker through `wake_at`.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from agentrt.core.errors import UsageError
from agentrt.store.base import Store, change_settings
from agentrt.store.records import AnswerRecord, Batch, MessageRecord, Queue, RunRecord
from agentrt.store.statements import Connection, execute, inserts, select, through, wake_next

MOST_UNREAD = 10_000  # messages, for one run
_OPEN_CALLS = "SELECT 1 FROM call WHERE run = ? AND step = ?"


def answer(
    store: Store, run: RunRecord, given: AnswerRecord, instead_of: AnswerRecord | None = None
) -> Future[None]:
    def job(db: Connection) -> None:
        current = _current(store, db, run)
        if instead_of:
            store.require_fence(db, run)
        now, step = time.time(), int(given.call.partition(".")[0])
        late = f"{_OPEN_CALLS} AND id = ? AND digest = ? AND "
        late += "(status = 'cancelled' OR (reason != 'in_doubt' AND due > 0 AND due < ?))"
        if current.finished or through(db)(late, [run.key, step, given.call, given.digest, now]):
            raise UsageError(f"Call {given.call} of run {run.id} no longer waits for an answer.")
        execute(db, inserts(run, Batch(voided=[instead_of] if instead_of else [])))
        if not execute(db, inserts(run, Batch(answers=[replace(given, at=now)]))).rowcount:
            raise UsageError(f"Call {given.call} of run {run.id} has already been answered.")
        _wake(db, current)

    return store.write(job)


def send(store: Store, run: RunRecord, topic: str, key: str, value: str) -> Future[None]:
    """It is dropped if a message with this key has been sent before."""

    def job(db: Connection) -> None:
        current, query = _current(store, db, run), through(db)
        same = "SELECT 1 FROM message WHERE run = ? AND topic = ? AND key = ? AND key != ''"
        if key and query(same, [run.key, topic, key]):
            return
        if current.finished:
            raise UsageError(f"Run {run.id} is {current.status}, so it can receive no message.")
        ((last,),) = query("SELECT max(number) FROM message WHERE run = ?", [run.key])
        if (last or 0) >= MOST_UNREAD:
            ((unread,),) = query(
                "SELECT count(*) FROM message WHERE run = ? AND call = ''", [run.key]
            )
            if unread >= MOST_UNREAD:
                raise UsageError(
                    f"Run {run.id} has {unread:,} unread messages, which is the limit."
                )
        number = (last or 0) + 1
        message = MessageRecord(number=number, topic=topic, key=key, value=value, at=time.time())
        execute(db, inserts(run, Batch(messages=[message])))
        awaited = (
            f"{_OPEN_CALLS} AND status = 'waiting' AND reason = 'message' AND note = ? LIMIT 1"
        )
        _wake(db, current, ready=bool(query(awaited, [run.key, current.step + 1, topic])))

    return store.write(job)


def cancel(store: Store, run: RunRecord, *, force: bool = False) -> Future[None]:
    """With its children. Unless it is by `force`, each that may have to clean up gets to."""

    def job(db: Connection) -> None:
        current = _current(store, db, run)
        if current.status == "done":
            raise UsageError(f"Run {run.id} has already finished.")
        if current.finished or (current.cancelling and current.status != "failed" and not force):
            return
        now, hard = time.time(), force or not _is_awaited(db, current)
        for one in (current, *_open_descendants(store, db, current, shielded=force)):
            if hard or not (one.cleans_up and (one.fence or one.step)):
                status, wake_at = "cancelled", 0.0
            else:
                status, wake_at = "running" if one.status == "running" else "waiting", now
            db.execute(
                "UPDATE run SET status = ?, wake_at = ?, updated = ?, cancelling = ?, "
                "signals = signals + 1 WHERE key = ?",
                [status, wake_at, max(wake_at, one.updated), one.cancelling or now, one.key],
            )
        wake_next(db, current.thread or current.id, current.turn)
        _wake(db, current)

    return store.write(job)


def hand_over(store: Store, run: RunRecord, queue: Queue, settings: str) -> Future[None]:
    """Make a run ready for a worker, with these settings."""

    def job(db: Connection) -> None:
        current = _current(store, db, run)
        if settings != current.settings or not current.queue:
            store.refuse_if_alive(current)
        change_settings(db, current, settings)
        db.execute("UPDATE run SET queue = ? WHERE key = ?", [queue, run.key])
        for one in (current, *_open_descendants(store, db, current)):
            if not one.finished:
                status = "running" if one.status == "running" else "waiting"
                db.execute(
                    "UPDATE run SET signals = signals + 1, error = NULL, crashes = 0, status = ?, "
                    "wake_at = ?, updated = ? WHERE key = ?",
                    [status, now := time.time(), max(now, one.updated), one.key],
                )

    return store.write(job)


def _wake(db: Connection, run: RunRecord, *, ready: bool = True) -> None:
    """Unless it is `ready`, only an owner is told: it may be about to wait for what has come."""
    key, now = run.key, time.time()
    while key:
        db.execute("UPDATE run SET signals = signals + 1 WHERE key = ?", [key])
        if not ready:
            return
        db.execute(
            "UPDATE run SET wake_at = ?, updated = ? WHERE key = ? AND status = 'waiting' "
            "AND (wake_at = 0 OR wake_at > ?)",
            [now, now, key, now],
        )
        ((key,),) = through(db)("SELECT caller FROM run WHERE key = ?", [key])


def _current(store: Store, db: Connection, run: RunRecord) -> RunRecord:
    """Rows are always locked from the root down, or two writers could wait for each other."""
    for parent in select(through(db), RunRecord, "key = ?", [run.caller]) if run.caller else ():
        _current(store, db, parent)
    return store.current(db, run)


def _is_awaited(db: Connection, run: RunRecord) -> bool:
    """A child that its parent has gone on from will never be driven again."""
    parents = select(through(db), RunRecord, "key = ?", [run.caller]) if run.caller else []
    waits = f"{_OPEN_CALLS} AND id = ? AND status IN ('new', 'started', 'waiting')"
    call = run.called_by.partition(" ")[0]
    return all(through(db)(waits, [one.key, one.step + 1, call]) for one in parents)


def _open_descendants(
    store: Store, db: Connection, run: RunRecord, *, shielded: bool = True
) -> Iterator[RunRecord]:
    """The unfinished runs below it whose parents still wait for them."""
    where = (
        "caller > 0 AND caller = ? AND status NOT IN ('done', 'cancelled') AND called_by IN "
        "(SELECT id || ' ' || digest FROM call WHERE run = ? AND step = ? AND kind = 'run' "
        f"AND status IN ('new', 'started', 'waiting')){store.FOR_UPDATE}"
    )
    for child in select(through(db), RunRecord, where, [run.key, run.key, run.step + 1]):
        if shielded or not child.shielded:
            yield child
            yield from _open_descendants(store, db, child, shielded=shielded)
