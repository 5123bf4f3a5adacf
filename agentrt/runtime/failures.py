"""A failure that no phase handled is an outage, not a result, so a resume gets to try again."""

import traceback
from collections.abc import Mapping
from pathlib import Path

from agentrt.core.errors import AgentrtError, StoreError, action, describe
from agentrt.core.secrets import scrub
from agentrt.core.text import clip
from agentrt.phases.places import Order, Places
from agentrt.phases.stack import is_the_users
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import Stop
from agentrt.store.matching import Step
from agentrt.store.records import CallRecord

_OURS = f"{Path(__file__).parents[1]}/"
LONGEST_TRACEBACK = 8000  # characters


def traceback_of(error: BaseException) -> str:
    """From the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return clip(scrub(text), LONGEST_TRACEBACK)


def stop_for(error: BaseException) -> Stop:
    return Stop("failed", explain(error), may_pass=isinstance(error, StoreError))


def explain(error: BaseException) -> str:
    """The error, and for a bug, the line of the user's code where it happened."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentrtError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if is_the_users(frame.filename)]
    if not theirs and isinstance(error.__cause__, AgentrtError):  # a library has wrapped it
        return str(error.__cause__)
    frame = (theirs or frames)[-1]
    return f"{describe(error)} (in {frame.name}, {Path(frame.filename).name} line {frame.lineno})"


def withdraw(journal: Journal, step: Step, blamed: list[str]) -> str:
    """Take back the outcomes that led to a phase's error, or say why they have to stand.

    `blamed` are the calls that the error names. A phase may also look at a failure and raise an
    error of its own later, so a failure with no effect counts too, if only sleeps followed.
    """
    asked = step.asked
    failed = {call: asked[call] for call in blamed if call in asked}
    made = [one for one in asked.values() if one.status != "cancelled"]
    effects = step.calls.order_of([one.id for one in made if not one.is_harmless])
    for effect in filter(None, map(effects.after, failed)):
        # It may have undone earlier work, as a `finally` does, so going on would be wrong.
        fork = action(journal.run.id, "fork", at=journal.run.step)
        return (
            f"\nThe phase then called {asked[effect].name}, so this failure stands. To start the "
            f"step over, side effects included: {fork}"
        )
    every = step.calls.order_of([one.id for one in asked.values() if one.kind != "sleep"])
    last = [
        record
        for record in asked.values()
        if record.status == "failed" and _had_no_effect(record) and not every.after(record.id)
    ]
    failed |= {record.id: record for record in last}
    for record in failed.values():
        _withdraw(journal, record)
    slept = [one.id for one in asked.values() if (one.kind, one.status) == ("sleep", "done")]
    for sleep in step.calls.order_of(slept).after_any(record.id for record in last):
        journal.transition(asked[sleep], "withdraw", result=None, started=0.0, due=0.0)
    for race in (record for record in asked.values() if record.kind == "first" and failed):
        _reopen(journal, race, asked, effects)
    return ""


def _reopen(
    journal: Journal, race: CallRecord, asked: Mapping[str, CallRecord], effects: Places | Order
) -> None:
    """A race whose winner is to be made again is run again, unless a loser has been undone."""
    inside = [record for record in asked.values() if record.id.startswith(f"{race.id}.")]
    losers = [record for record in inside if record.status == "cancelled"]
    undone = any(record.kind == "run" or effects.after(record.id) for record in losers)
    if race.finished and not undone and not all(record.finished for record in inside):
        for record in (race, *losers):
            journal.transition(record, "withdraw", result=None, started=0.0, due=0.0)


def _had_no_effect(record: CallRecord) -> bool:
    """A child run keeps its own journal, so asking for it again repeats nothing."""
    return not record.is_unsafe_to_retry or record.had_no_effect


def _withdraw(journal: Journal, record: CallRecord) -> None:
    if _had_no_effect(record):
        why = record.error or ("a timeout" if record.kind == "sleep" else "no usable reply")
        if record.kind == "sleep":
            record.started = 0.0
        journal.note("notice", f"Unhandled, so a resume tries it again: {why}", record.id)
        journal.transition(record, "withdraw", result=None, error=None, due=0.0)
    # With an answer, it failed because a person gave up on it.
    elif record.status == "failed" and not journal.inbox.answer(record, record.attempts):
        note = f"It raised an error: {record.error}"
        journal.transition(record, "doubt", reason="in_doubt", note=note, error=None)
