"""The store: how runs are read, created and owned.

Invariants:
- A run has one owner. A lock, named by the run and its fence, says whether the owner is alive.
- Each claim raises the fence, and each of an owner's writes checks it in the same transaction.
- Rows of `value` never change. They go only when no run of their family reaches them.

A database supplies a way to query, a transaction and the locks. Writes return futures.
"""

import dataclasses
import json
import os
import re
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from agentrt.core.errors import NotOwner, UsageError
from agentrt.core.stored import place
from agentrt.pool import Pool
from agentrt.store import statements
from agentrt.store.records import (
    ECHOED,
    HARMLESS,
    AnswerRecord,
    Batch,
    CallRecord,
    Event,
    EventRecord,
    MessageRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Commit, Connection, select, through
from agentrt.store.unpacking import Unpacker
from agentrt.store.writer import Job, Writer, run_jobs

T = TypeVar("T")
RELEASE_SECONDS = 3
_COLUMNS = [name for name in statements.NAMES[RunRecord] if name != "key"]
_INSERT_RUN = statements.insert("run", _COLUMNS, "ON CONFLICT DO NOTHING")
_TREE = (
    "WITH RECURSIVE tree (key, caller, called_by, id) AS (SELECT key, caller, called_by, id "
    "FROM run WHERE key = ? UNION ALL SELECT run.key, run.caller, run.called_by, run.id "
    "FROM tree JOIN run ON run.caller > 0 AND run.caller = tree.key) "
)
_RUNS = (
    f"{_TREE} SELECT *, (SELECT max(step) FROM event WHERE run = tree.key AND kind = 'setback') "
    "FROM tree ORDER BY key"
)
_OF_EFFECT = "step id digest kind name idempotent status reason attempts effect orphaned".split()
_EFFECTS = (
    f"{_TREE} SELECT call.run, CASE WHEN reason = '{ECHOED}' THEN note ELSE '' END, "
    f"CASE WHEN orphaned != '' THEN result END, call.{', call.'.join(_OF_EFFECT)} "
    f"FROM tree JOIN call ON call.run = tree.key WHERE idempotent != {HARMLESS}"
)
_new_run = attrgetter(*_COLUMNS)


class Store(ABC):
    FOR_UPDATE = ""  # what a SELECT needs to keep its rows unchanged until the commit
    LIKE = "LIKE"  # in any letter case
    shared = False  # whether anyone but this process's own user may have written a run
    proves_death = True  # whether a run's lock is free only once its owner has ended
    is_simulated = False  # its crashes are a test's, which leave nothing under way

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # for what is not in the database: files that runs write, and caches
        self._writer = Writer()
        # For reads that many runs make at once, as when a worker restarts. They take turns at the
        # database, so more threads would only wait.
        self.readers = Pool(most=4)

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...
    @abstractmethod
    def transact(self, work: Callable[[Connection], T]) -> T: ...
    @abstractmethod
    def lock(self, run: RunRecord) -> None: ...
    @abstractmethod
    def unlock(self, run: RunRecord) -> None: ...
    @abstractmethod
    def locked(self, run: RunRecord) -> bool: ...
    @abstractmethod
    def _errors(self) -> AbstractContextManager[None]:
        """Turn the database's own errors into a `StoreError`."""

    @abstractmethod
    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    @property
    def replaced(self) -> bool:
        """Whether the database that this has open was deleted, so that another must be opened."""
        return False

    def write(self, job: Commit | Callable[[Connection], T], *, here: bool = False) -> Future[T]:
        """`here` allows a quick write to be made on this thread, which spares two hand-overs."""
        return self._writer.submit(self._write_group, job, here=here)

    def _write_group(self, jobs: Sequence[Job]) -> list[Any]:
        try:
            return list(map(self._worded, self.transact(partial(run_jobs, jobs, self.passes))))
        except Exception as error:
            return [error] * len(jobs)

    def _worded(self, result: Any) -> Any:
        if isinstance(result, Exception):
            try:
                with self._errors():
                    raise result
            except Exception as error:
                return error
        return result

    def passes(self, error: Exception) -> bool:
        """Say whether a transaction that met this error should simply be tried again."""
        return False

    # Reading

    def get(self, run_id: str) -> RunRecord | None:
        return next(iter(select(self.query, RunRecord, "id = ?", [run_id])), None)

    def find(self, name: str, *, prefix: bool = False) -> RunRecord:
        """The run with this id, or the newest for "last".

        A `prefix` counts only for an id that we generated. An id that the user chose, such as
        ticket-17, may well begin with the whole of another.
        """
        found = self.runs(1) if name == "last" else []
        if name.isascii() and name.isprintable() and (exact := self.get(name)):
            return exact
        if prefix and re.fullmatch(r"[0-9a-f]{4,}", name):
            where = "id >= ? AND id < ? AND generated = 1 ORDER BY id LIMIT 3"
            found = select(self.query, RunRecord, where, [name, name + "~"])
        if not found:
            raise UsageError(f"There is no run '{name}' in {self}. See: `list_runs()`")
        if len(found) > 1:
            raise UsageError(
                f"'{name}' could be {' or '.join(run.id for run in found)}. Give more of it."
            )
        return found[0]

    def runs(self, limit: int) -> list[RunRecord]:
        """The newest that are no run's children."""
        return select(self.query, RunRecord, "caller = 0 ORDER BY key DESC LIMIT ?", [limit])

    def by_key(self, key: int) -> RunRecord | None:
        return next(iter(select(self.query, RunRecord, "key = ?", [key])), None)

    def children(self, run: RunRecord, called_by: str = "") -> list[RunRecord]:
        only = "AND called_by = ?" if called_by else ""
        where = f"caller > 0 AND caller = ? {only} ORDER BY key"
        return select(self.query, RunRecord, where, [run.key, *filter(None, [called_by])])

    def root(self, run: RunRecord) -> RunRecord:
        """The run whose owner drives this one too."""
        parent = run.caller and self.by_key(run.caller)
        return self.root(parent) if parent else run

    def steps(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[StepRecord]:
        where = "run = ? AND step BETWEEN ? AND ? ORDER BY step"
        return select(self.query, StepRecord, where, [run.key, first, last])

    def calls(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[CallRecord]:
        found = select(
            self.query, CallRecord, "run = ? AND step BETWEEN ? AND ?", [run.key, first, last]
        )
        return sorted(found, key=lambda call: (place(call.id), call.started))

    def effects(self, run: RunRecord) -> tuple[list[Any], list[tuple[int, CallRecord]]]:
        """Read the side effects of a run and of all below it, with only what a ledger needs.

        It gives each run's key, caller, `called_by`, id and last step with a setback, and each
        call with its run's key.
        """
        calls = [
            (
                key,
                CallRecord(
                    note=note, result=result, request="", **dict(zip(_OF_EFFECT, rest, strict=True))
                ),
            )
            for key, note, result, *rest in self.query(_EFFECTS, [run.key])
        ]
        runs = self.query(_RUNS, [run.key]) if calls else []
        return runs, calls

    def answers(self, run: RunRecord, step: int | None = None) -> list[AnswerRecord]:
        calls = ("0", ":") if step is None else (f"{step}.", f"{step}/")
        where = "run = ? AND call > ? AND call < ? ORDER BY at"
        return select(self.query, AnswerRecord, where, [run.key, *calls])

    def messages(self, run: RunRecord, *, unread_after: int | None = None) -> list[MessageRecord]:
        only = "" if unread_after is None else "AND call = ''"
        where = f"run = ? AND number > ? {only} ORDER BY number"
        return select(self.query, MessageRecord, where, [run.key, unread_after or 0])

    def events(self, run: RunRecord, kinds: Sequence[Event] = ()) -> list[EventRecord]:
        only = f"AND kind IN ({','.join('?' * len(kinds))})" if kinds else ""
        return select(self.query, EventRecord, f"run = ? {only} ORDER BY at", [run.key, *kinds])

    def unpacker(self, run: RunRecord) -> Unpacker:
        return Unpacker(partial(statements.chains, self.query, run.family))

    def alive(self, run: RunRecord) -> bool:
        return bool(run.owner) and self.locked(run)

    def is_being_released(self, run: RunRecord) -> bool:
        """An owner lets go of its lock just after the commit that says how the run stopped."""
        return (
            run.status != "running"
            and time.time() < run.updated + RELEASE_SECONDS
            and self.alive(run)
        )

    def may_still_act(self, run: RunRecord) -> bool:
        """Whether a side effect that this owner started could still be going on."""
        return self.alive(run)

    # Writing

    def create(
        self,
        run: RunRecord,
        batch: Batch,
        *,
        owner: str = "",
        first: Callable[[Connection], object] = lambda db: None,
    ) -> Future[RunRecord | None]:
        """Add a run with its history so far. Gives None if the id is taken.

        `owner` is the kind of this process, if it is to own the run. `first` may refuse.
        """

        def job(db: Connection) -> RunRecord | None:
            first(db)
            if owner:
                run.owner, run.fence, run.wake_at = _this(owner), 1, run.created
            if not self.insert(db, run, batch):
                return None
            if owner:
                self.lock(run)
            return run

        return self._unlock_on_failure(self.write(job), [run])

    def insert(self, db: Connection, run: RunRecord, batch: Batch) -> bool:
        if not statements.execute(db, {_INSERT_RUN: [_new_run(run)]}).rowcount:
            return False
        ((run.key,),) = through(db)("SELECT key FROM run WHERE id = ?", [run.id])
        tags = [(*pair, run.key) for pair in json.loads(run.tags).items()]
        statements.execute(db, statements.inserts(run, batch) | {statements.INSERT_TAGS: tags})
        return True

    def claim(
        self,
        wanted: RunRecord,
        *,
        owner: str = "process",
        steal: bool = False,
        first: Callable[[Connection], object] = lambda db: None,
        settings: str = "",
        **changes: Any,
    ) -> Future[tuple[RunRecord, RunRecord]]:
        """Become the owner, with any new settings and fields. Gives the run before and after.

        `steal` is for a caller who knows that the owner has stopped responding. `first` may refuse.
        """
        claimed: list[RunRecord] = []

        def job(db: Connection) -> tuple[RunRecord, RunRecord]:
            first(db)
            before = self.current(db, wanted)
            if not steal:
                self.refuse_if_alive(before)
            new: dict[str, Any] = changes | {"owner": _this(owner), "fence": before.fence + 1}
            if not before.finished:
                new |= {"status": "running", "error": None, "wake_at": time.time()}
            run = dataclasses.replace(before, **new)
            if not before.finished:
                change_settings(db, run, settings or run.settings)
            columns = ", ".join(f"{name} = ?" for name in new)
            db.execute(f"UPDATE run SET {columns} WHERE key = ?", [*new.values(), run.key])
            claimed.append(run)
            self.lock(run)
            return before, run

        return self._unlock_on_failure(self.write(job), claimed)

    def refuse_if_alive(self, run: RunRecord) -> None:
        if self.alive(run):
            raise NotOwner(f"Run {run.id} is held by {run.owner}.", run.id)

    def require_fence(self, db: Connection, run: RunRecord) -> RunRecord:
        """The run as it is now, unless it has had a new owner since it was read."""
        if (current := self.current(db, run)).fence != run.fence:
            raise NotOwner(f"Another process has taken over run {run.id}.")
        return current

    def current(self, db: Connection, run: RunRecord) -> RunRecord:
        """By its key, since another run may have taken the id of one that was deleted."""
        found = select(through(db), RunRecord, "key = ?" + self.FOR_UPDATE, [run.key])
        if not found:
            raise UsageError(f"Run {run.id} has been deleted.")
        return found[0]

    def hold_family(self, db: Connection, run: RunRecord) -> None:
        """So that the values which it shares are neither deleted nor newly shared meanwhile."""
        sql = "SELECT key FROM run WHERE family = ? ORDER BY key" + self.FOR_UPDATE
        if (run.key,) not in db.execute(sql, [run.family]).fetchall():
            raise UsageError(f"Run {run.id} has been deleted.")

    def _unlock_on_failure(self, future: Future[T], runs: list[RunRecord]) -> Future[T]:
        def undo(_: Future[T]) -> None:
            if future.exception():
                for run in runs:
                    self.unlock(run)

        future.add_done_callback(undo)
        return future


def change_settings(db: Connection, run: RunRecord, settings: str) -> None:
    """The earlier ones are kept, so that a replay can give each step what it had."""
    if settings != run.settings:
        event = EventRecord(at=time.time(), step=run.step + 1, kind="settings", text=run.settings)
        statements.execute(db, statements.inserts(run, Batch(events=[event])))
        db.execute("UPDATE run SET settings = ? WHERE key = ?", [settings, run.key])
        run.settings = settings


def _this(kind: str) -> str:
    return f"{kind} {os.getpid()} on {socket.gethostname()}"
