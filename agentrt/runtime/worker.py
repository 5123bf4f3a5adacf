"""Drives the runs that a queue offers it, whether that is this machine's or Temporal's.

Invariants:
- It serves only the agents that it was given, and never imports code that a run names.
- A run that has been through crashes without getting further is a suspect. Suspects are driven one
  at a time, so that only one which itself kills the process reaches the limit.
"""

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agentrt.core.definition import Definition
from agentrt.core.errors import NotOwner, UsageError, action
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.history.snapshot import Snapshot
from agentrt.models.clients import OBJECT
from agentrt.runtime import claims, logs
from agentrt.runtime.claims import Claim, NoDeps, Policy
from agentrt.runtime.driver import Driver
from agentrt.runtime.notifier import Hook
from agentrt.runtime.options import (
    Options,
    configure,
    hold_credentials_of,
    lacking,
    refuse_commands,
    to_json,
)
from agentrt.runtime.registry import Registry
from agentrt.store.base import Store
from agentrt.store.records import Batch, EventRecord, RunRecord
from agentrt.store.statements import Commit, Connection
from agentrt.threads import finished, in_thread

DRAIN_SECONDS = 20  # for calls in flight, which fits the usual 30 s before a SIGKILL
SUSPECT_CRASHES, MOST_CRASHES = 2, 5
MOST_REMEMBERED = 100_000  # runs, with options that could not be stored


class NotForThisWorker(UsageError):
    """Another may have what it takes."""


