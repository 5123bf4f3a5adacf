"""How a process comes to own a run: by creating it, or by taking it over."""

import asyncio
import inspect
import json
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError, describe, needs_extra
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.history.observer import Observer
from agentrt.models.clients import Clients
from agentrt.models.selection import Models
from agentrt.runtime.new_run import NewRun
from agentrt.runtime.notifier import Hook
from agentrt.runtime.turns import Resume
from agentrt.store.base import Store
from agentrt.store.records import Queue, RunRecord
from agentrt.store.statements import Connection
from agentrt.threads import finished, in_thread

T = TypeVar("T")
clients = Clients()  # shared by all runs of the process


@dataclass(frozen=True)
class Policy:
    """How a run is to be driven."""

    observers: Sequence[Observer] = ()
    on_waiting: Hook | None = None
    queue: Queue = ""  # if a worker drives it, of which kind
    resume: Resume | None = None  # for an earlier run of its thread that nothing else drives

    @property
    def owner(self) -> str:
        return "worker" if self.queue else "process"


@dataclass(frozen=True)
class Claim:
    """A run that this process has just come to own, with all that is needed to drive it."""

    store: Store
    run: RunRecord
    machine: Definition[Any]
    settings: Settings
    policy: Policy
    before: RunRecord | None = None  # as its last owner left it
    first_state: dict[str, Any] | None = None  # of a new run, which has nothing to read back


async def prepare(
    machine: Definition[Any], settings: Settings, run: RunRecord, deps: Any = None
) -> Settings:
    """Refuse what cannot work. The model is pinned by name, so that an upgrade keeps it.

    `deps` are the runtime's, for a run that was given none.
    """
    machine.check(settings)
    settings = await _with_deps(machine, settings, run, deps)
    name = await Models(clients, machine, settings).resolve_name()
    return replace(settings, model=name) if name and name != settings.model else settings


class NoDeps(UsageError):
    pass


async def _with_deps(
    machine: Definition[Any], settings: Settings, run: RunRecord, deps: Any
) -> Settings:
    if settings.deps is not None:
        deps = settings.deps
    elif settings.own_deps:
        raise NoDeps(
            f"Run {run.id} was given its own deps=, which are never stored, so it takes no others. "
            "Give them to resume again."
        )
    else:
        deps = machine.deps if deps is None else deps
        if inspect.isroutine(deps) or inspect.isclass(deps) or isinstance(deps, partial):
            try:
                deps = await in_thread(deps, json.loads(run.tags))
                deps = await deps if inspect.isawaitable(deps) else deps
            except Exception as error:
                problem = scrub(describe(error))
                raise UsageError(f"The function given as deps= failed: {problem}") from error
    if deps is not None:
        return replace(settings, deps=deps, has_deps=True)
    if settings.has_deps or machine.needs_deps:
        raise NoDeps(
            f"{machine.name} needs deps=, which are never stored. Give them to run or resume, or "
            "to the Runtime or the agent."
        )
    return settings


async def create(
    store: Store,
    new: NewRun,
    settings: Settings,
    policy: Policy,
    first: Callable[[Connection], object] = lambda db: None,
) -> Claim | None:
    """None if its id is taken. `first` may refuse, in the same transaction."""
    new.record.queue = policy.queue
    creation = store.create(new.record, new.batch, owner=policy.owner, first=first)
    run = await _locking(store, creation, lambda run: run)
    return Claim(store, run, new.machine, settings, policy, first_state=new.state) if run else None


async def take_over(
    store: Store,
    run: RunRecord,
    machine: Definition[Any],
    settings: Settings,
    policy: Policy,
    *,
    stored: str = "",
    crashes: int = 0,
    **how: Any,
) -> Claim:
    """`stored` are the settings to store, if they have changed. For `how`, see `Store.claim`."""
    claim = store.claim(
        run,
        owner=policy.owner,
        settings=stored,
        edges=json.dumps(machine.edges),
        cleans_up=int(machine.cleans_up or run.caller > 0),
        queue=policy.queue or ("local" if run.queue == "local" else ""),
        crashes=crashes,
        **how,
    )
    before, run = await _locking(store, claim, lambda claimed: claimed[1])
    return Claim(store, run, machine, settings, policy, before)


async def _locking(store: Store, write: Future[T], owned: Callable[[T], RunRecord | None]) -> T:
    """Await a write that takes a run's lock. If the caller is cancelled, the lock is let go."""
    try:
        return await finished(write)
    except asyncio.CancelledError:
        if run := owned(await finished(write)):
            store.unlock(run)
        raise


def with_tracing(store: Store, *observers: Observer | None) -> list[Observer]:
    found = list(filter(None, observers))
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{n}") for n in ("ENDPOINT", "TRACES_ENDPOINT")):
        try:
            with needs_extra("Tracing", "otel"):
                from agentrt.history.tracing import Tracing
            found.append(Tracing(store))
        except UsageError as missing:  # no reason to stop: the variable may be for another program
            logging.getLogger("agentrt").warning("%s", missing)
    return found
