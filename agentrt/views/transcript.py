"""A run as one turn of a conversation: what its user sees of it, as opposed to its journal."""

from collections.abc import Iterator
from dataclasses import replace

from agentrt.history.events import Event, Reader, readable
from agentrt.history.snapshot import Snapshot

OUTPUT = "output"  # in place of a call's id, on the message that a run's output is shown as


def speaks(run: Snapshot) -> bool:
    """Whether its model's words are meant for the user, as an `Agent`'s are.

    Any other machine says only its output.
    """
    return {"messages", "turns"} <= run.values.fields(run.checkpoint(0).state).keys()


def is_shown(event: Event, speaks: bool) -> bool:
    return speaks or event.type in ("call", "result")


def is_kept(event: Event, speaks: bool) -> bool:
    """As opposed to a piece of a message that is still being written."""
    return is_shown(event, speaks) and event.type in ("message", "call", "result")


def so_far(run: Snapshot) -> tuple[list[Event], str | None]:
    """Its whole messages, calls and results, and the cursor from which to go on."""
    events, does_speak = list(Reader(None, tasks=False).recorded(run)), speaks(run)
    kept = [event for event in events if is_kept(event, does_speak)]
    told = [*as_run(run, kept), *filter(None, [closing(run, kept)])]
    return told, events[-1].cursor if events else None


def as_run(run: Snapshot, told: list[Event]) -> list[Event]:
    """Give each call the arguments that it ran with, which its approver may have changed."""
    ran = {call.id: run.arguments_of(call) for call in run.open_calls if call.edited}
    ran |= {event.call: event.arguments for event in told if event.type == "result"}
    return [
        replace(event, arguments=ran[event.call]) if event.call in ran else event for event in told
    ]


def effects_despite_stop(run: Snapshot, *, named: bool) -> list[str]:
    """Say in sentences what a cancelled run's tools did all the same, or may have done.

    Unless they are `named`, the sentences do not say which tools.
    """
    if run.status != "cancelled":
        return []
    said = (f"{name if named else 'An action'} {fate}." for name, fate in _effects(run))
    return list(dict.fromkeys(said))


def _effects(run: Snapshot) -> Iterator[tuple[str, str]]:
    for call in (one for one in run.calls if one.kind == "tool" and not one.is_harmless):
        if call.status == "done":
            yield call.name, "finished, and stopping did not undo it"
        elif call.status == "started" and run.alive:
            yield call.name, "had begun, and may still finish"
        elif call.status == "started" or call.may_have_acted:
            yield call.name, "had begun, and may or may not have happened"
    for child in run.children:
        yield from _effects(child)


def closing(run: Snapshot, told: list[Event]) -> Event | None:
    """Its output as a last message, unless that has been said."""
    output = readable(run.result.get("output")) if run.status == "done" else ""
    said = [event for event in told if event.type == "message"]
    # An agent's typed output is its last message, in other spacing.
    if not output or (said and (said[-1].text == output or speaks(run))):
        return None
    return Event("message", "", output, OUTPUT)
