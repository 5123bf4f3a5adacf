"""chat."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentrt.cli import options, prompts
from agentrt.cli.output import as_data, keeping_stdout, show, show_json, tell
from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.text import one_line
from agentrt.store.ids import new_id
from agentrt.views import terminal, trajectory
from agentrt.views.wording import for_terminal

if TYPE_CHECKING:
    from agentrt.runtime.run import Run
    from agentrt.runtime.stream import Stream

RECAP = 3  # exchanges, shown when a thread is opened again
HELP = "Ctrl-C stops a reply, and Ctrl-D leaves. /file PATH attaches a picture or a PDF."


@options.with_settings()
@options.agent
@options.thread
@options.tags("Something to find its runs by.")
@options.runs_dir
@options.as_json
def chat(as_json: bool, **chosen: Any) -> None:
    """Talk with an agent, by default the assistant."""
    typed_in = Path.cwd()  # a thread works in the folder where it began
    given = options.with_thread(chosen, "assistant")
    session = _Chat({"thread": f"chat-{new_id()[:6]}"} | given, as_json, typed_in)
    session.open()
    for line in _lines():
        try:
            session.take(line)
        except UsageError as error:
            if not sys.stdin.isatty():
                raise
            tell(for_terminal(str(error)))
    tell(f"To go on: agentrt chat --thread {shlex.quote(session.thread)}")


class _Chat:
    def __init__(self, given: dict[str, Any], as_json: bool, typed_in: Path) -> None:
        from agentrt.runtime.runtime import default

        self._runtime, self._given, self._as_json = default, given, as_json
        self._agent, self.thread = default.agents.get(given["agent"]), given["thread"]
        self._files: list[Any] = []
        self._typed_in = typed_in

    def open(self) -> None:
        """Show where the thread stands, and finish what was left unfinished."""
        from agentrt.views.replies import print_reply

        tell(f"{self._agent.name}, in the thread {self.thread}. {HELP}")
        runs = self._runtime.list_runs(
            RECAP, runs_dir=self._given.get("runs_dir"), thread=self.thread
        )
        for run in reversed(runs):
            if sys.stdin.isatty() or not run.record.finished:
                tell(f"\n> {one_line(run.goal, 400)}")
            if run.status in ("running", "ready", "waiting", "interrupted"):
                self._resume(run)
            elif run.status == "done" and sys.stdin.isatty() and not self._as_json:
                print_reply(run.result.get("output"))

    def take(self, line: str) -> None:
        from agentrt.models import files

        if line.startswith("/file "):
            path = line.removeprefix("/file ").strip().strip("'\"").replace("\\ ", " ")
            self._files = list(files.load([*self._files, self._typed_in / expanduser(path)]))
            tell(f"{self._files[-1]!r} goes with your next message.")
        elif line.strip() in ("/file", "/help"):
            tell(HELP)
        elif line.strip() or self._files:
            attached, self._files = self._files, []
            self._show(self._runtime.stream(self._agent, line, files=attached, **self._given))

    def _resume(self, run: "Run", after: str | None = None) -> None:
        kept = {k: v for k, v in self._given.items() if k not in ("thread", "tags", "agent")}
        own = kept if run.record.agent == self._agent.name else {}
        self._show(run.stream(after) if run.alive else run.stream(after, resume=True, **own))

    def _show(self, stream: "Stream[Run]") -> None:
        from agentrt.views.replies import Replies

        cursor = None
        try:
            with (
                keeping_stdout() if self._as_json else nullcontext(),
                closing(iter(stream)) as events,
                closing(Replies(quiet=self._as_json)) as replies,
            ):
                for event in events:
                    replies.show(event)
                    cursor = event.cursor
            if stream.run.status == "waiting" and not self._as_json and prompts.answer(stream.run):
                return self._resume(stream.run, cursor)
        except (KeyboardInterrupt, click.Abort):
            with suppress(AttributeError, AgentrtError):  # it had not begun, or has just ended
                stream.run.cancel()
            return tell("Stopped.")
        self._report(stream.run)

    def _report(self, run: "Run") -> None:
        if self._as_json:
            show_json(as_data(run), indent=None)
        elif run.status == "done" and sys.stderr.isatty():
            show([terminal.paint(trajectory.spending(run.record), dim=True)], err=True)
        for line in terminal.footer(run):
            click.echo(line, err=True)


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.rstrip("\r\n") for line in sys.stdin)
        return
    from prompt_toolkit import PromptSession

    session: PromptSession[str] = PromptSession()
    while True:
        try:
            click.echo()
            yield session.prompt("> ")
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
