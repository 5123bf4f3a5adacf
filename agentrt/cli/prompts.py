"""Asking the person at the terminal about what a run waits for."""

import json
import select
import sys
import termios
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from agentrt.cli.output import show, tell
from agentrt.core.errors import UsageError
from agentrt.history.snapshot import Waiting
from agentrt.views import terminal
from agentrt.views.cards import verdict

if TYPE_CHECKING:
    from agentrt.runtime.run import Run

LOOK_SECONDS = 0.3


def answer(run: "Run") -> bool:
    """Whether anything was answered. Without a terminal nothing is asked."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    while True:
        try:
            asked = [one for one in run.waiting if one.needs_person and one.reason != "budget"]
            return any(_ask(run, waiting) for waiting in asked)
        except UsageError as refusal:
            tell(str(refusal))
            if run.refresh().status != "waiting" or not run.waiting:  # someone else has answered
                return True


def _ask(run: "Run", waiting: Waiting) -> bool:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer to this
    show(terminal.question(waiting), err=True)
    ask = partial(_text, run, waiting)
    if waiting.reason == "question":
        text = ask("Your answer (empty to answer later)")
        return bool(text and run.resolve(waiting.call, result=text))
    choices = ["happened", "retry", "fail"] if waiting.reason == "in_doubt" else ["yes", "no"]
    choices += ["edit", "later"] if waiting.reason == "approval" else ["later"]
    by_letter = {choice[0]: choice for choice in choices}
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while (
        choice := by_letter.get((typed := ask(menu).lower() or "l")[0], "")
    ) == "" or not choice.startswith(typed):
        pass
    match choice:
        case "yes":
            run.approve(waiting.call)
        case "no":
            run.deny(waiting.call, ask("Reason"))
        case "edit" if waiting.tool != "ask":
            name = ask(f"Which of {', '.join(waiting.arguments)}")
            value = ask("Its new value")
            if not isinstance(waiting.arguments.get(name), str):
                with suppress(ValueError):
                    value = json.loads(value)
            run.approve(waiting.call, arguments={name: value})
        case "edit":
            proposal = waiting.arguments["proposal"]
            run.resolve(waiting.call, result=click.edit(proposal, require_save=False) or "")
        case "happened":
            run.resolve(waiting.call, result=ask("Its result"))
        case "retry":
            run.resolve(waiting.call, retry=True)
        case "fail":
            run.resolve(waiting.call, fail=ask("What to tell the agent") or "It did not happen.")
    return choice != "later"


def _text(run: "Run", waiting: Waiting, label: str) -> str:
    """Raises `UsageError` as soon as someone answers in another place, such as the console."""
    click.echo(f"{label}: ", nl=False, err=True)
    while not select.select([sys.stdin], [], [], LOOK_SECONDS)[0]:
        if waiting not in run.refresh().waiting:
            given = [one for one in run.answers.values() if one.call == waiting.call]
            raise UsageError(f"\nThat no longer waits. {verdict(given[-1]) if given else ''}")
    if not (line := sys.stdin.readline()):
        raise click.Abort
    return line.strip()
