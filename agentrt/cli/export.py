"""replay, report, export and import."""

import sys
from pathlib import Path

import click

from agentrt.cli import options
from agentrt.cli.output import as_data, show, show_json, tell
from agentrt.core.errors import UsageError
from agentrt.views import details


@click.command()
@click.argument("run", metavar="RUN|FILE")
@options.agent
@options.runs_dir
@options.as_json
def replay(run: str, agent: str | None, runs_dir: str | None, as_json: bool) -> None:
    """Check today's code against a recorded run.

    No model, tool or network is used. The exit status is 1 if anything differs.
    """
    from agentrt.runtime.runtime import default as runtime

    machine = runtime.agents.get(agent) if agent else None
    is_file = Path(run).is_file() or "/" in run
    difference = (
        runtime.replay_file(Path(run), machine)
        if is_file
        else options.find_run(run, runs_dir).replay(machine)
    )
    if as_json:
        show_json({"same": not difference, "difference": difference and vars(difference)})
    else:
        show(
            details.difference(
                str(
                    difference
                    or "The code makes the same calls and gets as far, with the same result."
                )
            )
        )
    sys.exit(1 if difference else 0)


@click.command()
@click.argument("run")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False), required=True, help="The file to write."
)
@options.runs_dir
def export(run: str, output: str, runs_dir: str | None) -> None:
    """Write a run, with its evidence, to one file."""
    if output == "-":
        raise UsageError("-o takes the name of a file.")
    options.find_run(run, runs_dir).export(output)
    tell(f"Wrote {output}. It holds everything that the run read and said.")


@click.command()
@click.argument("run")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False),
    required=True,
    help="The file to write: .md, .html, .docx or .pdf.",
)
@click.option(
    "--notes/--no-notes",
    default=True,
    help="Whether to keep code's remarks on the run, such as the tally of the check.",
)
@options.runs_dir
@options.as_json
def report(run: str, output: str, notes: bool, runs_dir: str | None, as_json: bool) -> None:
    """Write a research report to a file that can be handed on."""
    from agentrt.agents.research.report.files import save_report

    found = options.find_run(run, runs_dir)
    save_report(found, output, notes=notes)
    if as_json:
        show_json({"run_id": found.id, "file": output})
    tell(f"Wrote {output}.")


@click.command("import")
@click.argument("file")
@click.option("--id", "run_id", metavar="ID", help="Another id for it.")
@options.runs_dir
@options.as_json
def import_(file: str, run_id: str | None, runs_dir: str | None, as_json: bool) -> None:
    """Add an exported run."""
    from agentrt.runtime.runtime import import_run

    run = import_run(file, id=run_id, runs_dir=runs_dir)
    if as_json:
        show_json(as_data(run))
    else:
        click.echo(run.id)
    tell(f"Imported. See it with: agentrt inspect {run.id}")
