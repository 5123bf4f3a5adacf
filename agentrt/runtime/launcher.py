"""Starts and continues runs: in this process, or by handing them to a worker."""

import asyncio
import json
import time
from dataclasses import replace
from functools import partial
from typing import Any

from agentrt.core.definition import Definition
from agentrt.core.errors import NotOwner, UsageError
from agentrt.core.settings import Settings
from agentrt.history.snapshot import Snapshot
from agentrt.models import files
from agentrt.runtime import claims, following, registry
from agentrt.runtime.claims import Claim, Policy
from agentrt.runtime.driver import Driver
from agentrt.runtime.local_queue import LocalQueue
from agentrt.runtime.new_run import NewRun
from agentrt.runtime.notifier import Hook
from agentrt.runtime.options import (
    LAUNCH_OPTIONS,
    Options,
    configure,
    inherited,
    lacking,
    refuse_commands,
    to_json,
    unstored,
)
from agentrt.runtime.run import cluster
from agentrt.runtime.worker import Worker
from agentrt.store import signals, threads
from agentrt.store.base import Store
from agentrt.store.records import Queue, RunRecord
from agentrt.threads import finished, in_thread

Launched = tuple[RunRecord, Definition[Any] | None]  # as it is left, and its code if that is known


class Launcher:
    def __init__(self, agents: registry.Registry, on_waiting: Hook | None, deps: Any) -> None:
        self._agents, self.on_waiting, self.deps = agents, on_waiting, deps
        self.worker: Worker | None = None  # while this process is one
        self.queue: LocalQueue | None = None

    async def launch(
        self, store: Store, machine: Definition[Any], goal: Any, id: str | None, options: Options
    ) -> Launched:
        """Start a run, or continue the one with this id if it has the same goal."""
        _refuse_unknown(machine, options)
        spec = options.get("agent") or registry.locate(machine)
        attached = await in_thread(files.load, options["files"]) if options.get("files") else ()
        while True:  # again only if another run has just taken its id, or its turn in the thread
            thread, previous = threads.find(store, options.get("thread"))
            given = {**options, "agent": spec}
            given |= inherited(machine.settings, previous.settings, options) if previous else {}
            settings = configure(machine.settings, given)
            tags, inherit = options.get("tags"), options.get("inherit_tags", True)
            new = NewRun(machine, goal, id, tags, attached, thread, previous, inherit)
            if id and store.get(id):
                break
            if id and not thread and threads.has_name(store.query, id):
                raise UsageError(f"{id} is the name of a thread. Choose another `id=`.")
            self._remember(new.record, machine, options)
            start = self._submit if settings.temporal or options.get("detach") else self._start
            if record := await start(store, new, settings, options):
                return record, machine
        earlier = Snapshot(store, store.find(new.record.id))
        new.require_same(earlier, settings, insist=bool(options.get("agent")))
        return await self.continue_run(earlier, machine, options, again=True)

    async def _start(
        self, store: Store, new: NewRun, settings: Settings, options: Options
    ) -> RunRecord | None:
        """The run as it is left, or None if another process has just taken its id."""
        claim = await self._create(store, new, settings, self._policy(store, new.machine, options))
        return await self._drive(claim, options) if claim else None

    async def _submit(
        self, store: Store, new: NewRun, settings: Settings, options: Options
    ) -> RunRecord | None:
        queue, worker, ours = _queue_for(store, settings), self.worker, self.queue
        if queue == "local" and ours and worker and new.machine in worker.agents:
            with ours.place() as has_place:
                if has_place and store is worker.store:  # which spares a commit and a poll
                    policy = replace(
                        self._policy(store, new.machine, options), queue=queue, resume=None
                    )
                    if claim := await self._create(store, new, settings, policy):
                        ours.spawn(claim.run, worker.drive(claim))
                    return replace(claim.run) if claim else None
        if queue == "local":
            new.machine.check(settings)
        run = new.record
        run.status, run.wake_at, run.queue = "waiting", run.created, queue
        run.settings = to_json(settings)
        if not await finished(store.create(run, new.batch, first=partial(threads.join, run))):
            return None
        return await _handed_over(Snapshot(store, run), options)

    async def continue_run(
        self,
        run: Snapshot,
        machine: Definition[Any] | None,
        options: Options,
        *,
        again: bool = False,
    ) -> Launched:
        """Without a `machine`, its code is found by its name or its spec. `again` says that this
        only repeats a start, which is no reason to wake a run that a worker has."""
        registry.refuse_within_a_run()
        store, record = run.store, run.record
        if record.finished:
            return record, machine
        if record.caller:
            await self.continue_run(Snapshot(store, store.root(record)), None, options)
            return run.refresh().record, machine
        while run.alive and store.is_being_released(record):
            await asyncio.sleep(0.02)
        self._remember(record, machine, options)
        temporal = options.get("temporal")
        if options.get("detach") or (run.settings.temporal if temporal is None else temporal):
            settings = self.settings_for(run, machine, options)
            queue, stored = _queue_for(store, settings), to_json(settings, record.settings)
            in_hand = record.queue == queue and record.status in ("running", "waiting")
            if not (again and in_hand and stored == record.settings):
                await finished(signals.hand_over(store, record, queue, stored))
            return await _handed_over(run.refresh(), options), machine
        try:
            store.refuse_if_alive(record)  # before any slow import, so that it is refused at once
            machine = machine or await in_thread(self._agents.of_run, run, options.get("agent"))
            claim = await self._take_over(run, machine, options)
        except NotOwner:
            if not self._can_follow(run.refresh(), machine, options):
                raise
            return await _follow(run, options), machine
        return await self._drive(claim, options), machine

    def settings_for(
        self, run: Snapshot, machine: Definition[Any] | None, options: Options
    ) -> Settings:
        """A stored run's, changed by the options. Its code is loaded only if they need that."""
        given = {name for name, value in options.items() if value is not None}
        if not machine and given - LAUNCH_OPTIONS - Settings.options().keys():
            machine = self._agents.of_run(run, options.get("agent"))
        if machine:
            stored = json.loads(run.record.settings)
            stored = {k: v for k, v in stored.items() if k not in Settings.__dataclass_fields__}
            _refuse_unknown(machine, stored | {name: options[name] for name in given})
        return configure(machine.settings if machine else Settings, options, run.record.settings)

    async def _take_over(self, run: Snapshot, machine: Definition[Any], options: Options) -> Claim:
        if machine.name != run.record.agent and not options.get("agent"):
            raise UsageError(
                f"Run {run.id} belongs to {run.record.agent}, not {machine.name}. To insist, name "
                "it with `agent=`."
            )
        settings = self.settings_for(run, machine, options)
        settings = await claims.prepare(machine, settings, run.record, self.deps)
        policy = self._policy(run.store, machine, options)
        return await claims.take_over(
            run.store, run.record, machine, settings, policy, stored=to_json(settings)
        )

    def _can_follow(self, run: Snapshot, machine: Definition[Any] | None, options: Options) -> bool:
        """A worker often gets to an answered run first, and then does all that was asked."""
        if not run.record.owner.startswith("worker"):
            return False
        wanted = to_json(self.settings_for(run, machine, options), run.record.settings)
        return bool(json.loads(wanted) == json.loads(run.record.settings))

    async def _drive(self, claim: Claim, options: Options) -> RunRecord:
        await Driver(claim).drive()
        if not claim.run.is_ready(time.time()):
            return claim.run
        run = Snapshot(claim.store, claim.run).refresh()
        try:  # something came just as it stopped to wait
            return (await self.continue_run(run, claim.machine, options))[0]
        except NotOwner:
            return await _follow(run, options)

    async def _create(
        self, store: Store, new: NewRun, settings: Settings, policy: Policy
    ) -> Claim | None:
        settings = await claims.prepare(new.machine, settings, new.record, self.deps)
        new.record.settings = to_json(settings)
        return await claims.create(store, new, settings, policy, partial(threads.join, new.record))

    def _policy(self, store: Store, machine: Definition[Any], options: Options) -> Policy:
        async def resume(earlier: Snapshot) -> None:
            """It may be another user's, so it is lent only the model, and never the deps."""
            same = machine.name == earlier.record.agent and registry.may_resume(machine, earlier)
            lent = lacking(earlier.settings, options)
            needed = {k: v for k, v in lent.items() if getattr(earlier.settings, k)}
            await self.continue_run(earlier, machine if same else None, needed)

        observers = claims.with_tracing(store, options.get("observer"))
        return Policy(observers, self.on_waiting, resume=resume)

    def _remember(self, run: RunRecord, machine: Definition[Any] | None, options: Options) -> None:
        if self.queue:
            self.queue.reconsider(run)
        if self.worker:
            self.worker.remember(run, unstored(machine.settings if machine else Settings, options))


def _refuse_unknown(machine: Definition[Any], options: Options) -> None:
    """To accept one and do nothing would let the user think that it had applied."""
    for name in options.keys() - LAUNCH_OPTIONS - machine.settings.options().keys():
        others = (kind.options() for kind in registry.built_in_settings())
        if options[name] is not None and not any(name in known for known in others):
            raise UsageError(f"There is no option called {name}.")
        if options[name]:
            raise UsageError(f"`{name}=` has no effect on {machine.name}.")


def _queue_for(store: Store, settings: Settings) -> Queue:
    if settings.temporal or store.shared:
        refuse_commands(settings)
    return "temporal" if settings.temporal and cluster() else "local"


async def _handed_over(run: Snapshot, options: Options) -> RunRecord:
    if run.record.queue == "temporal":
        await cluster().submit(run)
    return await _follow(run, options)


async def _follow(run: Snapshot, options: Options) -> RunRecord:
    """Show a run that a worker has, as if it were driven here, unless the caller detaches."""
    if observer := options.get("observer"):
        observer.begun(run.record)
    try:
        if not options.get("detach"):
            await following.until(run, following.would_return, observer)
    finally:
        if observer:
            observer.ended(run.record)
    return run.record
