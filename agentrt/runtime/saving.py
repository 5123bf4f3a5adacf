"""When an owner's changes go to disk, and by which thread.

Invariants:
- One commit is in flight at a time, so changes reach the disk in the order they were made.
- After a commit fails, no later one is tried: it could depend on rows that were lost.
"""

import asyncio
from abc import ABC, abstractmethod
from contextvars import copy_context

from agentrt.core.errors import StoreError
from agentrt.runtime.retries import retrying
from agentrt.store.base import Store
from agentrt.store.statements import Commit, News
from agentrt.threads import finished, own_loop, post

COMMIT_ATTEMPTS = 9  # about a minute, which outlasts a database's restart
_Waiters = list[asyncio.Future[None]]


class Saver(ABC):
    def __init__(self, store: Store) -> None:
        self.store = store
        self.failure: Exception | None = None
        self.in_flight: set[int] = set()  # the id() of each record whose attempt has started
        self._loop = asyncio.get_running_loop()
        self.own_loop = own_loop.get()
        self._context = copy_context()  # observers are told in it
        self._wanted = False
        self._sending = False
        self._waiting_for_this: _Waiters = []
        self._waiting_for_next: _Waiters = []
        self._persisting: asyncio.Task[None] | None = None  # or it could be collected

    @abstractmethod
    def _take(self) -> Commit:
        """Everything recorded since the last commit."""

    @abstractmethod
    def _landed(self, news: News) -> None:
        """What was last taken is on disk."""

    def _schedule(self) -> None:
        if not self._wanted:
            self._wanted = True
            self._loop.call_soon(self._send_if_due)

    async def save(self, *, alone: bool = False) -> None:
        """Return once everything recorded so far is on disk, under this owner's fence.

        `alone` says that nothing else is about to be recorded, so there is no point in waiting.
        """
        if alone and self._may_block and not self._sending:
            self._send()
        else:
            self._waiting_for_next.append(saved := self._loop.create_future())
            self._schedule()
            await saved
        if self.failure:
            raise self.failure

    @property
    def _may_block(self) -> bool:
        return self.own_loop and not self.in_flight and not self.store.RECONNECTS

    def _send_if_due(self) -> None:
        if self._wanted and not self._sending:
            self._send()

    def _send(self) -> None:
        self._wanted, self._sending = False, True
        self._waiting_for_this, self._waiting_for_next = self._waiting_for_next, []
        try:
            if self.failure:
                self._end(self.failure)
            elif self._may_block:
                self.store.submit(self._take(), self._end, here=True)
            elif self.store.RECONNECTS:
                self._persisting = self._loop.create_task(self._persist(self._take()))
            else:
                self.store.submit(self._take(), self._end_from_thread)
        except Exception as error:
            self._end(error)

    async def _persist(self, commit: Commit) -> None:
        result: News | Exception
        try:
            result = await retrying(
                lambda: finished(self.store.write(commit)),
                lambda error: isinstance(error, StoreError),
                attempts=COMMIT_ATTEMPTS,
            )
        except Exception as error:
            result = error
        self._end(result)

    def _end_from_thread(self, result: News | Exception) -> None:
        post(self._loop, lambda result: self._context.run(self._end, result), result)

    def _end(self, result: News | Exception) -> None:
        self._sending = False
        for waiter in self._waiting_for_this:  # they wake only after this method has returned
            if not waiter.done():
                waiter.set_result(None)
        if self._wanted:
            self._loop.call_soon(self._send_if_due)
        if isinstance(result, Exception):
            self.failure = result
        else:
            self._landed(result)
