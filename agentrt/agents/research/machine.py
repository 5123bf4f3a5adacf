"""The research agent's table of phases."""

from collections.abc import Callable
from typing import Any

from agentrt.agents.research.critiquing import critiquing
from agentrt.agents.research.planning import planning
from agentrt.agents.research.report import report_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, migrate
from agentrt.agents.research.tasking import tasking
from agentrt.agents.research.writing import writing
from agentrt.core.definition import DONE
from agentrt.core.errors import UsageError
from agentrt.core.settings import Settings
from agentrt.machine import Machine
from agentrt.models.clients import NO_MODEL


class Research(Machine[AgentState, str]):
    settings = ResearchSettings
    cleans_up, is_built_in = False, True

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if (own := ResearchSettings.of(settings)).sites and not own.web:
            raise UsageError("`sites=` limits the web, which this run is kept off. Add `web=`.")

    def needs_model(self, settings: Settings) -> bool:
        return settings.model != NO_MODEL

    def result(self, state: AgentState) -> dict[str, Any]:
        return report_of(state).result()

    def restore(self, output: Any, final_state: Callable[[], AgentState]) -> str:
        return str(output)


research = Research(
    AgentState,
    {
        planning: [tasking, writing],  # a follow-up may need no new research
        tasking: [writing, tasking],
        writing: [critiquing],
        critiquing: [DONE, writing, tasking],
    },
    migrate=migrate,
    name="research",
)