class Worker:
    def __init__(
        self, store: Store, agents: Registry, options: Options, on_waiting: Hook | None, deps: Any
    ) -> None:
        self._deps = deps
        self.store, self.agents = store, agents
        self._options, self.own = options, configure(Settings, options)
        self._credentials = hold_credentials_of(self.own)
        self.policy = Policy((), on_waiting, "temporal" if self.own.temporal else "local")
        self._unstored: dict[str, Options] = {}  # by uid, for runs that this process started
        self._drivers: set[Driver] = set()
        self._suspect: RunRecord | None = None
        self._exiting: bool | None = None  # None until it drains

    def remember(self, run: RunRecord, unstored: Options) -> None:
        if unstored:
            self._unstored[run.uid] = unstored
        if len(self._unstored) > MOST_REMEMBERED:
            del self._unstored[next(iter(self._unstored))]

    def defers(self, run: RunRecord) -> bool:
        suspect = _crashes(run) >= SUSPECT_CRASHES
        return self._exiting is not None or bool(
            suspect and self._suspect and self._suspect.crashes
        )

    async def take(self, run: RunRecord, *, steal: bool = False) -> bool:
        """Drive a run that is ready, or whose owner is gone, and say if that was possible.

        Raises `NotForThisWorker`.
        """
        if self.defers(run):
            return False
        crashes = _crashes(run)
        suspect = replace(run, crashes=crashes) if crashes >= SUSPECT_CRASHES else None
        self._suspect = suspect or self._suspect
        try:
            if claim := await self._claim(run, crashes, steal):
                if suspect:
                    suspect = self._suspect = claim.run  # whose count falls once it gets further
                await self.drive(claim)
            return True
        except NotOwner:
            return False
        finally:
            if suspect is self._suspect:
                self._suspect = None

    async def drive(self, claim: Claim) -> bool:
        self._drivers.add(driver := Driver(claim))
        if self._exiting is not None:
            driver.interrupt(exiting=self._exiting)
        try:
            await driver.drive()
        finally:
            self._drivers.remove(driver)
        if claim.run.finished:
            self._unstored.pop(claim.run.uid, None)
            await in_thread(lambda: Snapshot(self.store, claim.run).write_files())
        return True

    def drain(self, *, exiting: bool) -> None:
        """Take nothing more, and hand each run on once its calls in flight have ended."""
        self._exiting = exiting
        for driver in self._drivers:
            driver.interrupt(DRAIN_SECONDS, exiting=exiting)

    async def _claim(self, run: RunRecord, crashes: int, steal: bool) -> Claim | None:
        snapshot = await in_thread(Snapshot, self.store, run, pool=self.store.readers)
        if not (machine := self.agents.serving(snapshot)):
            raise NotForThisWorker(f"It does not serve {snapshot.settings.agent or run.agent}.")
        how: dict[str, Any] = {"steal": steal, "first": partial(self._require_unchanged, run)}
        if crashes >= MOST_CRASHES:
            await self._fail(run, await in_thread(_crash_report, snapshot, crashes), how)
            return None
        stored = machine.settings.load(json.loads(run.settings))
        try:
            settings = self._settings(machine, stored, run)
            settings = await claims.prepare(machine, settings, run, self._deps)
        except UsageError as error:
            if isinstance(error, NotForThisWorker | NoDeps) or not run.queue:
                raise NotForThisWorker(str(error)) from None
            await self._fail(run, str(error), how)
            return None
        model = stored.model if settings.model_object else stored.model or settings.model
        if (model, settings.has_deps) != (stored.model, stored.has_deps):  # for its next owner
            kept = replace(stored, model=model, has_deps=settings.has_deps)
            how["stored"] = to_json(kept, run.settings)
        observer = self._unstored.get(run.uid, {}).get("observer")
        policy = replace(self.policy, observers=claims.with_tracing(self.store, observer))
        return await claims.take_over(
            self.store, run, machine, settings, policy, crashes=crashes, **how
        )

    def _require_unchanged(self, run: RunRecord, db: Connection) -> None:
        now = self.store.require_fence(db, run)
        if (now.status, now.settings) != (run.status, run.settings):
            raise NotOwner(f"Run {run.id} has changed since it was read.")

    def _settings(self, machine: Definition[Any], stored: Settings, run: RunRecord) -> Settings:
        own, remembered = self.own, self._unstored.get(run.uid)
        options = {"base_url": own.base_url, "headers": own.headers, **self._options}
        if self.policy.queue == "local" and (remembered or not self.store.shared):
            try:
                given = lacking(stored, options) | dict(remembered or {})
                settings = configure(machine.settings, given, run.settings)
            except UsageError as error:
                raise NotForThisWorker(str(error)) from None
        else:  # someone else may have written it, so it chooses no command and no address
            refuse_commands(stored)
            address = json.loads(to_json(own)).get("base_url")
            if self.policy.queue == "local" and stored.base_url not in ("", address):
                raise NotForThisWorker("It names another `base_url=` than this worker's.")
            settings = replace(stored, base_url=own.base_url, headers=own.headers)
            settings = replace(settings, deps=(remembered or {}).get("deps"))
            if "model" in lacking(stored, options):
                settings = replace(settings, model=own.model, model_object=own.model_object)
        if settings.model.startswith(OBJECT) and not settings.model_object:
            raise NotForThisWorker("Its model was passed as an object, which this worker lacks.")
        for path in _paths(settings):
            if not Path(path).exists():
                raise UsageError(
                    f"The worker cannot see {path}. Put it at the same path on every worker."
                )
        limits = filter(None, (own.requests_per_minute, settings.requests_per_minute))
        return replace(settings, requests_per_minute=min(limits, default=0))

    async def _fail(self, run: RunRecord, reason: str, how: dict[str, Any]) -> None:
        claimed = self.store.claim(run, owner="worker", **how)
        _, run = await asyncio.shield(finished(claimed))
        try:
            run.status, run.error, run.wake_at = "failed", scrub(reason), 0.0
            run.updated, text = time.time(), f"failed: {run.error}"
            event = EventRecord(at=run.updated, step=run.step + 1, kind="stopped", text=text)
            await finished(self.store.write(Commit(run, Batch(events=[event]))))
        finally:
            self.store.unlock(run)
        logs.say(run, logging.ERROR, text)


def _crashes(run: RunRecord) -> int:
    return run.crashes + (run.status == "running")


def _crash_report(run: Snapshot, crashes: int) -> str:
    during = ", ".join(_in_flight(run)) or f"the phase {run.phase}"
    return (
        f"Its process died {crashes} times in a row, during {during}. Mend that, and continue "
        f"with: {action(run.id, 'resume')}"
    )


def _in_flight(run: Snapshot, above: str = "") -> Iterator[str]:
    for call in run.open_calls:
        if call.status == "started" and call.kind != "run":
            yield f"call {above}{call.id} ({call.name})"
    for call, child in run.open_children:
        yield from _in_flight(child, f"{above}{call.id}/")


def _paths(settings: Settings) -> Iterator[str]:
    for name, option in settings.options().items():
        value: Any = getattr(settings, name) if option.path else ()
        yield from filter(None, value if option.item else [value])
