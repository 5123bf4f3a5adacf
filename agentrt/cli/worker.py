"""worker."""

import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from agentrt.cli import options
from agentrt.cli.output import tell
from agentrt.core.catalog import BUILT_IN
from agentrt.core.errors import AgentrtError
from agentrt.core.text import one_line
from agentrt.database import close_all
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.views.wording import for_terminal

if TYPE_CHECKING:
    from agentrt.runtime.runtime import Runtime

_SETTINGS = ("base_url", "requests_per_minute", "task_queue")


_OPTIONS = (
    click.option(
        "--temporal",
        envvar=["AGENTRT_TEMPORAL", "TEMPORAL_ADDRESS"],
        metavar="ADDRESS",
        help="Take runs from this Temporal server, and not from this machine.",
    ),
    click.option(
        "--agent",
        "agents",
        metavar="NAME",
        multiple=True,
        help="An agent to serve.  [default: the built-in ones]",
    ),
    click.option(
        "--max-runs",
        type=click.IntRange(1),
        default=20,
        show_default=True,
        metavar="N",
        help="Runs at a time.",
    ),
    click.option(
        "--on-waiting",
        metavar="COMMAND",
        help="Run this when a person is needed, with the details as JSON on its input.",
    ),
)


def with_worker_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command(params=[options.SETTINGS[name] for name in _SETTINGS])
@with_worker_options
@options.runs_dir
def worker(agents: tuple[str, ...], **chosen: Any) -> None:
    """Drive the runs that are new, answered, due or without their owner."""
    import asyncio

    runtime = worker_runtime(agents, **chosen)

    async def work() -> None:
        async with runtime:
            tell(f"Serving {runtime.agents} from {chosen['temporal'] or runtime.store()}.")
            try:
                await asyncio.Event().wait()
            finally:
                tell("Draining.")

    until_stopped(runtime, work())


def worker_runtime(agents: tuple[str, ...], on_waiting: str | None, **chosen: Any) -> "Runtime":
    from agentrt.runtime.runtime import Runtime

    _log_to_stderr()
    served = dict.fromkeys([*(BUILT_IN if chosen.get("temporal") or not agents else ()), *agents])
    return Runtime(
        served, on_waiting=partial(_run_hook, on_waiting) if on_waiting else None, **chosen
    )


def until_stopped(runtime: "Runtime", work: Coroutine[Any, Any, None]) -> NoReturn:
    from agentrt.runtime.driver import EXITING

    with suppress(KeyboardInterrupt, SystemExit):
        runtime.loop.run(work, EXITING)
    sys.stdout.flush()
    close_all()
    os._exit(0)  # without waiting for threads that tools may have left running


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return for_terminal(super().format(record))


def _log_to_stderr() -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("agentrt")
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # the agent's own module may set up logging too


async def _run_hook(command: str, run: Snapshot, waiting: Waiting) -> None:
    from agentrt.tools.shell import run_command

    about = {"run_id": run.id, "agent": run.record.agent, "goal": run.goal, "tags": run.tags}
    status, output = await run_command(command, Path(), json.dumps(about | asdict(waiting)) + "\n")
    if status:
        raise AgentrtError(f"The command exited with status {status}: {one_line(output, 300)}")
