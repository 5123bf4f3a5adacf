"""eval."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from agentrt.cli import options
from agentrt.cli.output import INTERRUPTED, keeping_stdout, show, show_json, tell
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
@click.option(
    "--submission",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the answers in DeepResearch Bench's format, and score nothing.",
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
    submission: Path | None,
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

    for option, path in {"--output": output, "--submission": submission}.items():
        if path and not path.parent.is_dir():
            raise UsageError(f"{option}: there is no folder {path.parent}.")
        if path and path.exists() and path.samefile(cases):
            raise UsageError(f"{option} would replace the cases. Choose another name.")
    if submission and (compare or output or threshold is not None):
        raise UsageError("--submission scores nothing: drop --compare, --threshold and --output.")
    loaded = reading.load(cases, scored=not submission)
    earlier = scoring.load_result(compare) if compare else None
    given = options.given(
        chosen | {"agent": chosen["agent"] or os.environ.get("AGENTRT_AGENT") or "research"}
    )
    source = click.get_current_context().get_parameter_source("total")
    given["dollars_capped"] = source is not ParameterSource.DEFAULT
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
            with keeping_stdout():
                runs = runtime.loop.run(work, EXITING)
    except SystemExit:
        sys.exit(INTERRUPTED)
    if submission:
        from agentrt.evaluation.submission import write

        _report_submission(submission, write(submission, name, loaded, runs), as_json)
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


def _report_submission(path: Path, result: dict[str, Any], as_json: bool) -> NoReturn:
    if as_json:
        show_json(result)
    for one in result["unfinished"]:
        tell(f"Question {one['id']} is {one['status']}. See: agentrt inspect {one['run_id']}")
    tell(f"Wrote {result['written']} of {result['total']} articles to {path}.")
    sys.exit(1 if result["unfinished"] else 0)
