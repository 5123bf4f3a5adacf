"""The command line: parse, call, print. Each command imports the heavy modules that it needs."""

import os
import sys
from typing import Any

import click

from agentrt.cli import (
    approve,
    chat,
    evaluate,
    export,
    inspect,
    notes,
    removal,
    serve,
    start,
    worker,
)
from agentrt.cli.output import INTERRUPTED
from agentrt.core.errors import AgentrtError, NotOwner, UsageError, describe
from agentrt.core.secrets import scrub
from agentrt.core.text import printable
from agentrt.core.version import __version__
from agentrt.views.wording import for_terminal


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("AGENTRT_DEBUG"):
                raise
            message = printable(for_terminal(scrub(describe(error))))
            click.echo(f"Error: {message}{_hint(error)}", err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)


def _hint(error: Exception) -> str:
    if isinstance(error, NotOwner) and error.run_id:
        return f" Watch it with: agentrt inspect {error.run_id} --follow"
    expected = isinstance(error, AgentrtError | OSError)
    return "" if expected else " (Set AGENTRT_DEBUG=1 for a traceback.)"


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
@click.option("--runs-dir", metavar="DIR", help="Where runs are kept.  [default: ./runs]")
def main(runs_dir: str | None) -> None:
    """Run agents that can be killed at any instant, and resumed where they stopped.

    RUN is a run's id, "last", or the first four or more characters of a generated id.

    Exit status: 0 done, 1 error, 2 wrong usage, 3 waiting, 130 interrupted.
    """


for command in (
    start.start,
    chat.chat,
    start.resume,
    inspect.inspect,
    inspect.list_,
    approve.approve,
    approve.deny,
    approve.resolve,
    approve.send,
    removal.cancel,
    removal.delete,
    removal.prune,
    export.replay,
    start.fork,
    inspect.diff,
    export.report,
    export.export,
    export.import_,
    evaluate.evaluate,
    notes.memory,
    serve.ui,
    serve.serve,
    worker.worker,
):
    main.add_command(command)
