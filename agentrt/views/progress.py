"""Progress on stderr: a live display on a terminal, and plain lines otherwise."""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from agentrt.core.text import one_line, printable
from agentrt.history.observer import Observer
from agentrt.store.records import UNSHOWN, Batch, CallRecord, RunRecord
from agentrt.views import trajectory
from agentrt.views.terminal import event_line, paint

MOST_ROWS = 8


class Lines(Observer):
    run_id = ""

    def __init__(self) -> None:
        self._quarters: dict[str, int] = {}

    def say(self, line: str) -> None:
        with suppress(OSError):  # a closed pipe must not stop the run
            click.echo(line, err=True)

    def begun(self, run: RunRecord) -> None:
        if self.run_id != run.id:
            self.say(f"Run {paint(run.id, bold=True)}")
        self.run_id, self._phase = run.id, ""
        self._settling: set[str] = set()
        self._announce(run)

    def committed(self, run: RunRecord, batch: Batch) -> None:
        for call in batch.calls:
            if call.finished and call.kind in ("model", "tool", "run"):
                self.finished(call)
            elif call.reason == "timer" and call.due > time.time() + 5:
                self.say(f"  sleeps until {trajectory.when(call.due)}")
            elif call.reason == "in_doubt" and call.due and call.key not in self._settling:
                self._settling.add(call.key)
                until = trajectory.when(call.settles)
                self.say(f"  {call.name} may yet take effect, so recover is asked until {until}")
        for event in batch.events:
            if event.kind not in ("stopped", "traceback", *UNSHOWN):
                self.say(event_line(event))
        self._announce(run)

    def of_child(self, call: CallRecord) -> Observer:
        return _Child(self, call.name)

    def progress(self, what: str, done: int, total: int) -> None:
        if self._quarters.get(what) != (quarter := done * 4 // total) and quarter:
            self._quarters = {what: quarter}
            self.say(f"  {what}: {done:,} of {total:,}")

    def _announce(self, run: RunRecord) -> None:
        if run.phase not in (self._phase, "done") and (run.fence or not run.queue):
            self._phase = run.phase
            self.say(paint(f"Step {run.step + 1}: {run.phase}", bold=True))

    def finished(self, call: CallRecord) -> None:
        spent = f"{trajectory.spending(call)}, " if call.input_tokens else ""
        outcome = (
            f"{call.status}: {one_line(call.error or '', 120)}".removesuffix(": ")
            if call.status != "done"
            else spent + trajectory.duration(call.ended - call.started)
        )
        self.say(
            f"  {printable(_label(call))} "
            f"{paint(outcome, 'red' if call.error else None, dim=not call.error)}"
        )


class _Child(Observer):
    """A child run's calls, as lines under its name."""

    def __init__(self, lines: Lines, name: str) -> None:
        self._lines, self._name = lines, name

    def committed(self, run: RunRecord, batch: Batch) -> None:
        for call in batch.calls:
            if call.finished and call.kind in ("model", "tool", "run"):
                self._lines.finished(replace(call, task=self._name))

    def of_child(self, call: CallRecord) -> Observer:
        return _Child(self._lines, f"{self._name} / {call.name}")


def _label(call: CallRecord) -> str:
    task = f"[{one_line(call.task, 36)}] " if call.task else ""
    inline = call.kind == "tool" and len(call.request) > 2 and not call.request.startswith('{"$')
    return f"{task}{call.name}{f' {one_line(call.request, 60)}' if inline else ''}"


class Display(Lines):
    """Finished calls scroll by as lines, above what is in flight and the totals."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.spinner import Spinner

        from agentrt.views.live import LiveArea

        super().__init__()
        self._run: RunRecord | None = None
        self._flying: dict[str, CallRecord] = {}
        self._bar: tuple[str, int, int] | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._live = LiveArea(
            console=Console(stderr=True),
            get_renderable=self._render,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )

    def say(self, line: str) -> None:
        from rich.text import Text

        self._live.print(Text.from_ansi(line))

    def begun(self, run: RunRecord) -> None:
        super().begun(run)
        self._run = run
        self._live.start()

    def committed(self, run: RunRecord, batch: Batch) -> None:
        flying = self._flying | {call.id: call for call in batch.calls}
        self._flying = {name: call for name, call in flying.items() if call.status == "started"}
        super().committed(run, batch)

    def progress(self, what: str, done: int, total: int) -> None:
        self._bar = (what, done, total) if done < total else None

    def ended(self, run: RunRecord) -> None:
        self._flying = {}
        self._live.stop()

    def _render(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        rows: list[Any] = [
            Text(
                printable(f"  … {_label(call)} {time.time() - call.started:.0f} s"),
                "cyan",
                no_wrap=True,
                overflow="ellipsis",
            )
            for call in list(self._flying.values())[:MOST_ROWS]
        ]
        if self._run and (written := _being_written(self._run)):
            lines = Text(printable(written), "dim").wrap(
                self._live.console, self._live.console.width - 2
            )
            rows += [Text.assemble("  ", line) for line in lines[-MOST_ROWS:]]
        if bar := self._bar:
            rows.append(Table.grid(padding=(0, 1)))
            rows[-1].add_row(
                f"  {bar[0]}", ProgressBar(bar[2], bar[1], width=30), f"{bar[1]:,}/{bar[2]:,}"
            )
        if self._run:
            self._spinner.update(
                text=Text(printable(f"{self._run.phase}: {trajectory.spending(self._run)}"))
            )
        return Group(*rows, self._spinner)


def _being_written(run: RunRecord) -> str:
    """The end of the first reply that has any text yet."""
    from agentrt.runtime import drafts

    pieces = next(filter(None, (draft.pieces for draft in drafts.of(run).values())), [])
    return "".join(text for text, _ in pieces[-500:])[-2000:].strip()


def progress() -> Lines:
    return Display() if sys.stderr.isatty() else Lines()
