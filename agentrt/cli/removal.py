"""cancel, delete and prune."""

import click

from agentrt.cli import options
from agentrt.cli.output import as_data, keeping_stdout, show, show_json, tell
from agentrt.core.text import count
from agentrt.views import terminal


@click.command()
@click.argument("run")
@click.option("--force", is_flag=True, help="Without the calls that would undo its work.")
@options.runs_dir
@options.as_json
def cancel(run: str, force: bool, runs_dir: str | None, as_json: bool) -> None:
    """End a run and its children for good, from any process."""
    options.enter_folder(found := options.find_run(run, runs_dir))
    with keeping_stdout():
        found.cancel(force=force)
    if as_json:
        show_json(as_data(found))
    if found.status == "cancelled":
        tell(f"Run {found.id} is cancelled. Its finished work is kept, and can be forked.")
    else:
        tell(f"Run {found.id} is cancelled, but its clean-up has stopped. To skip it, add --force.")
    for line in terminal.footer(found):
        click.echo(line, err=True)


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


@click.command()
@click.option("--older-than", required=True, metavar="AGE", help="Since it ended, such as 30d.")
@click.option("--dry-run", is_flag=True, help="Only list them.")
@options.runs_dir
@options.as_json
def prune(older_than: str, dry_run: bool, runs_dir: str | None, as_json: bool) -> None:
    """Remove the old runs that are done or cancelled."""
    from agentrt.runtime.runtime import prune

    ids = prune(older_than, dry_run=dry_run, runs_dir=runs_dir)
    if as_json:
        show_json(ids)
    elif ids:
        show(ids)
    tell(f"{count(len(ids), 'run')} {'would be deleted' if dry_run else 'deleted'}.")
