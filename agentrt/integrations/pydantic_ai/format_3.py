"""Finds the way through a step that was recorded in format 3, whose repeats had other call ids.

There, a repeated side effect made no call at first. It went through Pydantic AI's own approval, and
was then made from a later place.
"""

from typing import Any

from agentrt.agents.loop import CHECKING
from agentrt.core.values import plain
from agentrt.store.matching import Step


def deferred_repeats(step: Step) -> list[tuple[str, Any]]:
    """Return the tool and the arguments of each repeat that the step put to a person that way."""
    return [
        (record.name, step.request_of(record))
        for record in step.recorded.values()
        if record.task == CHECKING and record.note.startswith("This repeats an earlier call.")
    ]


def was_deferred(step: Step, repeats: list[tuple[str, Any]], name: str, arguments: Any) -> bool:
    """Say whether the call that is about to be made is one of those."""
    return bool(repeats) and (name, plain(arguments)) in repeats and not step.has_next_record
