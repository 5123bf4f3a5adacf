"""The research agent: a question in, a cited report out."""

from typing import Any

from agentrt.agents.research.critiquing import critiquing
from agentrt.agents.research.planning import planning
from agentrt.agents.research.report import Report
from agentrt.agents.research.state import AgentState
from agentrt.agents.research.tasking import tasking
from agentrt.agents.research.writing import writing
from agentrt.core.graph import DONE
from agentrt.core.settings import NO_MODEL, Settings
from agentrt.runtime.machine import Machine
from agentrt.runtime.snapshot import Snapshot


class Research(Machine[AgentState]):
    unused_settings = ("check", "mcp", "shell", "workspace")

    def needs_model(self, settings: Settings) -> bool:
        return settings.model != NO_MODEL

    def result(self, state: AgentState) -> dict[str, Any]:
        return Report(state).result()

    def restore(self, output: Any, run: Snapshot) -> Any:
        return output


research = Research(
    AgentState,
    {
        planning: [tasking],
        tasking: [writing, tasking],  # again only if there is no evidence yet
        writing: [critiquing],
        critiquing: [DONE, writing, tasking],
    },
    name="research",
)
