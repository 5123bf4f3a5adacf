"""The result goes to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

import click

from agentrt.core.text import printable
from agentrt.history.snapshot import Snapshot
from agentrt.views import terminal, trajectory
from agentrt.views.wording import for_terminal

INTERRUPTED = 130
_EXIT = {"done": 0, "running": 0, "ready": 0, "waiting": 3, "interrupted": INTERRUPTED}


def show(lines: Iterable[str], *, err: bool = False) -> None:
    click.echo("\n".join(lines), err=err)


def show_json(value: Any, indent: int | None = 2) -> None:
    click.echo(json.dumps(value, indent=indent))  # ASCII, so no control code reaches a terminal


def as_data(run: Snapshot) -> dict[str, Any]:
    data = run.to_dict()
    for waiting in data["waiting"]:
        if waiting["reason"] == "budget":
            waiting["detail"] = for_terminal(waiting["detail"])
    return data | {"error": run.error and for_terminal(run.error)}


def tell(text: str) -> None:
    click.echo(printable(text), err=True)


def report(run: Snapshot, as_json: bool, detached: bool = False) -> int:
    """Print how a run ended, and give the exit status for it."""
    if as_json:
        show_json(as_data(run))
    elif run.status == "done":
        _show_output(run)
    elif detached:
        click.echo(run.id)
    status = terminal.paint(
        f"Run {run.id} {run.status}", terminal.COLOURS.get(run.status), bold=True
    )
    click.echo(f"\n{status}: {trajectory.totals(run.record)}", err=True)
    if run.cut_short:
        tell(f"The answer was cut short: {run.cut_short}.")
    if run.report_path:
        tell(f"The report is in {run.report_path}")
    for line in terminal.footer(run):
        click.echo(line, err=True)
    return _EXIT.get(run.status, 1)


def _show_output(run: Snapshot) -> None:
    text = printable(run.output_text)
    if run.report_path and sys.stdout.isatty() and not run.settings.imported:
        from rich.console import Console
        from rich.markdown import Markdown

        from agentrt.views.markdown import ReportParser

        markdown = Markdown("")
        markdown.parsed = ReportParser().parse(text)  # rich's own parser refuses links to files
        Console().print("", markdown, width=100)
    else:
        click.echo(text.removesuffix("\n"))


def keeping_stdout() -> AbstractContextManager[Any]:
    """While tools run, since what they print is not the result."""
    return redirect_stdout(sys.stderr)
