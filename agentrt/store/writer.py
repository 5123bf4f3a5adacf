"""One thread that makes a store's writes, and commits those that arrive together as one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from agentrt.core.errors import AgentrtError

T = TypeVar("T")
_Job = tuple[Callable[[Any], Any], Future[Any]]
IDLE_SECONDS = 1.0
LARGEST_GROUP = 256  # so that other processes get their turn


class Writer:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(
        self, transaction: Callable[[], AbstractContextManager[Any]], job: Callable[[Any], T]
    ) -> Future[T]:
        """The future is settled after the commit. A job may refuse, by raising an `AgentrtError`
        before it writes anything; any other error rolls back its whole group."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # a write cannot be called off
        with self._lock:
            self._jobs.put((job, future))
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, args=(transaction,), daemon=True).start()
        return future

    def _work(self, transaction: Callable[[], AbstractContextManager[Any]]) -> None:
        while True:
            try:
                self._commit(transaction, self._jobs.get(timeout=IDLE_SECONDS))
            except Empty:
                with self._lock:  # leaving lets an unused store be collected and closed
                    if self._jobs.empty():
                        self._running = False
                        return

    def _commit(self, transaction: Callable[[], AbstractContextManager[Any]], first: _Job) -> None:
        group = [first]
        results: list[Any] = []
        try:
            with transaction() as db:
                while len(group) < LARGEST_GROUP and not self._jobs.empty():
                    group.append(self._jobs.get())
                for job, _ in group:
                    try:
                        results.append(job(db))
                    except AgentrtError as refusal:
                        results.append(refusal)
        except Exception as error:
            results = [error] * len(group)
        for (_, future), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
