"""eval."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from agentrt.cli import options
from agentrt.cli.output import INTERRUPTED, show, show_json, tell
from agentrt.core.errors import UsageError


@options.with_settings("eval", without=("budget", "review_plan", "temporal", "task_queue"))
@click.argument("cases", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--id", "name", metavar="ID", help="Name the evaluation. The same id again continues it."
)
@options.agent
@click.option(
    "--budget",
    "total",
    type=click.FloatRange(0),
    default=5.0,
    envvar="AGENTRT_BUDGET",
    show_default=True,
    metavar="USD",
    help="The most that all cases together may spend.",
)
@click.option(
    "--parallel",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    metavar="N",
    help="Cases at a time.",
)
@click.option(
    "--compare",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An earlier result, from --json or --output.",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Exit 1 if accuracy is below this.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the result as JSON.",
)
@options.runs_dir
@options.as_json
def evaluate(
    cases: Path,
    name: str | None,
    total: float,
    parallel: int,
    compare: Path | None,
    threshold: float | None,
    output: Path | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Run a file of questions with expected facts, and score the answers."""
    from rich.console import Console
    from rich.progress import Progress

    from agentrt.evaluation import cases as reading
    from agentrt.evaluation import runner, scoring
    from agentrt.runtime.driver import EXITING
    from agentrt.runtime.runtime import default as runtime
    from agentrt.store.ids import new_id

    if output and not output.parent.is_dir():
        raise UsageError(f"--output: there is no folder {output.parent}.")
    loaded, earlier = reading.load(cases), scoring.load_result(compare) if compare else None
    given = options.given(
        chosen | {"agent": chosen["agent"] or os.environ.get("AGENTRT_AGENT") or "research"}
    )
    machine, name = runtime.agents.get(given["agent"]), name or f"eval-{new_id()[:6]}"
    tell(f"Evaluation {name}: {len(loaded)} cases. If it is stopped, add --id {name} to continue.")
    try:
        with Progress(
            console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        ) as bar:
            task = bar.add_task("Cases", total=len(loaded))
            work = runner.run_cases(
                machine, loaded, name, total, parallel, given, lambda: bar.advance(task)
            )
            runs = runtime.loop.run(work, EXITING)
    except SystemExit:
        sys.exit(INTERRUPTED)
    result = scoring.score(name, loaded, runs, earlier)
    if as_json:
        show_json(result)
    else:
        show(scoring.table(result))
    if output:
        output.write_text(json.dumps(result, indent=2) + "\n")
    if threshold is not None and result["accuracy"] < threshold:
        tell(f"Accuracy {result['accuracy']:.2f} is below the threshold of {threshold:g}.")
        sys.exit(1)
