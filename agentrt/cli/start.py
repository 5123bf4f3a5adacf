"""start, resume and fork."""

import os
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

import click

from agentrt.cli import options, prompts
from agentrt.cli.output import INTERRUPTED, as_data, keeping_stdout, report, show_json, tell
from agentrt.core.errors import StoreError
from agentrt.database import close_all
from agentrt.views.progress import progress


@options.with_settings()
@click.argument("goal")
@click.option(
    "--id", "run_id", metavar="ID", help="Name the run. The same id and goal again continues it."
)
@options.agent
@options.detach
@options.thread
@click.option("--file", "files", metavar="PATH", multiple=True, help="Attach a picture or a PDF.")
@options.tags("Something to find it by.")
@options.runs_dir
@options.as_json
def start(goal: str, run_id: str | None, as_json: bool, **chosen: Any) -> None:
    """Start a run towards GOAL, by default of the research agent."""
    from agentrt.runtime.new_run import checked_goal
    from agentrt.runtime.runtime import default as runtime

    if not chosen["files"]:
        checked_goal(goal)
    given = options.with_thread(chosen, "research") | {"observer": progress()}
    machine = runtime.agents.get(str(given["agent"]))  # on the main thread, as a script would be
    _drive(runtime.arun(machine, goal, id=run_id, **given), given, as_json)


@options.with_settings()
@click.argument("run")
@options.agent
@options.detach
@options.runs_dir
@options.as_json
def resume(run: str, as_json: bool, **chosen: Any) -> None:
    """Continue a run, or show the result of a finished one.

    A run remembers its settings and its folder. Settings that are given here replace them.
    """
    given = options.given(chosen) | {"observer": progress()}
    found = options.find_run(run, chosen["runs_dir"])
    given["runs_dir"] = found.store.folder
    options.enter_folder(found)
    _drive(found.aresume(**given), given, as_json)


def _drive(work: Coroutine[Any, Any, Any], given: Any, as_json: bool) -> NoReturn:
    from agentrt.runtime.driver import EXITING
    from agentrt.runtime.runtime import default as runtime

    observer = given["observer"]
    try:
        with keeping_stdout():
            run = runtime.loop.run(work, EXITING)
            may_ask = not (as_json or given.get("detach"))
            while run.status == "waiting" and may_ask and prompts.answer(run):
                run = runtime.loop.run(run.aresume(), EXITING)
    except (KeyboardInterrupt, SystemExit, click.Abort):
        if observer.run_id:
            run = runtime.open_run(observer.run_id, runs_dir=given.get("runs_dir"))
            observer.ended(run.record)
            if run.alive and run.record.owner.startswith(
                "process"
            ):  # a second signal: it is this process
                run.alive, run.status = False, "interrupted"
            report(run, as_json)
        sys.stdout.flush()
        close_all()
        os._exit(INTERRUPTED)  # without waiting for threads that tools may have left running
    except StoreError as error:
        if as_json and observer.run_id:
            stopped = runtime.open_run(observer.run_id, runs_dir=given.get("runs_dir"))
            stopped.error = str(error)
            show_json(as_data(stopped))
        raise
    sys.exit(report(run, as_json, bool(given.get("detach"))))


@options.with_settings()
@click.argument("run")
@click.option(
    "--at", type=int, required=True, metavar="STEP", help="The last step to keep; 0 keeps none."
)
@click.option(
    "--set", "edits", metavar="NAME=JSON", multiple=True, help="Change a field of the state."
)
@click.option("--id", "run_id", metavar="ID", help="Name the new run.")
@options.agent
@options.runs_dir
@options.as_json
def fork(
    run: str, at: int, edits: tuple[str, ...], run_id: str | None, as_json: bool, **chosen: Any
) -> None:
    """Make a new run from a checkpoint of RUN."""
    state = options.assignments(edits)
    forked = options.find_run(run, chosen["runs_dir"]).fork(
        at, state=state, id=run_id, **options.given(chosen)
    )
    if as_json:
        show_json(as_data(forked))
    else:
        click.echo(forked.id)
    tell(f"Forked after step {at}. Continue with: agentrt resume {forked.id}")
