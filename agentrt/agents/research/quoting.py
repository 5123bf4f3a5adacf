"""Research with `--model none`: search, rank and quote. Nothing is written or judged."""

from dataclasses import replace
from itertools import chain, zip_longest

from agentrt.agents.research.citations.check import NAME
from agentrt.agents.research.state import AgentState, Claim, Draft
from agentrt.core.calls import Outcome
from agentrt.core.context import Context
from agentrt.core.text import one_line
from agentrt.sources.passages import Passage
from agentrt.sources.words import stems
from agentrt.tools import reading

MOST_QUOTES = 8
QUOTED_WORDS = 800  # in all, which keeps the whole report under 1,200
PAGES = 5
KEY_SHARE = 0.25  # of a question's words: if no source has that many, it is about something else


async def find_passages(
    queries: list[str], ctx: Context
) -> tuple[tuple[Passage, ...], str, tuple[str, ...]]:
    """The best passages that code can find by itself, what went wrong, and the words that no
    source holds."""
    outcomes: list[Outcome] = []
    if ctx.settings.docs:
        outcomes += await ctx.gather(
            ctx.attempt(reading.search_documents, {"query": query}) for query in queries
        )
    if ctx.settings.web:
        searches = await ctx.gather(
            ctx.attempt(reading.search_web, {"query": query}) for query in queries
        )
        pages = {
            link.url: query
            for query, search in zip(queries, searches, strict=True)
            for link in (search.value.links[:PAGES] if search.value else ())
        }
        outcomes += searches
        outcomes += await ctx.gather(
            ctx.attempt(reading.read_page, {"url": url, "about": query})
            for url, query in pages.items()
        )
    # Each source's best, then each one's second best: their scores cannot be compared.
    ranked = chain.from_iterable(
        zip_longest(*(outcome.value.passages for outcome in outcomes if outcome.value))
    )
    passages = tuple(dict.fromkeys(filter(None, ranked)))[:MOST_QUOTES]
    errors = one_line(" ".join(dict.fromkeys(o.error for o in outcomes if o.error)), 400)
    lacks = [o.value.absent for o in outcomes if o.value and (o.value.passages or o.value.absent)]
    absent = tuple(w for w in (lacks[0] if lacks else ()) if all(w in other for other in lacks))
    if not passages and not errors:
        errors = f"No passage matches the question. {_lacking(absent)}".strip()
    return passages, errors, absent


def _lacking(absent: tuple[str, ...]) -> str:
    return (
        f"The sources do not have these words at all: {', '.join(absent[:12])}." if absent else ""
    )


def unanswered(state: AgentState) -> str:
    """Why the quotes are no findings, if the sources lack a name or much else of the question."""
    names = stems(" ".join(NAME.findall(state.question))).keys()
    asked, absent = stems(state.question), stems(" ".join(state.absent))
    if absent.keys() & names or len(absent) >= KEY_SHARE * len(asked):
        return _lacking(state.absent)
    return ""


def draft(state: AgentState) -> Draft:
    """From the passages, since after a change of model the findings may be paraphrases."""
    found = stems(" ".join(f"{p.source} {p.context}" for p in state.passages))
    absent = [word for stem, word in stems(state.question).items() if stem not in found]
    limitation = f"No quoted passage has these words of the question: {', '.join(absent[:12])}."
    quoted = quotes(state.passages[:MOST_QUOTES], state.question)
    whole = Draft(one_line(state.question, 150), (), quoted, (), (limitation,) if absent else ())
    if unanswered(state):
        return replace(whole, key_findings=(), analysis=tuple((quote,) for quote in quoted))
    return whole


def quotes(passages: tuple[Passage, ...], question: str) -> tuple[Claim, ...]:
    quoted, left = [], QUOTED_WORDS
    for position, passage in enumerate(passages):
        words = passage.quote(question, max(left // (len(passages) - position), 20))
        quoted.append(Claim(words, (passage.id,)))
        left -= len(words.replace("|", "").split())
    return tuple(quoted)
