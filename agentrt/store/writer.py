"""One thread that makes a store's writes, and commits those that arrive together as one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from typing import Any

from agentrt.core.errors import AgentrtError
from agentrt.store.statements import Commit, Connection, apply

Job = Commit | Callable[[Connection], Any]
Transaction = Callable[[], AbstractContextManager[Connection]]
IDLE_SECONDS = 1.0
LARGEST_GROUP = 256  # so that other processes get their turn


class Writer:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Future[Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(self, transaction: Transaction, job: Job, *, here: bool = False) -> Future[Any]:
        """The future is settled after the commit. A job may refuse, by raising an `AgentrtError`
        before it writes anything; any other error rolls back its whole group."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # a write cannot be called off
        if here:
            self._commit(transaction, [(job, future)])
            return future
        with self._lock:
            self._jobs.put((job, future))
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, args=(transaction,), daemon=True).start()
        return future

    def _work(self, transaction: Transaction) -> None:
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
            self._commit(transaction, group)

    def _commit(self, transaction: Transaction, group: list[tuple[Job, Future[Any]]]) -> None:
        group.sort(key=lambda entry: not isinstance(entry[0], Commit))
        results: list[Any]
        try:
            with transaction() as db:
                results = apply(db, [job for job, _ in group if isinstance(job, Commit)])
                results += [_attempt(job, db) for job, _ in group if not isinstance(job, Commit)]
        except Exception as error:
            results = [error] * len(group)
        for (_, future), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def _attempt(job: Callable[[Connection], Any], db: Connection) -> Any:
    try:
        return job(db)
    except AgentrtError as refusal:
        return refusal
