"""The calls through which a run reads and adds to memory, so that both are in its journal."""

import json

from agentrt.core.stored import OWNER
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import memory
from agentrt.sources.memory import Lead
from agentrt.tools.settings import SourceSettings


def _scope(context: ToolContext) -> str:
    """Runs with the same user and sources share findings, unless they mix private and public."""
    settings = SourceSettings.of(context.settings)
    if settings.web and settings.private:
        return ""
    user = [context.tags[OWNER]] if OWNER in context.tags else []
    return json.dumps([sorted(settings.docs), sorted(settings.allow_hosts), *user])


@tool(idempotent=True, takes_markers=True)
def recall_notes(goal: str, context: ToolContext) -> tuple[str, ...]:
    """The user's notes that bear on the goal."""
    return tuple(memory.recall_notes(context.runs_dir, goal))


@tool(idempotent=True, takes_markers=True)
def recall_findings(goal: str, context: ToolContext) -> tuple[Lead, ...]:
    """What earlier runs found out about the goal, and which sources failed them."""
    return tuple(memory.recall_leads(context.runs_dir, _scope(context), goal))


@tool(idempotent=True, takes_markers=True)
def remember_findings(goal: str, leads: tuple[Lead, ...], context: ToolContext) -> None:
    """Keep this run's checked findings for later runs that ask for them."""
    if scope := _scope(context):
        # A fork or an import may hold findings from documents that its settings no longer name.
        on_web = SourceSettings.of(context.settings).web
        kept = [lead for lead in leads if "://" in lead.source or not on_web]
        memory.keep_leads(context.runs_dir, context.run_id, scope, goal, kept)
