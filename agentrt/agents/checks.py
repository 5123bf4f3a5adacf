"""A user's checks of an agent's answer. They may do I/O, so they are tools, and journaled."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentrt.agents.settings import AgentSettings
from agentrt.core.errors import ToolError, describe
from agentrt.core.text import clip
from agentrt.core.tool import Tool, ToolContext, tool
from agentrt.threads import in_thread
from agentrt.tools.files import workspace
from agentrt.tools.shell import run_command


def verifier(verify: Callable[[Any], Any]) -> Tool[..., Any]:
    async def check(answer: Any) -> str:
        try:
            verdict = await in_thread(verify, answer)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except (AssertionError, ValueError, ToolError) as error:
            return describe(error)
        if verdict is None or verdict is True:
            return ""
        return "It failed verification." if verdict is False else str(verdict)

    return tool(check, name="verify", idempotent=True, takes_markers=True)


@tool(idempotent=True, takes_markers=True, timeout=1800)
async def run_check(answer: str, in_workspace: bool, context: ToolContext) -> str:
    """Run the user's check with the answer as its input, and say what is wrong, if anything."""
    settings = AgentSettings.of(context.settings)
    if not settings.check:
        raise ToolError("The run has no command to check with.")
    in_workspace = in_workspace or bool(settings.workspace)
    folder = workspace(context) if in_workspace else Path(settings.directory or ".")
    status, output = await run_command(settings.check, folder, answer)
    return f"The check exited with status {status}:\n{clip(output, 8000)}".strip() if status else ""
