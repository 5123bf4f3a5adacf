"""inspect, list and diff. These run none of a run's code."""

from itertools import islice
from pathlib import Path
from typing import Any

import click

from agentrt import private
from agentrt.cli import options
from agentrt.cli.output import as_data, show, show_json, tell
from agentrt.core.errors import UsageError
from agentrt.history.listing import STATUSES, matching
from agentrt.history.snapshot import Snapshot
from agentrt.store.factory import has_runs, open_store
from agentrt.views import comparison, details, terminal


@click.command()
@click.argument("run")
@click.option(
    "--step", type=int, metavar="N", help="One step: the exact requests, and the state after it."
)
@click.option("--changes", is_flag=True, help="With --step: only what changed in the state.")
@click.option("--call", metavar="CALL", help="One call, in full.")
@click.option(
    "--task", default="", metavar="N|TEXT", help="Only the calls of one task or sub-agent."
)
@click.option("--errors", is_flag=True, help="Only what failed, waits or was retried.")
@click.option("--follow", is_flag=True, help="Keep printing while the run is going.")
@click.option("--jsonl", is_flag=True, help="Print the journal as JSON Lines.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one self-contained page.",
)
@options.runs_dir
@options.as_json
def inspect(
    run: str,
    step: int | None,
    changes: bool,
    call: str | None,
    task: str,
    errors: bool,
    follow: bool,
    jsonl: bool,
    page: Path | None,
    runs_dir: str | None,
    as_json: bool,
) -> None:
    """Show what a run did, step by step."""
    found = options.find_snapshot(run, runs_dir)
    if changes and step is None:
        raise UsageError("--changes needs --step.")
    if follow:
        for line in terminal.follow(found):
            click.echo(line, err=as_json)
    if page:
        _write_page(found, page)
    if jsonl:
        for row in details.journal(found):
            show_json(row, indent=None)
    elif as_json:
        show_json(as_data(found) | _details(found, step, call))
    elif call:
        show(
            line
            for record in details.find_calls(found, call)
            for line in details.one_call(found, record)
        )
    elif step is not None:
        show(details.changes(found, step) if changes else details.one_step(found, step))
    elif not (follow or page):
        show(terminal.whole(found, task=task, errors=errors))


def _details(run: Snapshot, step: int | None, call: str | None) -> dict[str, object]:
    if call:
        return {
            "calls": [details.call_as_data(run, record) for record in details.find_calls(run, call)]
        }
    if step is None:
        return {}
    still_open = step == run.record.step + 1 and run.phase != "done"
    calls = [
        details.call_as_data(run, record) for record in run.store.calls(run.record, step, step)
    ]
    return {"step": step, "state": run.state(None if still_open else step), "calls": calls}


def _write_page(run: Snapshot, path: Path) -> None:
    from agentrt.views.html import run_page

    try:
        private.write(path, run_page(run).encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    tell(f"Wrote {path}")


@click.command("list")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="How many.",
)
@click.option(
    "--status",
    type=click.Choice(list(STATUSES), case_sensitive=False),
    metavar="STATUS",
    multiple=True,
    help=f"One of {', '.join(STATUSES)}.",
)
@options.tags("Only those with this tag.")
@click.option("--agent", "name", metavar="NAME", help="Only those of the agent with this name.")
@click.option("--thread", metavar="NAME", help="Only those of this thread.")
@click.option("--search", metavar="TEXT", help="In the goal or the id.")
@click.option("--since", metavar="AGE", help="Started in this time, such as 2h or 7d.")
@options.runs_dir
@options.as_json
def list_(
    limit: int, name: str | None, runs_dir: str | None, as_json: bool, **filters: Any
) -> None:
    """List runs, newest first."""
    if filters["thread"] and has_runs(runs_dir):
        filters["thread"] = options.thread_named(open_store(runs_dir), filters["thread"])
    found = matching(open_store(runs_dir), agent=name, **filters) if has_runs(runs_dir) else ()
    runs = list(islice(found, limit + 1))
    if as_json:
        show_json([run.summary() for run in runs[:limit]])
    elif runs:
        show(terminal.table(runs[:limit]))
    elif name or any(filters.values()):
        tell("No run matches.")
    else:
        tell('There are no runs yet. Start one with: agentrt start "your question"')
    if runs[limit:]:
        tell(f"These are the newest {limit}. For more, raise --limit.")


@click.command()
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="RUN")
@options.runs_dir
@options.as_json
def diff(first: str, second: str, runs_dir: str | None, as_json: bool) -> None:
    """Show where two runs part."""
    runs = [options.find_snapshot(name, runs_dir) for name in (first, second)]
    if as_json:
        show_json(comparison.compare(*runs))
    else:
        show(comparison.lines(*runs))
