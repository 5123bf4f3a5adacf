"""`Runtime`: what a process holds for its runs, and how it creates a run or takes one over."""

import asyncio
import json
import logging
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError, needs_extra
from agentrt.core.settings import Settings
from agentrt.history.observer import Observer
from agentrt.history.replay import Difference
from agentrt.history.snapshot import Snapshot
from agentrt.models.clients import Clients
from agentrt.models.selection import Models
from agentrt.runtime import registry
from agentrt.runtime.driver import Driver, Policy
from agentrt.runtime.new_run import NewRun
from agentrt.runtime.options import LAUNCH_OPTIONS, Options, configure, to_json
from agentrt.runtime.run import Run, cluster
from agentrt.runtime.sync import BackgroundLoop
from agentrt.store.base import Store
from agentrt.store.factory import has_runs, new_store, open_store, runs_folder
from agentrt.store.records import RunRecord
from agentrt.threads import finished, in_thread

T = TypeVar("T")


class Runtime:
    """Runs and resumes agents. `Machine.run` and `open_run` use a default one.

    agents: those that it finds by name, such as ones that a function has made.
    runs_dir: where runs are kept, unless a call names another folder.
    """

    # Every runtime of a process shares these, since a connection works on one event loop only.
    loop = BackgroundLoop()
    clients = Clients()

    def __init__(
        self, agents: Iterable[Definition[Any]] = (), *, runs_dir: str | Path | None = None
    ) -> None:
        self.agents = registry.Registry(agents)
        self._runs_dir = runs_dir and runs_folder(runs_dir)
        self._store: Store | None = None  # the last one used, held so that it stays open

    def store(self, runs_dir: str | Path | None = None, *, create: bool = True) -> Store:
        store = self._store = open_store(runs_dir or self._runs_dir, create=create)
        return store

    def run(self, agent: Definition[Any] | str, goal: Any, /, **options: Any) -> Run:
        return self.loop.run(self.arun(agent, goal, **options))

    async def arun(
        self, agent: Definition[Any] | str, goal: Any, /, *, id: str | None = None, **options: Any
    ) -> Run:
        if isinstance(agent, str):
            if ":" in agent:
                options["agent"] = registry.absolute(agent)
            agent = await in_thread(self.agents.get, agent)  # its code may run a loop of its own
        return await self.launch(self.store(options.get("runs_dir")), agent, goal, id, options)

    def resume(self, run: str, **options: Any) -> Run:
        return self.loop.run(self.aresume(run, **options))

    async def aresume(
        self, run: str, *, machine: Definition[Any] | None = None, **options: Any
    ) -> Run:
        found = self.open_run(run, runs_dir=options.get("runs_dir"))
        shares_name = machine and machine.name == found.record.agent and not options.get("agent")
        if machine and shares_name and not registry.may_resume(machine, found):
            raise UsageError(
                f"Run {found.id} belongs to another agent called {machine.name}. Give each a "
                "name=. To insist, name this one with `agent=`."
            )
        return await self.continue_run(found, machine, options)

    def open_run(self, run: str, *, runs_dir: str | Path | None = None) -> Run:
        """The run with exactly this id, or the newest for "last"."""
        store = self.store(runs_dir, create=False)
        return Run(self, store, store.find(run))

    def list_runs(self, limit: int = 50, *, runs_dir: str | Path | None = None) -> list[Run]:
        """The newest runs first."""
        if not has_runs(runs_dir or self._runs_dir):
            return []
        store = self.store(runs_dir)
        return [Run(self, store, record) for record in store.runs(limit)]

    def import_run(
        self, path: str | Path, *, id: str | None = None, runs_dir: str | Path | None = None
    ) -> Run:
        """Add an exported run, whole or not at all."""
        from agentrt.history.archive import Archive

        archive, store = Archive(Path(path), registry.built_in_settings()), self.store(runs_dir)
        return Run(self, store, archive.add_to(store, id)).write_files()

    def replay_file(self, path: Path, machine: Definition[Any] | None) -> Difference | None:
        """Replay an exported run without adding it to the user's own."""
        from agentrt.history.archive import Archive

        archive = Archive(path, registry.built_in_settings())
        with TemporaryDirectory() as folder:
            store = new_store(Path(folder))
            return Run(self, store, archive.add_to(store, None, same_family=True)).replay(machine)

    # The rest is for handles on runs, workers and test tools.

    async def launch(
        self, store: Store, machine: Definition[Any], goal: Any, id: str | None, options: Options
    ) -> Run:
        """Start a run, or continue the one with this id if it has the same goal."""
        registry.refuse_while_importing()
        _refuse_unknown(machine, options)
        spec = options.get("agent") or registry.locate(machine)
        settings = configure(machine.settings, {**options, "agent": spec})
        new = NewRun(machine, goal, id)
        if not (id and store.get(id)) and (
            record := await self._start(store, new, machine, settings, options)
        ):
            return Run(self, store, record, machine, options).write_files()
        earlier = Snapshot(store, store.find(new.record.id))
        new.require_same(earlier, settings, insist=bool(options.get("agent")))
        return await self.continue_run(earlier, machine, options)

    async def _start(
        self,
        store: Store,
        new: NewRun,
        machine: Definition[Any],
        settings: Settings,
        options: Options,
    ) -> RunRecord | None:
        """The run as it is left, or None if another process has just taken its id."""
        if settings.temporal:
            cluster().refuse_commands(settings)
            new.record.status, new.record.settings = "interrupted", to_json(settings)
            record = await finished(store.create(new.record, new.batch))
            return record and await _submit(Snapshot(store, record), settings, options)
        settings = await self.prepare(machine, settings)
        new.record.settings = to_json(settings)
        creation = store.create(new.record, new.batch, own=True)
        if record := await _locking(store, creation, lambda record: record):
            policy = Policy(_observers(store, options))
            await Driver(machine, store, record, settings, self.clients, policy).drive(new.state)
        return record

    async def continue_run(
        self, run: Snapshot, machine: Definition[Any] | None, options: Options
    ) -> Run:
        """Without a `machine`, its code is found by its name or its spec."""
        registry.refuse_while_importing()
        store, record, insist = run.store, run.record, options.get("agent")
        if record.status in ("done", "cancelled"):
            return Run(self, store, record, machine, options).write_files()
        temporal = options.get("temporal")
        if run.settings.temporal if temporal is None else temporal:
            record = await _submit(run, self.settings_for(run, machine, options), options)
            return Run(self, store, record, machine, options).write_files()
        store.refuse_if_alive(record)  # before any slow import, so that the refusal is immediate
        machine = machine or await in_thread(self.agents.of_run, run, insist)
        if machine.name != record.agent and not insist:
            raise UsageError(
                f"Run {run.id} belongs to {record.agent}, not {machine.name}. To insist, name it "
                "with `agent=`."
            )
        settings = await self.prepare(machine, self.settings_for(run, machine, options))
        driver = await self.take_over(store, record, machine, settings, options)
        await driver.drive()
        return Run(self, store, driver.run, machine, options).write_files()

    def settings_for(
        self, run: Snapshot, machine: Definition[Any] | None, options: Options
    ) -> Settings:
        """A stored run's, changed by the options. Its code is loaded only if they need that."""
        given = {name for name, value in options.items() if value is not None}
        if not machine and given - LAUNCH_OPTIONS - Settings.options().keys():
            machine = self.agents.of_run(run, options.get("agent"))
        if machine:
            stored = json.loads(run.record.settings)
            stored = {k: v for k, v in stored.items() if k not in Settings.__dataclass_fields__}
            _refuse_unknown(machine, stored | {name: options[name] for name in given})
        return configure(machine.settings if machine else Settings, options, run.record.settings)

    async def prepare(self, machine: Definition[Any], settings: Settings) -> Settings:
        """Refuse what cannot work. The model is pinned by name, so that an upgrade keeps it."""
        machine.check(settings)
        name = await Models(self.clients, machine, settings).resolve_name()
        return replace(settings, model=name) if name and name != settings.model else settings

    async def take_over(
        self,
        store: Store,
        run: RunRecord,
        machine: Definition[Any],
        settings: Settings,
        options: Options,
        *,
        steal: bool = False,
        longest_sleep: float = math.inf,
    ) -> Driver:
        """Become a run's owner. `steal` is for a worker, which knows that the last has stopped
        responding, and whose settings, such as its model's address, are not to be stored."""
        stored = "" if steal else to_json(settings)
        claim = store.claim(run, steal=steal, settings=stored, edges=json.dumps(machine.edges))
        before, run = await _locking(store, claim, lambda claimed: claimed[1])
        policy = Policy(_observers(store, options), not store.may_still_act(before), longest_sleep)
        driver = Driver(machine, store, run, settings, self.clients, policy)
        if before.status == "running":
            driver.journal.note("crashed", f"{before.owner} ended without saving")
        if before.owner:
            driver.journal.note("resumed", f"by {run.owner}")
        return driver


