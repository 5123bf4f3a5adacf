"""Asking the person at the terminal about what a run waits for."""

import json
import sys
import termios
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from agentrt.cli.output import show, tell
from agentrt.core.errors import UsageError
from agentrt.history.snapshot import Waiting
from agentrt.views import terminal

if TYPE_CHECKING:
    from agentrt.runtime.run import Run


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
    if waiting.reason == "question":
        text = _text("Your answer (empty to answer later)")
        return bool(text and run.resolve(waiting.call, result=text))
    choices = ["happened", "retry", "fail"] if waiting.reason == "in_doubt" else ["yes", "no"]
    choices += ["edit", "later"] if waiting.reason == "approval" else ["later"]
    by_letter = {choice[0]: choice for choice in choices}
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while (
        choice := by_letter.get((typed := _text(menu).lower() or "l")[0], "")
    ) == "" or not choice.startswith(typed):
        pass
    match choice:
        case "yes":
            run.approve(waiting.call)
        case "no":
            run.deny(waiting.call, _text("Reason"))
        case "edit" if waiting.tool != "ask":
            name = _text(f"Which of {', '.join(waiting.arguments)}")
            value = _text("Its new value")
            if not isinstance(waiting.arguments.get(name), str):
                with suppress(ValueError):
                    value = json.loads(value)
            run.approve(waiting.call, arguments={name: value})
        case "edit":
            proposal = waiting.arguments["proposal"]
            run.resolve(waiting.call, result=click.edit(proposal, require_save=False) or "")
        case "happened":
            run.resolve(waiting.call, result=_text("Its result"))
        case "retry":
            run.resolve(waiting.call, retry=True)
        case "fail":
            run.resolve(waiting.call, fail=_text("What to tell the agent") or "It did not happen.")
    return choice != "later"


def _text(label: str) -> str:
    return str(click.prompt(label, default="", show_default=False, err=True)).strip()
