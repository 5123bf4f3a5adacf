"""What stands in a run's way, and what a person can do about it."""

import json
import shlex

from agentrt.core.files import replace_files
from agentrt.core.text import one_line
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.views.trajectory import when
from agentrt.views.wording import flag, for_terminal


def commands(run: Snapshot, waiting: Waiting) -> list[str]:
    """What a person can type about a waiting call."""
    this = f"{run.id} {waiting.call}"
    if waiting.reason == "thread":
        return [f"agentrt inspect {waiting.detail}"]
    if waiting.reason == "timer":
        return []
    if waiting.reason == "message":
        holder = next(one.run.id for one in run.blocked if one.path == waiting.call)
        topic = waiting.detail and f" --topic {shlex.quote(waiting.detail)}"
        return [f"agentrt send {holder} TEXT{topic}"]
    if waiting.reason == "budget":
        name = ceiling(waiting)
        return [f"agentrt resume {run.id} {flag(name)} {'USD' if name == 'budget' else 'N'}"]
    if waiting.reason == "in_doubt":
        return [
            f"agentrt resolve {this} --result TEXT   # it happened",
            f"agentrt resolve {this} --retry         # it did not: run it again",
            f"agentrt resolve {this} --fail TEXT     # it did not: give up on it",
        ]
    listed = [f"agentrt approve {this}"] if waiting.reason == "approval" else []
    listed += [f"agentrt resolve {this} --result TEXT"] if waiting.tool == "ask" else []
    return [*listed, f"agentrt deny {this} --reason TEXT"]


def ceiling(waiting: Waiting) -> str:
    """The setting that has been reached."""
    return next((n for n in ("time_limit", "token_budget") if f"`{n}=" in waiting.detail), "budget")


def takes_answer(waiting: Waiting) -> bool:
    """Say whether a person may settle it, as they may a doubt that is still being looked into."""
    return waiting.needs_person or waiting.reason == "in_doubt"


def headline(waiting: Waiting) -> str:
    return _wanted(waiting) + (f", until {when(waiting.until)}" if waiting.until else "")


def waits_for(run: Snapshot) -> str:
    """In a few words, for a list."""
    if not run.waiting:
        return ""
    first = min(run.waiting, key=lambda waiting: not waiting.needs_person)
    about = {"approval": first.tool, "in_doubt": first.tool, "message": first.detail}
    about["thread"] = first.detail
    about["timer"] = when(first.until or 0)
    more = f" +{len(run.waiting) - 1}" if run.waiting[1:] else ""
    return f"{first.reason} {one_line(about.get(first.reason, ''), 24)}".strip() + more


def _wanted(waiting: Waiting) -> str:
    if waiting.reason == "thread":
        return f"It waits for run {waiting.detail}, which is before it in its thread"
    if waiting.reason == "timer":
        return "It sleeps"
    if waiting.reason == "message":
        return "It waits for a message" + (waiting.detail and f" on '{waiting.detail}'")
    if waiting.tool == "ask":
        return "A question for you"
    if waiting.reason == "question":  # which its reader may not answer
        return "It waits for an answer"
    tool = waiting.tool or "An action"
    if waiting.reason == "in_doubt" and waiting.until:
        return f"{tool} is in doubt, and the run keeps checking whether it happened"
    return {
        "approval": f"{tool} needs approval",
        "in_doubt": f"{tool} is in doubt: it may or may not have happened",
    }.get(waiting.reason, "A ceiling is reached")


def action(waiting: Waiting) -> str:
    """All that a person needs in order to decide. Nothing of what they approve is left out."""
    if not takes_answer(waiting):
        return ""
    if waiting.tool == "ask":
        return f"{waiting.detail}\n\n{waiting.arguments.get('proposal') or ''}".strip()
    if waiting.reason == "budget":
        return for_terminal(waiting.detail)
    if waiting.reason == "approval" and waiting.detail:
        return waiting.detail
    arguments = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in replace_files(waiting.arguments).items()
    )
    return "\n".join([*arguments, waiting.detail]).strip() or "(no arguments)"


def readable_action(waiting: Waiting) -> str:
    """For a page: an argument's lines are lines, and a ceiling has a form in place of a flag."""
    if waiting.reason == "budget":
        return waiting.detail.partition(" Raise ")[0]
    if waiting.tool == "ask" or (waiting.reason == "approval" and waiting.detail):
        return action(waiting)
    lines = []
    for name, value in replace_files(waiting.arguments).items():
        if (
            isinstance(value, str) and "\n" in value
        ):  # marked, so that no line can pose as an argument
            lines += [f"{name} =", *(f"  │ {line}" for line in value.split("\n"))]
        else:
            lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join([*lines, waiting.detail]).strip() or "(no arguments)"


def situation(run: Snapshot) -> str:
    """One sentence on where an unfinished run stands."""
    if run.status == "running":
        return f"Held by {run.record.owner}."
    parts = []
    if run.record.status == "running" and not run.alive:
        flying = ", ".join(f"{c.id} {c.name}" for c in run.open_calls if c.status == "started")
        parts += [f"Its owner, {run.record.owner}, is dead.", flying and f"In flight: {flying}."]
    if run.status == "ready":
        root = Snapshot(run.store, run.store.root(run.record))
        kind = "Temporal worker" if run.record.queue == "temporal" else "worker"
        agent = root.settings.agent or root.record.agent
        parts += [f"It can go on, and waits for a {kind} that serves {agent}."]
    return " ".join(filter(None, parts)) or for_terminal(run.error or "")
