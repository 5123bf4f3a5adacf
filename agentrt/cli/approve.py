"""approve, deny, resolve and send."""

import click

from agentrt.cli import options
from agentrt.cli.output import as_data, show_json, tell
from agentrt.history.snapshot import Snapshot
from agentrt.views import terminal


def _recorded(run: Snapshot, what: str, as_json: bool) -> None:
    if as_json:
        show_json(as_data(run))
    others = ", ".join(waiting.call for waiting in run.waiting)
    carried_on = run.alive or run.status == "done" or terminal.carries_on(run)
    advice = "The run carries on." if carried_on else f"Continue with: agentrt resume {run.id}"
    tell(f"{what}. {f'Still waiting: {others}. ' if others else ''}{advice}")


@click.command()
@click.argument("run")
@click.argument("call", required=False)
@click.option("--set", "edits", metavar="ARGUMENT=JSON", multiple=True, help="Change an argument.")
@options.runs_dir
@options.as_json
def approve(
    run: str, call: str | None, edits: tuple[str, ...], runs_dir: str | None, as_json: bool
) -> None:
    """Allow a call that waits for approval."""
    arguments = options.assignments(edits)
    _recorded(
        options.find_run(run, runs_dir).approve(call, arguments=arguments), "Approved", as_json
    )


@click.command()
@click.argument("run")
@click.argument("call", required=False)
@click.option("--reason", default="", metavar="TEXT", help="The model is told this.")
@options.runs_dir
@options.as_json
def deny(run: str, call: str | None, reason: str, runs_dir: str | None, as_json: bool) -> None:
    """Refuse a call that waits for approval."""
    _recorded(options.find_run(run, runs_dir).deny(call, reason), "Denied", as_json)


@click.command()
@click.argument("run")
@click.argument("call", required=False)
@click.option(
    "--result", metavar="TEXT", help="It happened, with this result; or the answer to a question."
)
@click.option("--retry", is_flag=True, help="It did not happen. Run it again.")
@click.option("--fail", metavar="TEXT", help="It did not happen. Record this error.")
@options.runs_dir
@options.as_json
def resolve(
    run: str,
    call: str | None,
    result: str | None,
    retry: bool,
    fail: str | None,
    runs_dir: str | None,
    as_json: bool,
) -> None:
    """Settle a call in doubt, or answer a question."""
    _recorded(
        options.find_run(run, runs_dir).resolve(call, result=result, retry=retry, fail=fail),
        "Resolved",
        as_json,
    )


@click.command()
@click.argument("run")
@click.argument("text")
@click.option("--topic", default="", metavar="TOPIC", help="The one that the run receives on.")
@click.option("--key", metavar="KEY", help="The same key twice is one message.")
@options.runs_dir
@options.as_json
def send(
    run: str, text: str, topic: str, key: str | None, runs_dir: str | None, as_json: bool
) -> None:
    """Send a run a message. It is kept until the run receives it."""
    _recorded(options.find_run(run, runs_dir).send(text, topic=topic, key=key), "Sent", as_json)
