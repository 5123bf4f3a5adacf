"""A stream in the terminal: each reply as Markdown as it is written, and a line for a call."""

import json
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from agentrt.core.files import replace_files
from agentrt.core.text import one_line, printable
from agentrt.history.events import Event, readable
from agentrt.views.live import LiveArea

LONGEST_DRAFT = 8000  # characters that are drawn while it is written, which is more than a screen


def print_reply(output: Any) -> None:
    console, text = Console(), printable(readable(output))
    if console.is_terminal:
        console.print(_markdown(text))
    else:
        print(text, flush=True)


def _markdown(text: str) -> Markdown:
    return Markdown(text, hyperlinks=False)  # so that no link hides where it leads


class Replies:
    """What is still being written is drawn apart, so that it can be taken back without a trace."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet, self._said = quiet, ""
        self._text: list[str] = []
        self._thinking, self._spinner = "", Spinner("dots", style="cyan")
        self._notes = Console(stderr=True)
        self._live: LiveArea | None = None
        if not quiet and (console := Console()).is_terminal:
            self._live = LiveArea(self, console=console, transient=True, refresh_per_second=15)
            self._live.start()

    def show(self, event: Event) -> None:
        match event.type:
            case "text":
                self._text.append(event.text)
            case "thinking":
                self._thinking = (self._thinking + event.text)[-400:]
            case "retract" | "message":
                self._text, self._thinking = [], ""
                self._say(event.text)
            case "call":
                arguments = json.dumps(replace_files(event.arguments), ensure_ascii=False)
                self._thinking = ""
                self._note(f"{event.tool} {arguments}", "cyan")
            case "result":
                self._note(f"  {event.text}", "dim" if event.status == "done" else "red")
            case "end" if event.status == "done" and event.text != self._said:
                self._say(event.text)  # as of a machine, whose output is no reply

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._say("".join(self._text))

    def _say(self, text: str) -> None:
        if text and not self._quiet:
            self._said = text
            if self._live:
                self._live.print(_markdown(printable(text)))
            else:
                print_reply(text)

    def _note(self, text: str, style: str) -> None:
        line = Text(printable(text[:2] + one_line(text[2:], 300)), style)
        if self._live:
            line.truncate(self._live.console.width, overflow="ellipsis")
        (self._live or self._notes).print(line)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if text := "".join(self._text)[-LONGEST_DRAFT:]:
            lines = console.render_lines(_markdown(printable(text)), options, pad=False)
            for line in lines[-max(console.height - 3, 1) :]:
                yield from (*line, Segment.line())
        thought = printable(" ".join(self._thinking.split()))[-max(console.width - 4, 1) :]
        self._spinner.update(text=Text("" if text else thought, "dim"))
        yield self._spinner
