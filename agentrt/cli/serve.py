"""serve and ui."""

import os
import secrets
from collections.abc import Callable
from typing import Any

import click

from agentrt.cli import options
from agentrt.cli.output import tell
from agentrt.cli.worker import until_stopped, with_worker_options, worker_runtime
from agentrt.core.catalog import BUILT_IN
from agentrt.core.errors import UsageError
from agentrt.core.settings import Settings

LOOPBACK = ("127.0.0.1", "::1", "localhost")
SHORTEST_TOKEN = 16  # characters, once other machines can try it


def _port(default: int, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--port", type=click.IntRange(0, 65535), default=default, metavar="N", help=help
    )


@options.with_settings(without=("temporal",))
@with_worker_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@_port(8000, "The port, or 0 for any free one.  [default: 8000]")
@click.option(
    "--origin",
    "origins",
    metavar="URL",
    multiple=True,
    help="Another site whose pages may call the API.",
)
@click.option(
    "--max-budget",
    type=click.FloatRange(0),
    metavar="USD",
    help="The most that a request may raise a run's budget to.  [default: --budget]",
)
@options.runs_dir
def serve(
    agents: tuple[str, ...],
    host: str,
    port: int,
    origins: tuple[str, ...],
    max_budget: float | None,
    **chosen: Any,
) -> None:
    """Serve agents: a worker, an HTTP API, AG-UI and the console.

    Requests must carry AGENTRT_TOKEN. If that is not set, one is made up and printed.
    """
    from agentrt.server import create_app, guard, process

    token = os.environ.get("AGENTRT_TOKEN") or ""
    if token and len(token) < SHORTEST_TOKEN and host not in LOOPBACK:
        raise UsageError(f"With --host, AGENTRT_TOKEN needs {SHORTEST_TOKEN} characters or more.")
    made_up = "" if token else (token := secrets.token_urlsafe(24))
    own = {name: chosen.pop(name) for name in ("max_runs", "on_waiting", "runs_dir")}
    given = options.given(chosen)
    general = {name: value for name, value in given.items() if name in Settings.options()}
    runtime = worker_runtime(agents, **own, **general)
    served = [runtime.agents.get(spec) for spec in dict.fromkeys(agents or BUILT_IN)]
    particular = {name: value for name, value in given.items() if name not in general}
    app = create_app(
        runtime, token=token, agents=served, origins=origins, max_budget=max_budget, **particular
    )
    listener = process.listen(host, port)
    address = process.address(host, listener)

    async def work() -> None:
        async with runtime:
            click.echo(f"Open {address}/{guard.console_key(token)}/")
            tell(
                f"Serving {', '.join(one.name for one in served)} at {address}/api and /agui/NAME."
            )
            if made_up:
                tell(f"The token is {made_up}. Set AGENTRT_TOKEN to keep one across restarts.")
            if host not in LOOPBACK:
                tell("Other machines can connect. Put a proxy that speaks TLS in front of this.")
            await process.serve(app, listener)

    until_stopped(runtime, work())


@click.command()
@_port(0, "The port.  [default: any free one]")
@options.runs_dir
def ui(port: int, runs_dir: str | None) -> None:
    """See and answer all runs in a browser."""
    from agentrt.runtime.runtime import Runtime
    from agentrt.server import create_app, guard, process

    runtime, token = Runtime(runs_dir=runs_dir), secrets.token_urlsafe(24)
    app = process.only_for(LOOPBACK, create_app(runtime, token=token))
    listener = process.listen(LOOPBACK[0], port)
    click.echo(f"Open {process.address(LOOPBACK[0], listener)}/{guard.console_key(token)}/")
    click.echo("The address holds a token, so keep it to yourself. Ctrl-C stops.")
    until_stopped(runtime, process.serve(app, listener))
