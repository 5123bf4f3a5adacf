"""Tells the application's hook of each call that begins to wait for a person.

Invariant: a run is not let go until the hook has been called, and that is recorded only after the
hook has returned. So a crash can make it hear twice, but never not at all.
"""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from agentrt.core.errors import AgentrtError, describe
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.history.snapshot import Snapshot, Waiting, needs_person
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import Stop
from agentrt.store.base import Store
from agentrt.store.records import CallRecord, RunRecord
from agentrt.threads import in_thread, spawn

HOOK_SECONDS = 30
RETRY_SECONDS = 60  # after the hook has failed


class Hook(NamedTuple):
    function: Callable[[Any, Waiting], object]
    handle: Callable[[Store, RunRecord], Snapshot]  # makes its first argument


class Notifier:
    def __init__(self, journal: Journal, hook: Hook | None, ceilings: Settings) -> None:
        self._journal, self._hook, self._ceilings = journal, hook, ceilings
        self._told: set[str] | None = None
        self._untold: dict[str, str] = {}  # the id of a call, by the occasion
        self._task: asyncio.Task[None] | None = None
        self.failed = False

    def parked(self, record: CallRecord) -> None:
        if self._hook and needs_person(record.reason, record.due):
            self._untold.setdefault(self._occasion(record), record.id)
            if not self._task or self._task.done():
                self._task = spawn(self._tell_all(self._hook))

    async def finish(self, check_stop: Callable[[], None]) -> None:
        """A run that is told to stop waits no longer. Its next owner tells the rest."""
        while self._task and not self._task.done():
            await asyncio.wait([self._task], timeout=0.1)
            try:
                check_stop()
            except Stop as stop:
                if stop.status != "failed" and self._task.cancel():
                    self.failed = True
            except AgentrtError:
                self._task.cancel()

    def _occasion(self, record: CallRecord) -> str:
        if record.reason == "budget":  # once, however many calls it holds up
            limits = self._ceilings
            return f"budget: {limits.budget:g} {limits.token_budget} {limits.time_limit:g}"
        return f"{record.reason}: {record.key} {record.attempts} {record.due:.0f}"

    async def _tell_all(self, hook: Hook) -> None:
        journal = self._journal
        try:
            if self._told is None:
                events = await in_thread(journal.store.events, journal.run, ("notified",))
                self._told = {event.text for event in events}
            while untold := {k: v for k, v in self._untold.items() if k not in self._told}:
                self._untold = {}
                await journal.save()
                run = await in_thread(lambda: hook.handle(journal.store, journal.run).refresh())
                waiting = {one.call: one for one in await in_thread(lambda r: r.waiting, run)}
                for occasion, call in untold.items():
                    if call in waiting and await self._tell(hook, run, waiting[call]):
                        self._told.add(occasion)
                        journal.note("notified", occasion, call)
                        journal.save_soon()
        except AgentrtError:  # the run meets the same error at its next commit
            self.failed = True

    async def _tell(self, hook: Hook, run: Snapshot, waiting: Waiting) -> bool:
        try:
            async with asyncio.timeout(HOOK_SECONDS):
                if inspect.isawaitable(result := await in_thread(hook.function, run, waiting)):
                    await result
        except Exception as error:
            logging.getLogger("agentrt").warning(
                "on_waiting failed for run %s: %s", run.id, scrub(describe(error))
            )
            self.failed = True
            return False
        return True