def _refuse_unknown(machine: Definition[Any], options: Options) -> None:
    """To accept one and do nothing would let the user think that it had applied."""
    for name in options.keys() - LAUNCH_OPTIONS - machine.settings.options().keys():
        others = (kind.options() for kind in registry.built_in_settings())
        if options[name] is not None and not any(name in known for known in others):
            raise UsageError(f"There is no option called {name}.")
        if options[name]:
            raise UsageError(f"`{name}=` has no effect on {machine.name}.")


async def _locking(store: Store, write: Future[T], owned: Callable[[T], RunRecord | None]) -> T:
    """Await a write that takes a run's lock. If the caller is cancelled, the lock is let go."""
    try:
        return await finished(write)
    except asyncio.CancelledError:
        if run := owned(await finished(write)):
            store.unlock(run)
        raise


async def _submit(run: Snapshot, settings: Settings, options: Options) -> RunRecord:
    """Hand a run to Temporal's workers, and follow it unless the caller detaches."""
    cluster().refuse_commands(settings)
    await finished(run.store.queue(run.record, to_json(settings, run.record.settings)))
    observer = options.get("observer") or Observer()
    await cluster().submit(run.refresh(), observer, follow=not options.get("detach"))
    return run.record


def _observers(store: Store, options: Options) -> list[Observer]:
    observers = [options["observer"]] if options.get("observer") else []
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{n}") for n in ("ENDPOINT", "TRACES_ENDPOINT")):
        try:
            with needs_extra("Tracing", "otel"):
                from agentrt.history.tracing import Tracing
            observers.append(Tracing(store))
        except UsageError as missing:  # no reason to stop: the variable may be for another program
            logging.getLogger("agentrt").warning("%s", missing)
    return observers


default = Runtime()
open_run, list_runs, import_run = default.open_run, default.list_runs, default.import_run
