"""Runs one of Pydantic AI's operations outside the phase that asked for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.durable_exec import durable_unit_scope

from agentrt.core.awaiting import in_phase
from agentrt.core.errors import UsageError
from agentrt.core.messages import writing
from agentrt.core.tool import ToolContext

# With this set, a tool's events would reach the phase at once, and not with the recorded result.
_LIVE_EVENTS = "pydantic_ai.unit_bodies_run_here"
in_tool: ContextVar[ToolContext | None] = ContextVar("in_tool", default=None)


def tool_context() -> ToolContext:
    """Inside a tool of a durable run: its `idempotency_key`, its run's id, and so on."""
    if not (context := in_tool.get()):
        raise UsageError("tool_context() is for a tool, while a durable run is calling it.")
    return context


class Unit:
    """Made in the phase, since Pydantic AI keeps much of a run in that task's context variables."""

    def __init__(self) -> None:
        self._context = copy_context()

    async def run(self, work: Callable[[], Awaitable[Any]], tool: ToolContext | None = None) -> Any:
        write = writing.get()

        async def outside() -> Any:
            for variable in (in_phase, *(v for v in self._context if v.name == _LIVE_EVENTS)):
                variable.set(None)
            in_tool.set(tool)
            writing.set(write)
            with durable_unit_scope():
                return await work()

        return await asyncio.create_task(outside(), context=self._context.copy())


@wraps(_iter := Agent.iter)
def _iter_outside_tools(agent: Agent[Any, Any], *args: Any, **kwargs: Any) -> Any:
    """Every run begins here, even that of an agent which has no hook of ours."""
    if in_tool.get():
        raise UsageError(
            "An agent was run inside a tool, where its requests would be outside the journal and "
            "the budget. Give that agent Durability() too, and write the tool as an async function "
            "with @agent.tool(durable=False)."
        )
    return _iter(agent, *args, **kwargs)


Agent.iter = _iter_outside_tools  # type: ignore[method-assign, assignment]
