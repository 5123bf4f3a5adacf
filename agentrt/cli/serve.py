"""ui."""

import click

from agentrt.cli import options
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
