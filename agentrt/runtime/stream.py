"""`Stream`: a run's events as they happen, for `for` and for `async for`."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing
from copy import deepcopy
from functools import partial
from typing import Any, Generic, TypeVar

from agentrt.core.errors import StoreError
from agentrt.history.events import Event, Reader
from agentrt.history.observer import Observer
from agentrt.history.snapshot import Snapshot
from agentrt.runtime import drafts
from agentrt.runtime.following import LOOK_SECONDS, would_return
from agentrt.runtime.sync import BackgroundLoop
from agentrt.runtime.watch import watching
from agentrt.store.records import RunRecord
from agentrt.threads import in_thread, post, spawn

T = TypeVar("T", bound=Snapshot)
Drive = Callable[[Observer], Coroutine[Any, Any, T]]


class Stream(Generic[T]):
    """`run` is the run as it was at the last event."""

    run: T

    def __init__(
        self,
        loop: BackgroundLoop,
        reader: Reader,
        run: T | Callable[[RunRecord], T],
        drive: Drive[T] | None = None,
    ) -> None:
        """With `drive`, it drives the run for as long as it is read. That may also create the run,
        and `run` then makes a handle on it."""
        self._loop, self._reader, self._drive = loop, reader, drive
        self._handle = run if callable(run) else lambda record: run
        if not callable(run):
            self.run = run

    def __iter__(self) -> Generator[Event, None, None]:
        events = self.__aiter__()

        async def following() -> Event | None:
            return await anext(events, None)

        try:
            while event := self._loop.run(following()):
                yield event
        finally:
            if events.ag_frame and not sys.is_finalizing():  # type: ignore[attr-defined]
                self._loop.run(_close(events))

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        begun = _Begun()
        driving = self._drive and spawn(self._drive(begun))
        try:
            if driving:
                either: list[asyncio.Future[Any]] = [driving, begun.run]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                self.run = (
                    self._handle(begun.run.result()) if begun.run.done() else driving.result()
                )
            async with aclosing(self._events(driving)) as events:
                async for event in events:
                    yield event
        finally:
            if driving and driving.cancel():
                await asyncio.wait([driving])
                if begun.run.done():
                    self.run = self._handle(begun.run.result())

    async def _events(self, driving: asyncio.Task[T] | None) -> AsyncGenerator[Event, None]:
        run, loop = self.run, asyncio.get_running_loop()
        woken, stale = asyncio.Event(), True

        def wake(committed: object = True) -> None:
            nonlocal stale
            stale |= committed is not False
            woken.set()

        if driving:
            driving.add_done_callback(wake)
        with (
            drafts.reading(run.record, partial(post, loop, wake)),
            watching(run.store, run.record.key, wake),
        ):
            while True:
                woken.clear()
                if stale:
                    stale, driven = False, driving.done() if driving else None
                    try:
                        events = await in_thread(self._look, driven)
                    except StoreError:  # it is looked at again in a moment
                        events = []
                    if driving and driven:
                        driving.result()
                    for event in events:
                        yield event
                    if events and events[-1].type == "end":
                        return
                for event in self._reader.live(drafts.of(run.record)):
                    yield event
                timer = loop.call_later(LOOK_SECONDS, wake)  # an owner's death changes no row
                await woken.wait()
                timer.cancel()

    def _look(self, driven: bool | None) -> list[Event]:
        """`driven` says whether this process has finished driving it, if it does that at all."""
        run, reader = self.run.refresh(), deepcopy(self._reader)  # so that an error loses nothing
        events = list(reader.recorded(run))
        if would_return(run) if driven is None else driven:
            events += reader.end(run)
        self._reader = reader
        return events


class _Begun(Observer):
    def __init__(self) -> None:
        self.run: asyncio.Future[RunRecord] = asyncio.get_running_loop().create_future()

    def begun(self, run: RunRecord) -> None:
        if not self.run.done():
            self.run.set_result(run)


async def _close(events: AsyncGenerator[Event, None]) -> None:
    await events.aclose()
