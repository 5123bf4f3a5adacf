"""memory add, list and forget."""

import click

from agentrt.cli import options
from agentrt.cli.output import show_json, tell
from agentrt.core.text import one_line, printable
from agentrt.sources import memory as stored
from agentrt.store.factory import open_store, runs_folder


@click.group()
def memory() -> None:
    """Keep notes that later runs recall."""


@memory.command()
@click.argument("text")
@click.option("--always", is_flag=True, help="Recall it whatever the goal is.")
@options.runs_dir
def add(text: str, always: bool, runs_dir: str | None) -> None:
    """Add a note, such as a preferred style."""
    tell(f"Kept as note {stored.add_note(open_store(runs_dir).folder, text, always=always)}.")


@memory.command("list")
@options.runs_dir
@options.as_json
def list_(runs_dir: str | None, as_json: bool) -> None:
    """List the notes."""
    notes = stored.notes(runs_folder(runs_dir))
    if as_json:
        return show_json([vars(note) for note in notes])
    for note in notes:
        click.echo(
            printable(
                f"{note.id:>3}  {note.date}  "
                f"{one_line(note.text, 2000)}{'  (always)' if note.always else ''}"
            )
        )
    if not notes:
        tell('There are no notes. Add one with: agentrt memory add "Prefer short reports."')


@memory.command()
@click.argument("number", type=int)
@options.runs_dir
def forget(number: int, runs_dir: str | None) -> None:
    """Remove the note with this number."""
    stored.forget_note(runs_folder(runs_dir), number)
    tell(f"Note {number} is forgotten.")
