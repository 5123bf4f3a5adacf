"""The queue of one machine, which is only an index of the runs' table.

A run is offered when its `wake_at` has come, or when it is running and its owner's lock is free.
Several workers may look at once: the claim decides which gets it.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

from agentrt.core.errors import describe
from agentrt.core.secrets import scrub
from agentrt.runtime import logs
from agentrt.runtime.watch import POLL_SECONDS
from agentrt.runtime.worker import NotForThisWorker, Worker
from agentrt.store.records import RunRecord
from agentrt.store.schema import WAS_READY
from agentrt.store.statements import select
from agentrt.threads import in_thread, spawn

OWNERS_SECONDS = 1  # between looks for runs whose owner has died
FORGET_SECONDS = 3600  # that a run was passed over, since it may be long gone
MOST_BUSY = 0.01  # the share of its time that looking in vain may take
_FIRST = "AND agent = ? AND queue != 'temporal' ORDER BY wake_at LIMIT ?"
_DUE = f"wake_at > 0 AND caller = 0 AND status = ? AND wake_at <= ? {_FIRST}"
_AHEAD_OF_THE_CLOCK = f"{WAS_READY} AND wake_at > ? {_FIRST}"  # which has stepped back


class LocalQueue:
    def __init__(self, worker: Worker, max_runs: int) -> None:
        self._worker, self._store, self._max_runs = worker, worker.store, max_runs
        self._names = {agent.name for agent in worker.agents}
        self._tasks: dict[int, asyncio.Task[None]] = {}  # by the run's key
        self._starting = 0
        self._ownerless: list[RunRecord] = []
        self._passed_over: dict[int, tuple[int, int]] = {}  # until its fence or signals change
        self._nudged, self._loop = asyncio.Event(), asyncio.get_running_loop()
        self._looking = spawn(self._keep_looking())

    @property
    def _room(self) -> int:
        return self._max_runs - len(self._tasks) - self._starting

    @contextmanager
    def place(self) -> Iterator[bool]:
        """Keep a place for a run that is being created, and say if there was one."""
        free = self._room > 0 and asyncio.get_running_loop() is self._loop
        self._starting += free
        try:
            yield free and not self._looking.done()
        finally:
            self._starting -= free

    def spawn(self, run: RunRecord, work: Coroutine[Any, Any, bool]) -> None:
        self._tasks[run.key] = spawn(self._guarded(run, work))

    async def close(self) -> None:
        """After the worker has been told to drain."""
        self._looking.cancel()
        while self._tasks or self._starting:
            await asyncio.sleep(0.01)

    def reconsider(self, run: RunRecord) -> None:
        self._passed_over.pop(run.key, None)

    async def _guarded(self, run: RunRecord, work: Coroutine[Any, Any, bool]) -> None:
        try:
            if await work:
                self._nudged.set()
        except NotForThisWorker as reason:
            self._passed_over[run.key] = run.fence, run.signals
            self._loop.call_later(FORGET_SECONDS, self.reconsider, run)
            logs.say(run, logging.WARNING, f"is left for another worker. {scrub(str(reason))}")
            self._nudged.set()
        except Exception as error:
            logs.say(run, logging.ERROR, f"will be tried again: {scrub(describe(error))}")
            await asyncio.sleep(OWNERS_SECONDS)
        finally:
            del self._tasks[run.key]

    async def _keep_looking(self) -> None:
        owners_due = 0.0
        while True:
            self._nudged.clear()
            pause = POLL_SECONDS
            try:
                if self._room > 0 and time.monotonic() >= owners_due:
                    self._ownerless = await in_thread(self._without_owner, set(self._tasks))
                    owners_due = time.monotonic() + OWNERS_SECONDS
                self._ownerless = [run for run in self._ownerless if not self._offer(run)]
                if self._room > 0:
                    ready, seconds = await in_thread(self._ready, self._room + len(self._tasks))
                    if not [run for run in ready if self._offer(run)]:
                        pause = max(pause, min(seconds / MOST_BUSY, OWNERS_SECONDS))
            except Exception as error:
                logs.log.error("Looking for runs failed: %s", scrub(describe(error)))
                pause = OWNERS_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._nudged.wait()

    def _offer(self, run: RunRecord) -> bool:
        """Whether the worker took it."""
        if self._room <= 0 or run.key in self._tasks or self._worker.defers(run):
            return False
        self.spawn(run, self._worker.take(run))
        return True

    def _ready(self, most: int) -> tuple[list[RunRecord], float]:
        began = time.thread_time()
        most, now = most + len(self._passed_over), time.time()
        found = self._select(_DUE, ["waiting", now], most)
        found += self._select(_AHEAD_OF_THE_CLOCK, [now], most)
        return found, time.thread_time() - began

    def _without_owner(self, mine: set[int]) -> list[RunRecord]:
        running = self._select(_DUE, ["running", 2.0**62], 2**62)
        return [run for run in running if run.key not in mine and not self._store.alive(run)]

    def _select(self, where: str, values: list[Any], most: int) -> list[RunRecord]:
        found = [
            run
            for name in self._names
            for run in select(self._store.query, RunRecord, where, [*values, name, most])
            if self._passed_over.get(run.key) != (run.fence, run.signals)
        ]
        return sorted(found, key=attrgetter("wake_at"))
