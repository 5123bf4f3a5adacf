"""approve, deny, resolve, cancel and delete."""

import click

from agentrt.cli import options
from agentrt.cli.output import as_data, show_json, tell
from agentrt.history.snapshot import Snapshot


def _recorded(run: Snapshot, what: str, as_json: bool) -> None:
    if as_json:
        show_json(as_data(run))
    others = ", ".join(waiting.call for waiting in run.waiting)
    carried_on = run.alive or run.settings.temporal
    advice = "The run carries on." if carried_on else f"Continue with: agentrt resume {run.id}"
    tell(f"{what}. {f'Still waiting: {others}. ' if others else ''}{advice}")


@click.command()
@click.argument("run")
@click.argument("call", required=False)
@options.runs_dir
@options.as_json
def approve(run: str, call: str | None, runs_dir: str | None, as_json: bool) -> None:
    """Allow a call that waits for approval."""
    _recorded(options.find_run(run, runs_dir).approve(call), "Approved", as_json)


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
@options.runs_dir
@options.as_json
def cancel(run: str, runs_dir: str | None, as_json: bool) -> None:
    """End a run for good, from any process."""
    cancelled = options.find_run(run, runs_dir).cancel()
    if as_json:
        show_json(as_data(cancelled))
    tell(f"Run {cancelled.id} is cancelled. Its finished work is kept, and can be forked.")


@click.command()
@click.argument("run")
@options.runs_dir
def delete(run: str, runs_dir: str | None) -> None:
    """Remove a run and its folder, and give the space back."""
    doomed = options.find_run(run, runs_dir)
    doomed.delete()
    backups = doomed.store.folder / ".backups" / doomed.id
    kept = (
        f" The earlier content of files that it wrote stays in {backups}."
        if backups.exists()
        else ""
    )
    tell(f"Run {doomed.id} is deleted.{kept}")
