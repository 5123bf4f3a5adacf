"""Takes runs from Temporal's queue, and offers them to an ordinary worker."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from agentrt.cluster.client import connect, wake
from agentrt.cluster.workflow import HEARTBEAT_TIMEOUT, RunPosition, RunWorkflow
from agentrt.core.errors import UsageError, describe
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.history.snapshot import Snapshot
from agentrt.store.base import Store
from agentrt.store.records import RunRecord
from agentrt.threads import in_thread

SHUTDOWN = timedelta(seconds=27)  # longer than a worker takes to drain
log = logging.getLogger("agentrt.runs")


class TemporalQueue:
    def __init__(self, store: Store, take: Callable[[RunRecord], Awaitable[object]]) -> None:
        self._store, self._take = store, take

    async def open(self, settings: Settings, max_runs: int) -> None:
        self._worker = Worker(
            await connect(settings.temporal),
            task_queue=settings.task_queue,
            workflows=[RunWorkflow],
            activities=[self.drive],
            max_concurrent_activities=max_runs,
            # Each open poll of a frozen worker can swallow a run for another heartbeat timeout.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=HEARTBEAT_TIMEOUT / 4,
            max_cached_workflows=0,  # a sticky queue would make a takeover wait for the dead worker
            graceful_shutdown_timeout=SHUTDOWN,
        )
        await self._worker.__aenter__()

    async def close(self) -> None:
        await self._worker.__aexit__(None, None, None)

    @activity.defn(name="agentrt.drive")
    async def drive(self, position: RunPosition) -> RunPosition:
        beating = asyncio.create_task(_beat())
        try:
            return await self._drive(position)
        except (Exception, asyncio.CancelledError) as error:  # cancelled: Temporal gave up on us
            log.error("Run %s will be tried again: %s", position.run_id, scrub(describe(error)))
            # The message stays here, as it could hold something of the run's.
            raise ApplicationError(
                type(error).__name__, category=ApplicationErrorCategory.BENIGN
            ) from None
        finally:
            beating.cancel()

    async def _drive(self, position: RunPosition) -> RunPosition:
        run = before = await self._read(position)
        if run and (run.status == "running" or run.is_ready(time.time())):
            try:
                await self._take(run)
            except UsageError as reason:
                log.warning("Run %s is left for another worker. %s", run.id, scrub(str(reason)))
            run = await self._read(position)
            if run and before and run.fence == before.fence:  # so it is offered again in a while
                return replace(position, waiting=True, wake_at=0.0)
        if run and run.status in ("waiting", "running"):
            return replace(position, waiting=True, wake_at=run.wake_at)
        if run and run.signals:
            await wake(Snapshot(self._store, run))
        return replace(position, waiting=False)

    async def _read(self, position: RunPosition) -> RunRecord | None:
        run = await in_thread(self._store.get, position.run_id)
        if run is None or run.uid != position.uid:
            gone = "Run %s is not in %s. It was deleted, or is in another database."
            log.warning(gone, position.run_id, self._store)
            return None
        return run if run.queue == "temporal" else None


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)
