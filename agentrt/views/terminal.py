"""Runs as lines of text. Everything stored passes through `printable` on its way here."""

import json
import time
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from click import style

from agentrt.core.secrets import each_text, masked
from agentrt.core.stored import HEARING, untagged
from agentrt.core.text import one_line, printable
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.store.records import REFUSED, CallRecord, EventRecord, MessageRecord
from agentrt.views import trajectory, waits
from agentrt.views.trajectory import StepView
from agentrt.views.wording import for_terminal

COLOURS = {
    "done": "green",
    "running": "cyan",
    "ready": "cyan",
    "waiting": "yellow",
    "interrupted": "yellow",
    "failed": "red",
}
WIDTH = 200  # of a result, in a trajectory
FOLLOW_SECONDS = 0.2


def paint(text: str, colour: str | None = None, **options: Any) -> str:
    return style(printable(text), fg=colour, **options)


def indented(text: str, prefix: str = "    ") -> str:
    return prefix + printable(text).replace("\n", f"\n{prefix}")


def table(runs: list[Snapshot]) -> Iterator[str]:
    width, agents = (
        max(3, *(len(run.id) for run in runs)),
        max(5, *(len(run.record.agent[:20]) for run in runs)),
    )
    awaited = list(map(waits.waits_for, runs))
    room = max(len("WAITS FOR"), *map(len, awaited)) + 2 if any(awaited) else 0
    yield paint(
        f"{'RUN':<{width}}  {'STATUS':<11}  {'STARTED':<16}  {'AGENT':<{agents}}  "
        f"{'STEPS':>5}  {'COST':>8}  {'WAITS FOR' if room else '':<{room}}GOAL",
        bold=True,
    )
    for run, wait in zip(runs, awaited, strict=True):
        record = run.record
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.created))
        cost = trajectory.dollars(record).removeprefix("cost ")
        rest = (
            f"{started}  {one_line(record.agent, 20):<{agents}}  {record.step:>5}  "
            f"{cost:>8}  {wait:<{room}}{one_line(run.goal, 60)}"
        )
        yield (
            f"{run.id:<{width}}  "
            f"{paint(f'{run.status:<11}', COLOURS.get(run.status))}  "
            f"{printable(rest)}"
        )


def header(run: Snapshot) -> Iterator[str]:
    record = run.record
    origin = f", forked from {record.parent} at step {record.forked_at}" if record.parent else ""
    if parent := record.caller and run.store.by_key(record.caller):
        origin = f", a child of {parent.id}"
    yield (
        f"{paint(f'Run {run.id}', bold=True)} {paint(run.status, COLOURS.get(run.status))} "
        f"{printable(f'({record.agent}{origin})')}"
    )
    yield printable(one_line(run.goal, 300))
    yield paint(trajectory.totals(record), dim=True)
    if record.thread:
        yield paint(f"Message {record.turn + 1} of the thread {record.thread}", dim=True)
    yield from (printable(repr(file)) for file in trajectory.files_given(run))
    if run.tags:
        yield paint(" ".join(map("=".join, run.tags.items())), dim=True)


def tree(run: Snapshot, margin: str = "  ") -> Iterator[str]:
    for child in run.children:
        last = child is run.children[-1]
        facts = (child.record.agent, trajectory.dollars(child.record), waits.waits_for(child))
        yield (
            f"{margin}{'└' if last else '├'} {child.id} "
            f"{paint(child.status, COLOURS.get(child.status))} "
            f"{paint(', '.join(filter(None, facts)), dim=True)} "
            f"{printable(one_line(child.goal, 60))}"
        )
        yield from tree(child, margin + ("  " if last else "│ "))


def _inbox(run: Snapshot) -> Iterator[str]:
    unread = [message for message in run.messages if message.call in ("", REFUSED)]
    if unread:
        yield f"\n{paint('Messages that were not received', bold=True)}"
    for message in unread:
        about = (message.topic, trajectory.when(message.at), message.call)
        text = one_line(_message_text(message), WIDTH)
        yield printable(f"  {message.number} ({', '.join(filter(None, about))}) {text}")


def whole(run: Snapshot, *, task: str = "", errors: bool = False) -> Iterator[str]:
    yield from header(run)
    views = trajectory.steps(run)
    if task or errors:
        for view in views:
            view.calls = [
                call
                for call in view.calls
                if _in_task(call, task) and (not errors or trajectory.has_trouble(call, view))
            ]
            view.events = [event for event in view.events if errors and event.kind != "delegated"]
        views = [view for view in views if view.calls or view.events]
        if not views:
            yield "\nNo call matches."
    trajectory.load_calls(run, [call for view in views for call in view.calls])
    for view in views:
        yield from step_lines(run, view)
    if run.children and not task:
        yield f"\n{paint('Child runs', bold=True)}"
        yield from tree(run)
    yield from _inbox(run)
    if run.status == "done" and not (task or errors):
        yield f"\n{paint('Result', bold=True)}"
        yield indented(str(run.report_path or one_line(run.output_text, 600)), "  ")
    yield from footer(run)


def _in_task(call: CallRecord, task: str) -> bool:
    return (
        call.task.startswith(f"Task {task}:")
        if task.isdigit()
        else task.casefold() in call.task.casefold()
    )


