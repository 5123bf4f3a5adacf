"""A model that follows a script, for tests that need no key and no network."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_json

from agentrt.core.errors import Outage
from agentrt.core.messages import Message, Reply, Request, ToolUse, Usage, emit


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: dict[str, Any]


def use(tool: Any, /, **arguments: Any) -> ScriptedCall:
    """A scripted reply that calls a tool, given as itself or by name."""
    return ScriptedCall(getattr(tool, "name", tool), arguments)


class ScriptedModel:
    """The script is a function of the `Request`, or a list with one reply for each turn.

    A list is indexed by how many replies the conversation already holds, and not by a counter, so
    it gives the same answers after a crash. A reply is text, `use(...)`, a list of those calls, a
    `Reply`, an exception to raise, or any other value to send as JSON.
    """

    def __init__(
        self,
        script: Sequence[Any] | Callable[[Request], Any],
        *,
        name: str = "scripted",
        latency: float = 0,
        pace: float = 0,
    ) -> None:
        """`latency` is the seconds before a reply, and `pace` those between its words."""
        self._pace = pace
        self.name, self._script, self._latency = name, script, latency

    def price(self, usage: Usage) -> float:
        """Made-up rates of $1 and $5 for a million tokens, so that budgets can be tested."""
        return (usage.input_tokens + 5 * usage.output_tokens) / 1e6

    async def complete(self, request: Request) -> Reply:
        if self._latency:
            await asyncio.sleep(self._latency)
        turn = sum(message.role == "assistant" for message in request.messages)
        if not callable(self._script) and turn >= len(self._script):
            raise Outage(
                f"The script has {len(self._script)} replies, and reply {turn + 1} was asked for.",
                billed=False,
            )
        answer = self._script(request) if callable(self._script) else self._script[turn]
        if isinstance(answer, Exception):
            raise answer
        reply = answer if isinstance(answer, Reply) else _reply(answer, turn)
        for word in re.findall(r"\S+\s*|\s+", reply.message.text) if self._pace else ():
            emit(word)
            await asyncio.sleep(self._pace)
        inputs = (len(request.system) + sum(message.size for message in request.messages)) // 4
        usage = Usage(inputs, min(reply.message.size // 4 + 1, request.max_tokens))
        return reply if reply.usage != Usage() else replace(reply, usage=usage)


def _reply(answer: Any, turn: int) -> Reply:
    calls = answer if isinstance(answer, list) else [answer]
    if calls and all(isinstance(call, ScriptedCall) for call in calls):
        uses = (
            ToolUse(f"call_{turn}_{n}", call.name, json.dumps(call.arguments))
            for n, call in enumerate(calls)
        )
        return Reply(Message("assistant", calls=tuple(uses)), "tools")
    return Reply(
        Message("assistant", answer if isinstance(answer, str) else to_json(answer).decode())
    )
