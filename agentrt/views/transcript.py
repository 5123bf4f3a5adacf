"""A run as one turn of a conversation: what its user sees of it, as opposed to its journal."""

from agentrt.history.events import Event, Reader, readable
from agentrt.history.snapshot import Snapshot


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
    return [*kept, *filter(None, [closing(run, kept)])], events[-1].cursor if events else None


def closing(run: Snapshot, told: list[Event]) -> Event | None:
    """Its output as a last message, unless that has been said."""
    output = readable(run.result.get("output")) if run.status == "done" else ""
    said = [event for event in told if event.type == "message"]
    # An agent's typed output is its last message, in other spacing.
    if not output or (said and (said[-1].text == output or speaks(run))):
        return None
    return Event("message", "", output, "output")
