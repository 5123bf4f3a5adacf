"""Submitting a run to Temporal, and waking it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from agentrt.cluster.workflow import RunPosition, RunWorkflow
from agentrt.core.errors import AgentrtError, action
from agentrt.core.text import one_line
from agentrt.history.snapshot import Snapshot
from agentrt.store import threads


async def connect(address: str) -> Client:
    """Namespace, TLS and API key come from Temporal's own TEMPORAL_* variables or profile."""
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        return await asyncio.wait_for(Client.connect(**config), 10)
    except (RuntimeError, TimeoutError, ValueError) as error:
        raise AgentrtError(
            f"Temporal at {address} could not be reached: "
            f"{one_line(str(error), 200) or 'no answer'}."
        ) from None


async def submit(run: Snapshot) -> None:
    try:
        await _signal(run)
    except AgentrtError as error:
        raise AgentrtError(f"{error} Submit it again with: {action(run.id, 'resume')}") from None


async def wake(run: Snapshot) -> None:
    """Once it has stopped for good, that means the next run of its thread."""
    stopped = run.record.status not in ("running", "waiting")
    queued = threads.later(run.store.query, run.record) if stopped else []
    later = next((one for one in queued if one.status in ("running", "waiting")), None)
    if not stopped or (later and later.queue == "temporal"):
        with suppress(AgentrtError):  # the workflow also looks for answers by itself
            await _signal(Snapshot(run.store, later) if later else run)


async def _signal(run: Snapshot) -> None:
    settings = run.settings
    client = await connect(settings.temporal)
    try:
        await client.start_workflow(
            RunWorkflow.run,
            RunPosition(run.id, run.record.uid),
            id=f"agentrt-{run.id}-{run.record.family}",
            task_queue=settings.task_queue,
            start_signal="wake",
            rpc_timeout=timedelta(seconds=10),
        )
    except RPCError as error:
        raise AgentrtError(
            f"Temporal at {settings.temporal} refused the run: {error.message}."
        ) from None
