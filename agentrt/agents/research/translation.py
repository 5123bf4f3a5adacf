"""Puts code's own words, such as headings and notes, into the language of the report."""

import re
from dataclasses import dataclass, replace

from agentrt.agents.research import prompts
from agentrt.agents.research.report.layout import Report
from agentrt.agents.research.state import AgentState
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, OverBudget
from agentrt.core.text import addresses_in
from agentrt.sources.locales import ENGLISH

RESERVE = 0.001  # of the budget: English headings are better than a run that waits for more


@dataclass(frozen=True)
class Phrase:
    """The translation of the phrase with this number."""

    number: int
    translation: str


@dataclass(frozen=True)
class Phrases:
    """One for each phrase."""

    phrases: tuple[Phrase, ...]


async def translated(state: AgentState, ctx: Context) -> AgentState:
    if state.quotes_only or (report := Report(state)).language == ENGLISH:
        return state
    phrases = report.phrases()
    request = prompts.joined(
        f"The report begins:\n{report.prose[:600]}", prompts.numbered("Phrases:", phrases)
    )
    try:
        found = await ctx.task("Translation").model(
            request, system=prompts.TRANSLATOR, output=Phrases, reserve_fraction=RESERVE
        )
    except (ModelError, OverBudget):
        return state
    pairs = (
        (prompts.chosen(phrases, one.number), one.translation.strip()) for one in found.phrases
    )
    return replace(state, translations={a: b for a, b in pairs if a and _is_faithful(a, b)})


def _is_faithful(phrase: str, translation: str) -> bool:
    """As far as code can tell. It cites nothing, so it may bring in no figure or address."""

    def figures(text: str) -> set[int]:
        return {int(digits) for digits in re.findall(r"\d{1,18}", text)}

    return (
        0 < len(translation) <= 3 * len(phrase) + 30
        and figures(translation) == figures(phrase)
        and not (addresses_in(translation) and not addresses_in(phrase))
    )
