"""The settings of tool agents."""

from dataclasses import dataclass

from agentrt.core.settings import setting
from agentrt.tools.settings import ToolSettings


@dataclass(frozen=True)
class AgentSettings(ToolSettings):
    used_by = "the assistant and any other Agent"

    mcp: str = setting(
        "", "Add the tools of these MCP servers.", "CONFIG.json", path=True, command=True
    )
    check: str = setting(
        "",
        "An answer counts only if this command succeeds.",
        "COMMAND",
        secret=True,
        command=True,
        on_import="ask",
    )


@dataclass(frozen=True)
class AssistantSettings(AgentSettings):
    used_by = "the assistant"

    shell: bool = setting(False, "Give it a shell. Each command needs approval.", command=True)
