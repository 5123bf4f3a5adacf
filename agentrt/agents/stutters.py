"""Finds the calls of a turn that only say again what the model has just been told.

Those are answered from the conversation, and no call is made. This spares a person a question and
decides nothing else: any repeat that does become a call is judged by the ledger.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.core.tool import Tool


@dataclass(frozen=True)
class Repeat:
    of: str  # the earlier call, in words
    stutter: bool
    result: str | None  # None if the earlier call is in this turn


def find_repeats(
    c: Conversation, keys: Sequence[str], tools: Sequence[Tool[..., Any] | None]
) -> list[Repeat | None]:
    """For each call of a turn, given as its fingerprint and its tool."""
    effects = [key for key, tool in zip(keys, tools, strict=True) if tool and tool.has_effects]
    echo = _overlap(c.last_effects, effects)  # how many at the start repeat the last turn's end
    previous = c.last_effects[-1] if c.last_effects else ""
    made = {key: len(c.made) - at for at, key in enumerate(c.made)}  # how far from the end
    asked: set[str] = set()
    found: list[Repeat | None] = []
    for key, tool in zip(keys, tools, strict=True):
        repeat = None
        if tool and not tool.may_repeat and (key in made or key in asked):
            again = not tool.has_effects or echo > 0 or key == previous
            stutter = again and not tool.approval  # its approver sees every call anyway
            if key in asked:
                repeat = Repeat("an earlier call of this turn", stutter, None)
            else:
                repeat = Repeat(_name(c, made[key]), stutter, c.made_results[-made[key]])
        if tool and tool.has_effects:
            previous, echo = key, echo - 1
        asked.add(key)
        found.append(repeat)
    return found


def _overlap(before: Sequence[str], after: Sequence[str]) -> int:
    """The length of the longest end of `before` that `after` begins with."""
    sizes = range(min(len(before), len(after)), 0, -1)
    return next((size for size in sizes if list(before[-size:]) == list(after[:size])), 0)


def _name(c: Conversation, back: int) -> str:
    call = c.made_calls[-back] if back <= len(c.made_calls) else ""
    return f"call {call}" if call else "an earlier call"