def step_heading(run: Snapshot, view: StepView) -> str:
    title = f"Step {view.number}: {view.phase}" + (f" → {view.next}" if view.next else "")
    inherited = ", inherited" if view.number <= run.record.forked_at else ""
    aside = f"({trajectory.duration(view.seconds)}{inherited})" if view.next else "(open)"
    return f"\n{paint(title, bold=True)} {paint(aside, dim=True)}"


def step_lines(run: Snapshot, view: StepView) -> Iterator[str]:
    yield step_heading(run, view)
    for task, calls in groupby(view.calls, lambda call: call.task):
        if task:
            yield f"  {paint(task, 'cyan')}"
        for call in calls:
            margin = "    " if task else "  "
            yield from call_lines(run, call, margin)
            for answer in trajectory.answers_to(run, call):
                yield f"{margin}  {paint('answer', dim=True)} {printable(one_line(answer, WIDTH))}"
            for event in trajectory.at_turn(view, call):
                label = paint(event.kind, "red" if event.kind == "failed" else "cyan")
                yield f"{margin}  {label} {printable(event.text)}"
    yield from map(event_line, trajectory.of_step(view))
    for message in run.messages if view.phase == HEARING else ():
        if message.call == str(view.number):
            text = printable(one_line(_message_text(message), WIDTH))
            yield f"  {paint('hears', dim=True)} {text}"


def call_lines(run: Snapshot, call: CallRecord, margin: str = "  ") -> Iterator[str]:
    yield (
        f"{margin}{paint(call.id, dim=True)} {printable(trajectory.asked(run, call))} "
        f"{paint(trajectory.facts(run, call), dim=True)}"
    )
    colour = None if call.status == "done" else "red" if call.finished else "yellow"
    for label, text in trajectory.said(run, call):
        yield f"{margin}  {paint(label, colour, dim=not colour)} {printable(one_line(text, WIDTH))}"


def event_line(event: EventRecord) -> str:
    if event.kind == "traceback":
        heading = paint(f"  ! traceback {event.call}".rstrip(), "yellow")
        return f"{heading}\n{indented(event.text.rstrip())}"
    return paint(
        f"  ! {' '.join(filter(None, (event.kind, event.call)))}: {one_line(event.text, 300)}",
        "yellow",
    )


def footer(run: Snapshot) -> Iterator[str]:
    """What stands in the run's way, and what to type next."""
    if run.status in ("done", "cancelled"):
        if not (run.record.finished or run.alive):
            yield f"\nIt has yet to clean up. Without a worker, use: agentrt resume {run.id}"
        elif run.error and run.record.cleans_up:
            yield printable(f"\nIt had failed, and made no clean-up: {for_terminal(run.error)}")
        return
    if situation := waits.situation(run):
        yield "\n" + paint(situation, COLOURS.get(run.status))
    for waiting in {w.detail if w.reason == "budget" else w.call: w for w in run.waiting}.values():
        yield from question(waiting)
        yield from (f"  {command}" for command in waits.commands(run, waiting))
    only_budget = run.waiting and all(waiting.reason == "budget" for waiting in run.waiting)
    if run.status == "ready" and run.record.queue != "temporal":
        yield f"\nStart one with `agentrt worker`, or continue here with: agentrt resume {run.id}"
    elif not (run.status == "running" or only_budget or carries_on(run)):
        yield f"\n{'Then continue' if run.waiting else 'Continue'} with: agentrt resume {run.id}"


def carries_on(run: Snapshot) -> bool:
    """Whether it has been handed to workers, and needs no `resume`."""
    return bool(run.record.queue) and run.status in ("ready", "running", "waiting")


def question(waiting: Waiting) -> Iterator[str]:
    call = waiting.call and f" (call {waiting.call})"
    yield f"\n{paint(waits.headline(waiting), 'yellow', bold=True)}{call}"
    if waiting.needs_person:
        yield indented(waits.action(waiting), "  │ ")


def follow(run: Snapshot) -> Iterator[str]:
    """Each call as it ends, until nothing is driving the run."""
    yield from header(run)
    step, announced, events = 1, 0, 0
    printed: set[tuple[str, str]] = set()
    while True:
        record = run.record
        phases = {s.step: s.phase for s in run.store.steps(record, step, record.step)} | {
            record.step + 1: run.phase
        }
        for call in run.store.calls(record, step, record.step + 1):
            if call.finished and (call.id, call.digest) not in printed:
                printed.add((call.id, call.digest))
                if call.step != announced:
                    announced = call.step
                    yield "\n" + paint(f"Step {call.step}: {phases[call.step]}", bold=True)
                yield from call_lines(run, call)
        yield from map(event_line, (happened := trajectory.events(run))[events:])
        step, events = record.step + 1, len(happened)
        if not (run.status == "running" or (run.status == "ready" and run.record.queue)):
            break
        time.sleep(FOLLOW_SECONDS)
        run.refresh()
    yield f"\n{paint(run.status.title(), COLOURS.get(run.status))}: {trajectory.totals(run.record)}"
    yield from footer(run)


def _message_text(message: MessageRecord) -> str:
    return json.dumps(untagged(each_text(json.loads(message.value), masked)), ensure_ascii=False)
