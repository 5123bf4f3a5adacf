"""ui and worker: the commands that keep running."""

import click

from agentrt.cli import options
from agentrt.cli.output import tell
from agentrt.core.errors import needs_extra
from agentrt.store.factory import runs_folder


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port.  [default: any free one]",
)
@options.runs_dir
def ui(port: int, runs_dir: str | None) -> None:
    """See and answer all runs in a browser."""
    with needs_extra("agentrt ui", "ui"):
        from agentrt.views import server
    server.serve(
        runs_folder(runs_dir),
        port,
        lambda url: click.echo(
            f"Open {url}\nThe address holds a token, so keep it to yourself. Ctrl-C stops."
        ),
    )


@click.command(params=[options.SETTINGS["base_url"], options.SETTINGS["task_queue"]])
@click.option(
    "--temporal",
    required=True,
    envvar=["AGENTRT_TEMPORAL", "TEMPORAL_ADDRESS"],
    metavar="ADDRESS",
    help="The Temporal server.",
)
@click.option(
    "--agent",
    "agents",
    metavar="NAME",
    multiple=True,
    help="An agent to serve, besides the built-in ones.",
)
@click.option(
    "--max-runs",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    metavar="N",
    help="Runs at a time.",
)
@options.runs_dir
def worker(
    temporal: str,
    agents: tuple[str, ...],
    base_url: str | None,
    task_queue: str | None,
    max_runs: int,
    runs_dir: str | None,
) -> None:
    """Drive runs that are submitted through Temporal."""
    with needs_extra("agentrt worker", "temporal"):
        from agentrt.temporal_worker import serve
    serve(
        agents,
        {
            "temporal": temporal,
            "base_url": base_url,
            "task_queue": task_queue,
            "runs_dir": runs_dir,
        },
        max_runs,
        tell,
    )
