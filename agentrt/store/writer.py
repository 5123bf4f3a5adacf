"""One thread that makes a store's writes, and commits those that arrive together as one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from agentrt.core.errors import AgentrtError
from agentrt.forks import reset_after_fork
from agentrt.store.statements import Commit, Connection, apply

# A job may refuse, by raising an `AgentrtError` before it writes anything.
Job = Commit | Callable[[Connection], Any]
WriteGroup = Callable[[Sequence[Job]], list[Any]]  # gives each job's result, or else its exception
IDLE_SECONDS = 1.0
LARGEST_GROUP = 256  # so that other processes get their turn


class Writer:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Future[Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(self, write_group: WriteGroup, job: Job, *, here: bool) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # a write cannot be called off
        if here:
            _write(write_group, [(job, future)])
            return future
        with self._lock:
            if not self._running:
                threading.Thread(target=self._work, args=(write_group,), daemon=True).start()
                self._running = True
            self._jobs.put((job, future))
        return future

    def _work(self, write_group: WriteGroup) -> None:
        while True:
            try:
                group = [self._jobs.get(timeout=IDLE_SECONDS)]
            except Empty:
                with self._lock:  # leaving lets an unused store be collected and closed
                    if self._jobs.empty():
                        self._running = False
                        return
                continue
            while len(group) < LARGEST_GROUP and not self._jobs.empty():
                group.append(self._jobs.get())
            _write(write_group, group)


def _write(write_group: WriteGroup, group: Sequence[tuple[Job, Future[Any]]]) -> None:
    jobs, futures = zip(*group, strict=True)
    for future, result in zip(futures, write_group(jobs), strict=True):
        future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)


def run_jobs(jobs: Sequence[Job], passes: Callable[[Exception], bool], db: Connection) -> list[Any]:
    """Return each job's result, or else its error, which undoes no other job's rows.

    An error that `passes` is no job's own fault. It is raised, and the whole group tried again.
    """

    def alone(job: Job) -> Any:
        return _undoing(db, partial(_attempt, job, db), passes)

    if len(jobs) == 1:
        return [_attempt(jobs[0], db)]
    commits = [job for job in jobs if isinstance(job, Commit)]
    shared = _undoing(db, partial(apply, db, commits), passes) if commits else []
    results = map(alone, commits) if isinstance(shared, Exception) else iter(shared)
    return [next(results) if isinstance(job, Commit) else alone(job) for job in jobs]


def _undoing(db: Connection, work: Callable[[], Any], passes: Callable[[Exception], bool]) -> Any:
    db.execute("SAVEPOINT job")
    try:
        result = work()
    except Exception as error:
        if passes(error):
            raise
        try:
            db.execute("ROLLBACK TO job")
        except Exception:  # the whole transaction has gone
            raise error from None
        result = error
    db.execute("RELEASE job")
    return result


def _attempt(job: Job, db: Connection) -> Any:
    try:
        return apply(db, [job])[0] if isinstance(job, Commit) else job(db)
    except AgentrtError as refusal:
        return refusal
