"""Submitting a run to Temporal, waking it, and following it through the store."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from agentrt.cluster.workflow import RunPosition, RunWorkflow
from agentrt.core.errors import AgentrtError, StoreError, UsageError, action
from agentrt.core.settings import Settings
from agentrt.core.text import one_line
from agentrt.history.observer import Observer
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import Batch
from agentrt.threads import in_thread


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


def refuse_commands(settings: Settings) -> None:
    for name, option in settings.options().items():
        if option.command and getattr(settings, name):
            raise UsageError(
                f"A worker runs no command that a submitted run names, so `{name}=` cannot be "
                "used. Put it in the agent's code."
            )


async def submit(run: Snapshot, observer: Observer, *, follow: bool) -> None:
    try:
        await _signal(run)
    except AgentrtError as error:
        raise AgentrtError(f"{error} Submit it again with: {action(run.id, 'resume')}") from None
    observer.begun(run.record)
    try:
        if follow:
            await _follow(run, observer)
    finally:
        observer.ended(run.record)


async def wake(run: Snapshot) -> None:
    with suppress(AgentrtError):  # the workflow also looks for answers by itself
        await _signal(run)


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


async def _follow(run: Snapshot, observer: Observer) -> None:
    step = run.record.step + 1
    seen = {(call.id, call.status) for call in run.open_calls}
    # A run that waits for nobody is asleep, or has an answer that a worker will pick up.
    while run.status == "running" or (run.status == "waiting" and not run.waiting):
        await asyncio.sleep(0.25)
        with suppress(StoreError):  # the workers outlast a restart of the database, and so do we
            await in_thread(run.refresh)
            news = [
                call
                for call in run.store.calls(run.record, step)
                if (call.id, call.status) not in seen
            ]
            seen.update((call.id, call.status) for call in news)
            step = run.record.step + 1
            observer.committed(run.record, Batch(calls=news))
