"""The three ways to do a phase's work. Each phase chooses one, once, as it begins.

full: the model works the tools and writes the whole report. See `researcher` and `writing`.
guided: for a small model, code searches and the model answers in single sentences. See `guided`.
quotes: without a model, code searches and quotes. See `quotes`.
"""

from typing import Literal

from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState
from agentrt.core.context import Context
from agentrt.models.clients import NO_MODEL


def mode_of(phase: str, state: AgentState, ctx: Context) -> Literal["full", "guided", "quotes"]:
    settings = ResearchSettings.of(ctx.settings)
    if settings.model == NO_MODEL:
        return "quotes"
    return "guided" if settings.guided or state.lost_model == model_of(phase, ctx) else "full"


def model_of(phase: str, ctx: Context) -> str:
    return ctx.settings.phase_models.get(phase) or ctx.settings.model
