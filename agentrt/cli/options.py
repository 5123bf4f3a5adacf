"""Options that several commands share. None has a default here: the library owns those."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from agentrt.runtime import loading
from agentrt.runtime.run import Run
from agentrt.store.opening import open_store

F = TypeVar("F", bound=Callable[..., Any])


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            option(command)
        return command

    return apply


def _flag(name: str, text: str) -> Callable[[F], F]:
    return click.option(name, is_flag=True, default=None, help=text)


def _or_the_groups(ctx: click.Context, _: click.Parameter, value: str | None) -> str | None:
    return value or ctx.find_root().params.get("runs_dir")


runs_dir = click.option(
    "--runs-dir",
    metavar="DIR",
    callback=_or_the_groups,
    help="Where runs are kept.  [default: ./runs]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
agent = click.option(
    "--agent",
    metavar="NAME",
    help="research (the default), assistant, FILE.py:NAME or MODULE:NAME.",
)
base_url = click.option(
    "--base-url", metavar="URL", help="A compatible model server. It needs no key."
)
task_queue = click.option(
    "--task-queue", metavar="NAME", help="The Temporal task queue.  [default: agentrt]"
)

model = _group(
    click.option(
        "--model",
        metavar="NAME",
        help="claude-..., openai:NAME, or none to research without one.  "
        "[default: the newest Sonnet]",
    ),
    base_url,
    click.option(
        "--phase-model",
        "phase_models",
        metavar="PHASE=NAME",
        multiple=True,
        help="Another model for one phase.",
    ),
    click.option(
        "--effort",
        metavar="LEVEL",
        help="How hard the model thinks: low, medium, high, xhigh or max.",
    ),
    click.option(
        "--context-window",
        type=int,
        metavar="TOKENS",
        help="The model's window, if it is not a known one.",
    ),
    click.option(
        "--model-timeout",
        type=float,
        metavar="SECONDS",
        help="How long a model may be silent.  [default: 300]",
    ),
    click.option("--temperature", type=float, metavar="N", help="For a model that takes one."),
    click.option("--extra-body", metavar="JSON", help="Fields to add to each model request."),
    click.option(
        "--header",
        "headers",
        metavar="'NAME: VALUE'",
        multiple=True,
        help="A header for the model's server. It is treated as a credential.",
    ),
    click.option(
        "--price",
        metavar="[MODEL=]IN,OUT",
        multiple=True,
        help="Dollars for a million tokens. Cache reads and writes may follow.",
    ),
)
sources = _group(
    click.option(
        "--docs",
        metavar="PATH",
        multiple=True,
        help="A folder or file to research. This keeps the run off the web.",
    ),
    click.option(
        "--web/--no-web", default=None, help="Use the web even with --docs or --workspace."
    ),
    click.option("--searxng", metavar="URL", help="Search through this SearXNG server."),
    click.option("--proxy", metavar="URL", help="Search and fetch through this HTTP proxy."),
    click.option(
        "--allow-host",
        "allow_hosts",
        metavar="HOST",
        multiple=True,
        help="A private host, or a range such as 10.0.0.0/8, that may be fetched.",
    ),
    _flag("--fresh", "Do not use cached pages."),
    _flag("--recall", "Recall findings and failed sources from earlier runs."),
)
ceilings = _group(
    click.option(
        "--token-budget",
        type=int,
        metavar="N",
        help="The most tokens a run may use.  [default: 5000000]",
    ),
    click.option("--time-limit", type=float, metavar="SECONDS", help="The longest a run may work."),
    click.option("--max-parallel", type=int, metavar="N", help="Calls at a time.  [default: 8]"),
)
research = _group(
    click.option(
        "--max-tasks",
        type=int,
        metavar="N",
        help="Allow fewer research tasks, in all rounds together, than the usual 10.",
    ),
    click.option(
        "--guided/--no-guided",
        default=None,
        help="For a small model: code searches, and the model answers in single sentences.",
    ),
)
tools = _group(
    click.option(
        "--workspace",
        metavar="DIR",
        help="A folder of yours for the assistant. Writing needs approval.",
    ),
    _flag("--shell", "Give the assistant a shell. Each command needs approval."),
    click.option("--mcp", metavar="CONFIG.json", help="Add the tools of these MCP servers."),
    click.option(
        "--check", metavar="COMMAND", help="An answer counts only if this command succeeds."
    ),
)
settings = _group(
    agent,
    model,
    sources,
    click.option(
        "--budget", type=float, metavar="USD", help="The most a run may spend.  [default: 5]"
    ),
    ceilings,
    research,
    _flag("--review-plan", "Wait for approval of the research plan."),
    tools,
    click.option("--temporal", metavar="ADDRESS", help="Have Temporal workers drive the run."),
    task_queue,
)
detach = _flag("--detach", "With --temporal, return at once.")


def find_run(name: str, runs_dir: str | None) -> Run:
    """Only here, where a person types it, may an id be cut short."""
    store = open_store(runs_dir, create=False)
    return Run(store, store.find(name, prefix=True))


def given(options: dict[str, Any]) -> Any:
    """The options that were really given, with paths that mean the same from any folder."""
    found = {name: value for name, value in options.items() if value not in (None, ())}
    convert: dict[str, Callable[[Any], Any]] = {
        "agent": loading.absolute,
        "docs": lambda paths: list(map(_absolute, paths)),
        "workspace": _absolute,
        "mcp": _absolute,
    }
    return found | {name: convert[name](found[name]) for name in convert if name in found}


def _absolute(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))
