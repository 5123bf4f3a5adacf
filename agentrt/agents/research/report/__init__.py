"""Builds the Markdown report and its citations from a checked draft.

Every link in it is made here, from a stored passage. Whatever a model or a page wrote stays text.
"""

from agentrt.agents.research.report.layout import Report
from agentrt.agents.research.report.quoted import QuotesReport
from agentrt.agents.research.state import AgentState


def report_of(state: AgentState, *, notes: bool = True) -> Report:
    return (QuotesReport if state.quotes_only else Report)(state, notes=notes)
