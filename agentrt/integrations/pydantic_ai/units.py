"""Runs one of Pydantic AI's operations outside the phase that asked for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any

from pydantic_ai import ModelRetry, ToolFailed, _enqueue
from pydantic_ai.durable_exec import _toolset, durable_unit_scope

from agentrt.core.awaiting import in_phase
from agentrt.core.errors import InDoubt, UsageError
from agentrt.core.internals import require
from agentrt.core.messages import writing
from agentrt.core.tool import ToolContext
from agentrt.runtime.doubt import is_lost_reply

# With this set, a tool's events would reach the phase at once, and not with the recorded result.
_LIVE_EVENTS: ContextVar[Any] = _enqueue._UNIT_BODIES_RUN_HERE
in_tool: ContextVar[ToolContext | None] = ContextVar("agentrt.in_tool", default=None)
_has_effects = ContextVar("has_effects", default=False)


def tool_context() -> ToolContext:
    """Inside a tool of a durable run: its `idempotency_key`, its run's id, and so on."""
    if not (context := in_tool.get()):
        raise UsageError("tool_context() is for a tool, while a durable run is calling it.")
    return context


class Unit:
    """Made in the phase, since Pydantic AI keeps much of a run in that task's context variables."""

    def __init__(self) -> None:
        self._context = copy_context()

    async def run(
        self,
        work: Callable[[], Awaitable[Any]],
        tool: ToolContext | None = None,
        *,
        has_effects: bool = False,
    ) -> Any:
        write = writing.get()

        async def outside() -> Any:
            in_phase.set(None)
            _LIVE_EVENTS.set(None)
            in_tool.set(tool)
            _has_effects.set(has_effects)
            writing.set(write)
            with durable_unit_scope():
                return await work()

        return await asyncio.create_task(outside(), context=self._context.copy())


async def _unless_in_doubt(call: Awaitable[Any]) -> Any:
    """A model that was told of a timeout would ask again for what may have happened."""
    try:
        return await call
    except (ModelRetry, ToolFailed) as error:
        if _has_effects.get() and is_lost_reply(error):
            raise InDoubt(error.message) from error
        raise


# This turns those errors into data for the model, and no hook comes before it.
require(_toolset, "wrap_tool_call_result")
_as_data = _toolset.wrap_tool_call_result
_toolset.wrap_tool_call_result = lambda coro: _as_data(_unless_in_doubt(coro))
