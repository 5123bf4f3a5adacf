"""Research without a language model: search, rank and quote. Nothing is written or judged."""

from dataclasses import replace

from agentrt.agents.research.citations.check import NAME
from agentrt.agents.research.draft import Claim, Draft
from agentrt.agents.research.findings import TaskResult
from agentrt.agents.research.search import MOST_PASSAGES, search
from agentrt.agents.research.state import AgentState, Verdict
from agentrt.core.context import Context
from agentrt.core.text import one_line
from agentrt.sources.passages import Passage
from agentrt.sources.words import missing, stems

QUOTED_WORDS = 800  # in all, which keeps the whole report under 1,200
KEY_SHARE = 0.25  # of a question's words: if no source has that many, it is about something else
KEY_QUOTES = 3


async def research(state: AgentState, ctx: Context) -> TaskResult:
    searched = await search([task.search for task in state.plan], ctx)
    return replace(searched, findings=_quotes(searched.passages, state.question))


def write(state: AgentState) -> AgentState:
    """From the passages, since after a change of model the findings may be paraphrases."""
    found = stems(" ".join(f"{p.source} {p.context}" for p in state.passages))
    absent = missing({word: stem in found for stem, word in stems(state.question).items()})
    limitation = f"No quoted passage has these words of the question: {', '.join(absent[:12])}."
    quoted = _quotes(state.passages[:MOST_PASSAGES], state.question)
    key = 0 if _is_unanswered(state) else KEY_QUOTES
    further = tuple((quote,) for quote in quoted[key:])
    draft = Draft(
        one_line(state.question, 150), (), quoted[:key], further, (limitation,) * bool(absent)
    )
    return replace(state, draft=draft, quotes_only=True, short=False, repairing=False)


def critique(state: AgentState) -> tuple[Verdict, ...]:
    def verdict(claim: Claim) -> Verdict:
        lines = claim.text.split("\n")
        if any(all(line in passage.text for line in lines) for passage in state.evidence(claim)):
            return Verdict(claim, "quoted")
        return Verdict(claim, "vetoed", "these are not the passage's words")

    assert state.draft
    return tuple(map(verdict, state.draft.claims))


def _is_unanswered(state: AgentState) -> bool:
    """Whether the sources lack a name that the question has, or much else of it."""
    names = stems(" ".join(NAME.findall(state.question))).keys()
    asked, absent = stems(state.question), stems(" ".join(state.absent))
    return bool(absent) and (bool(absent.keys() & names) or len(absent) >= KEY_SHARE * len(asked))


def _quotes(passages: tuple[Passage, ...], question: str) -> tuple[Claim, ...]:
    quoted, left = [], QUOTED_WORDS
    for position, passage in enumerate(passages):
        words = passage.quote(question, max(left // (len(passages) - position), 20))
        quoted.append(Claim(words, (passage.id,)))
        left -= len(words.replace("|", "").split())
    return tuple(quoted)
