"""The command line: parse, call, print. Each command imports the heavy modules that it needs."""

import os
import sys
from typing import Any

import click

from agentrt import __version__
from agentrt.cli import answering, evaluating, notes, reading, running, serving, sharing
from agentrt.cli.output import INTERRUPTED
from agentrt.core.errors import AgentrtError, UsageError, describe
from agentrt.core.secrets import scrub
from agentrt.core.text import printable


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
            hint = (
                ""
                if isinstance(error, AgentrtError | OSError)
                else " (Set AGENTRT_DEBUG=1 for a traceback.)"
            )
            click.echo(f"Error: {printable(scrub(describe(error)))}{hint}", err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
@click.option("--runs-dir", metavar="DIR", help="Where runs are kept.  [default: ./runs]")
def main(runs_dir: str | None) -> None:
    """Run agents that can be killed at any instant, and resumed where they stopped.

    RUN is a run's id, "last", or the first four or more characters of a generated id.

    Exit status: 0 done, 1 error, 2 wrong usage, 3 waiting for a person, 130 interrupted.
    """


for command in (
    running.start,
    running.resume,
    reading.inspect,
    reading.list_,
    answering.approve,
    answering.deny,
    answering.resolve,
    answering.cancel,
    answering.delete,
    sharing.replay,
    running.fork,
    reading.diff,
    sharing.export,
    sharing.import_,
    evaluating.evaluate,
    notes.memory,
    serving.ui,
    serving.worker,
):
    main.add_command(command)
