"""One thread that makes a store's writes, and commits those that arrive together as one."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from agentrt.core.errors import AgentrtError
from agentrt.forks import reset_after_fork
from agentrt.store.statements import Commit, Connection, apply

Job = Commit | Callable[[Connection], Any]
Transact = Callable[[Callable[[Connection], Any]], Any]
Done = Callable[[Any], None]  # takes a job's result, or else its exception
IDLE_SECONDS = 1.0
LARGEST_GROUP = 256  # so that other processes get their turn


class Writer:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Done]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(self, transact: Transact, job: Job, done: Done, *, here: bool = False) -> None:
        """`done` is called after the commit. A job may refuse, by raising an `AgentrtError` before
        it writes anything; any other error rolls back its whole group."""
        if here:
            done(_commit(transact, [job])[0])
            return
        with self._lock:
            if not self._running:
                threading.Thread(target=self._work, args=(transact,), daemon=True).start()
                self._running = True
            self._jobs.put((job, done))

    def _work(self, transact: Transact) -> None:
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
            jobs, callbacks = zip(*group, strict=True)
            for done, result in zip(callbacks, _commit(transact, jobs), strict=True):
                done(result)


def _commit(transact: Transact, jobs: Sequence[Job]) -> list[Any]:
    try:
        results: list[Any] = transact(partial(_run, jobs))
    except Exception as error:
        return [error] * len(jobs)
    return results


def _run(jobs: Sequence[Job], db: Connection) -> list[Any]:
    news = iter(apply(db, [job for job in jobs if isinstance(job, Commit)]))
    return [next(news) if isinstance(job, Commit) else _attempt(job, db) for job in jobs]


def _attempt(job: Callable[[Connection], Any], db: Connection) -> Any:
    try:
        return job(db)
    except AgentrtError as refusal:
        return refusal
