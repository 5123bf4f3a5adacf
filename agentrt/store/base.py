"""The store: every read and write of a run.

Invariants:
- A run has one owner. A lock, named by the run and its fence, says whether the owner is alive.
- Each claim raises the fence, and each of an owner's writes checks it in the same transaction.
- Rows of `value` never change. They go only when no run of their family reaches them.

A database supplies a way to query, a transaction and the locks. Writes return futures.
"""

import dataclasses
import os
import re
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from agentrt.core.errors import NotOwner, UsageError, action
from agentrt.core.stored import place
from agentrt.store import statements
from agentrt.store.records import (
    AnswerRecord,
    Batch,
    CallRecord,
    Event,
    EventRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Commit, Connection, select, through
from agentrt.store.unpacking import Unpacker
from agentrt.store.writer import Job, Writer, run_jobs

T = TypeVar("T")
_COLUMNS = [name for name in statements.NAMES[RunRecord] if name != "key"]
_INSERT_RUN = statements.insert("run", _COLUMNS, "ON CONFLICT DO NOTHING")
_new_run = attrgetter(*_COLUMNS)


class Store(ABC):
    FOR_UPDATE = ""  # what a SELECT needs to keep its rows unchanged until the commit

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # for what is not in the database: files that runs write, and caches
        self._writer = Writer()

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
            return self.transact(partial(run_jobs, jobs))
        except Exception as error:
            return [error] * len(jobs)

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
        return select(self.query, RunRecord, "key > 0 ORDER BY key DESC LIMIT ?", [limit])

    def steps(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[StepRecord]:
        where = "run = ? AND step BETWEEN ? AND ? ORDER BY step"
        return select(self.query, StepRecord, where, [run.key, first, last])

    def calls(self, run: RunRecord, first: int = 0, last: int = 2**31) -> list[CallRecord]:
        found = select(
            self.query, CallRecord, "run = ? AND step BETWEEN ? AND ?", [run.key, first, last]
        )
        return sorted(found, key=lambda call: (place(call.id), call.started))

    def answers(self, run: RunRecord) -> list[AnswerRecord]:
        return select(self.query, AnswerRecord, "run = ? ORDER BY at", [run.key])

    def events(self, run: RunRecord, kinds: Sequence[Event] = ()) -> list[EventRecord]:
        only = f"AND kind IN ({','.join('?' * len(kinds))})" if kinds else ""
        return select(self.query, EventRecord, f"run = ? {only} ORDER BY at", [run.key, *kinds])

    def unpacker(self, run: RunRecord) -> Unpacker:
        return Unpacker(partial(statements.chains, self.query, run.family))

    def alive(self, run: RunRecord) -> bool:
        return bool(run.owner) and self.locked(run)

    def may_still_act(self, run: RunRecord) -> bool:
        """Whether a side effect that this owner started could still be going on."""
        return self.alive(run)

    # Writing

    def create(
        self, run: RunRecord, batch: Batch, *, own: bool = False, fork: bool = False
    ) -> Future[RunRecord | None]:
        """Add a run with its history so far. Gives None if the id is taken."""

        def job(db: Connection) -> RunRecord | None:
            if fork:  # the values it shares must not be deleted meanwhile
                self._hold_family(db, run.family)
                if not select(
                    through(db), RunRecord, "id = ? AND family = ?", [run.parent, run.family]
                ):
                    raise UsageError(f"Run {run.parent} has been deleted.")
            if own:
                run.owner, run.fence = _this_process(), 1
            if not statements.execute(db, {_INSERT_RUN: [_new_run(run)]}).rowcount:
                return None
            ((run.key,),) = through(db)("SELECT key FROM run WHERE id = ?", [run.id])
            statements.execute(db, statements.inserts(run, batch))
            if own:
                self.lock(run)
            return run

        return self._unlock_on_failure(self.write(job), [run])

    def claim(
        self, wanted: RunRecord, *, steal: bool = False, settings: str = "", edges: str = ""
    ) -> Future[tuple[RunRecord, RunRecord]]:
        """Become the owner, with any new settings and table. Gives the run before and after.

        `steal` is for a caller who knows that the owner has stopped responding.
        """
        claimed: list[RunRecord] = []

        def job(db: Connection) -> tuple[RunRecord, RunRecord]:
            before = self._current(db, wanted)
            if not steal:
                self.refuse_if_alive(before)
            run = dataclasses.replace(
                before, owner=_this_process(), fence=before.fence + 1, edges=edges or before.edges
            )
            if run.status not in ("done", "cancelled"):
                run.status, run.error = "running", None
                _change_settings(db, run, settings or run.settings)
            db.execute(
                "UPDATE run SET owner = ?, fence = ?, status = ?, error = ?, edges = ? "
                "WHERE key = ?",
                [run.owner, run.fence, run.status, run.error, run.edges, run.key],
            )
            claimed.append(run)
            self.lock(run)
            return before, run

        return self._unlock_on_failure(self.write(job), claimed)

    def refuse_if_alive(self, run: RunRecord) -> None:
        if self.alive(run):
            raise NotOwner(f"Run {run.id} is held by {run.owner}.", run.id)

    def answer(
        self, run: RunRecord, answer: AnswerRecord, instead_of: AnswerRecord | None = None
    ) -> Future[None]:
        def job(db: Connection) -> None:
            current = self._current(db, run)
            if instead_of:
                if current.fence != run.fence:
                    raise NotOwner(f"Run {run.id} has been resumed meanwhile.")
                statements.execute(db, statements.inserts(run, Batch(voided=[instead_of])))
            rows = statements.inserts(run, Batch(answers=[answer]))
            if not statements.execute(db, rows).rowcount:
                raise UsageError(f"Call {answer.call} of run {run.id} has already been answered.")
            db.execute("UPDATE run SET signals = signals + 1 WHERE key = ?", [run.key])

        return self.write(job)

    def queue(self, run: RunRecord, settings: str) -> Future[None]:
        """Mark a run as one for a worker to take up, with these settings."""

        def job(db: Connection) -> None:
            current = self._current(db, run)
            if settings != current.settings:
                self.refuse_if_alive(current)
            _change_settings(db, current, settings)
            db.execute(
                "UPDATE run SET signals = signals + 1, error = NULL, status = CASE WHEN "
                "status IN ('waiting', 'failed') THEN 'interrupted' ELSE status END WHERE key = ?",
                [run.key],
            )

        return self.write(job)

    def cancel(self, run: RunRecord) -> Future[None]:
        def job(db: Connection) -> None:
            if self._current(db, run).status == "done":
                raise UsageError(f"Run {run.id} has already finished.")
            db.execute("UPDATE run SET status = 'cancelled' WHERE key = ?", [run.key])

        return self.write(job)

    def delete(self, run: RunRecord) -> Future[None]:
        def job(db: Connection) -> None:
            self._hold_family(db, run.family)
            if self.alive(current := self._current(db, run)):
                raise NotOwner(
                    f"Run {run.id} is held by {current.owner}. First: {action(run.id, 'cancel')}"
                )
            query = through(db)
            reached = Unpacker(partial(statements.chains, query, run.family))
            for kin in select(query, RunRecord, "family = ? AND key != ?", [run.family, run.key]):
                reached.load(statements.packed_texts(query, kin))
            for table in ("step", "call", "answer", "event"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", [run.key])
            db.execute("DELETE FROM run WHERE key = ?", [run.key])
            stored = query("SELECT hash FROM value WHERE family = ?", [run.family])
            unused = [(run.family, name) for (name,) in stored if name not in reached.rows]
            statements.execute(db, {statements.DELETE_VALUES: unused})

        return self.write(job)

    def _current(self, db: Connection, run: RunRecord) -> RunRecord:
        """By its key, since another run may have taken the id of one that was deleted."""
        found = select(through(db), RunRecord, "key = ?" + self.FOR_UPDATE, [run.key])
        if not found:
            raise UsageError(f"Run {run.id} has been deleted.")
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


def _change_settings(db: Connection, run: RunRecord, settings: str) -> None:
    """The earlier ones are kept, so that a replay can give each step what it had."""
    if settings != run.settings:
        event = EventRecord(at=time.time(), step=run.step + 1, kind="settings", text=run.settings)
        statements.execute(db, statements.inserts(run, Batch(events=[event])))
        db.execute("UPDATE run SET settings = ? WHERE key = ?", [settings, run.key])
        run.settings = settings


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
