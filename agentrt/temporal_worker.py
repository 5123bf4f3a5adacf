"""A worker: takes runs from Temporal's queue and drives them with the ordinary driver."""

import asyncio
import json
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from agentrt.cluster.client import connect, refuse_commands
from agentrt.cluster.workflow import HEARTBEAT_TIMEOUT, RunPosition, RunWorkflow
from agentrt.core.catalog import BUILT_IN
from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError, describe
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.forks import USUAL, handling
from agentrt.history.snapshot import Snapshot
from agentrt.runtime import registry
from agentrt.runtime.driver import Driver
from agentrt.runtime.options import Options, configure
from agentrt.runtime.runtime import Runtime
from agentrt.runtime.scheduler import GRACE_SECONDS
from agentrt.store.records import Batch, RunRecord
from agentrt.store.statements import Commit
from agentrt.threads import finished, in_thread

DRAIN_SECONDS = 20  # for calls in flight, which fits the usual 30 s before a SIGKILL
LONGEST_SLEEP = 2  # seconds; a run that sleeps longer holds no worker


class _Activities:
    def __init__(self, agents: Sequence[str], options: Options, say: Callable[[str], None]) -> None:
        self.own = configure(Settings, options)
        self._runtime = Runtime(runs_dir=options.get("runs_dir"))
        self._store, self._say = self._runtime.store(), say
        self.machines: dict[str, Definition[Any]] = {}
        for spec in (*BUILT_IN, *agents):
            machine = registry.load(spec)
            if self.machines.setdefault(registry.short(spec), machine) is not machine:
                raise UsageError(f"Two agents are both called {registry.short(spec)}.")

    @activity.defn(name="agentrt.drive")
    async def drive(self, position: RunPosition) -> RunPosition:
        beating = asyncio.create_task(_beat())
        try:
            return await self._drive(position)
        except (Exception, asyncio.CancelledError) as error:  # cancelled: Temporal gave up on us
            self._say(f"Run {position.run_id} will be tried again: {scrub(describe(error))}")
            # The message stays here, as it could hold something of the run's.
            raise ApplicationError(
                type(error).__name__, category=ApplicationErrorCategory.BENIGN
            ) from None
        finally:
            beating.cancel()

    async def _drive(self, position: RunPosition) -> RunPosition:
        run = await in_thread(self._store.get, position.run_id)
        over = replace(position, waiting=False)
        if run is None or run.uid != position.uid:
            self._say(
                f"Run {position.run_id} is not in {self._store}. It was deleted, or "
                "is in another database."
            )
            return over
        settings = Settings.load(json.loads(run.settings))
        if run.status in ("done", "cancelled", "failed") or not settings.temporal:
            return over
        due = 0 < position.wake_at <= time.time()
        if run.status == "waiting" and run.signals == position.signals and not due:
            return position
        try:
            machine = self._machine(settings.agent)
            settings = await self._runtime.prepare(machine, self._settings(machine, run))
        except UsageError as error:
            await self._refuse(run, str(error))
            return over
        driver = await self._runtime.take_over(
            self._store, run, machine, settings, {}, steal=True, longest_sleep=LONGEST_SLEEP
        )
        stale = driver.run.signals != run.signals  # so the settings may have changed meanwhile
        draining = asyncio.create_task(_drain(driver))
        try:
            await driver.drive()
        finally:
            draining.cancel()
        status = Snapshot(self._store, driver.run).write_files().record.status
        self._say(f"Run {run.id} {status}")
        if status == "interrupted":
            return replace(position, waiting=True, wake_at=time.time())  # another worker's turn
        return replace(
            position,
            waiting=status == "waiting",
            signals=-1 if stale else driver.journal.inbox.version,
            wake_at=driver.scheduler.wake_at,
        )

    def _machine(self, spec: str) -> Definition[Any]:
        if machine := self.machines.get(registry.short(spec)):
            return machine
        raise UsageError(
            f"The worker does not serve the agent '{registry.short(spec)}'. Start "
            "it with --agent for that."
        )

    def _settings(self, machine: Definition[Any], run: RunRecord) -> Settings:
        settings = machine.settings.load(json.loads(run.settings))
        refuse_commands(settings)
        for name, option in settings.options().items():
            value: Any = getattr(settings, name) if option.path else ()
            for path in filter(None, value if option.item else [value]):
                if not Path(path).exists():
                    raise UsageError(
                        f"The worker cannot see {path}. Put it at the same path on every worker."
                    )
        return replace(settings, base_url=self.own.base_url, headers=self.own.headers)

    async def _refuse(self, run: RunRecord, reason: str) -> None:
        _, run = await finished(self._store.claim(run, steal=True))
        try:
            run.status, run.error = "failed", scrub(reason)
            await finished(self._store.write(Commit(run, Batch())))
        finally:
            self._store.unlock(run)
        self._say(f"Run {run.id} failed: {run.error}")


async def _drain(driver: Driver) -> None:
    await activity.wait_for_worker_shutdown()
    driver.scheduler.interrupt(DRAIN_SECONDS, exiting=True)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)


def serve(
    agents: Sequence[str], options: Options, max_runs: int, say: Callable[[str], None]
) -> None:
    """Until SIGTERM or Ctrl-C. Then calls in flight may finish, and runs go to other workers."""
    activities = _Activities(agents, options, say)

    async def work() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def drain() -> None:
            stop.set()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)  # a second signal ends it at once

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, drain)
        worker = Worker(
            await connect(activities.own.temporal),
            task_queue=activities.own.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.drive],
            max_concurrent_activities=max_runs,
            # Each open poll of a frozen worker can swallow a run for another heartbeat timeout.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=HEARTBEAT_TIMEOUT / 4,
            max_cached_workflows=0,  # a sticky queue would make a takeover wait for the dead worker
            graceful_shutdown_timeout=timedelta(seconds=DRAIN_SECONDS + GRACE_SECONDS + 2),
        )
        async with worker:
            say(f"Serving {', '.join(activities.machines)} on queue {activities.own.task_queue}.")
            await stop.wait()
            say("Draining.")

    with handling(USUAL):
        asyncio.run(work())
