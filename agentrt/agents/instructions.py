"""Instructions that a function makes. It may do I/O, so it is a tool, and its text is journaled."""

import inspect
from collections.abc import Callable
from typing import Any

from agentrt.core.errors import ToolError
from agentrt.core.tool import Tool, ToolContext, tool
from agentrt.threads import in_thread


def instructor(function: Callable[..., Any]) -> Tool[..., Any]:
    async def text(*arguments: Any) -> str:
        made = await in_thread(function, *arguments)
        if not isinstance(made := await made if inspect.isawaitable(made) else made, str):
            raise ToolError(f"The function must give text, not a {type(made).__name__}.")
        return made

    async def with_deps(context: ToolContext[object]) -> str:
        return await text(context.deps)

    async def alone() -> str:
        return await text()

    chosen: Any = with_deps if inspect.signature(function).parameters else alone
    return tool(chosen, name="instructions", idempotent=True)
