"""Research with `--model none`: search, rank and quote. Nothing is written or judged."""

from itertools import chain, zip_longest

from agentrt.agents.research.state import AgentState, Claim, Draft
from agentrt.core.calls import Outcome
from agentrt.core.context import Context
from agentrt.core.text import one_line
from agentrt.sources.passages import Passage
from agentrt.sources.words import excerpt, stems
from agentrt.tools import reading

MOST_QUOTES = 8
QUOTED_WORDS = 800  # in all, which keeps the whole report under 1,200
PAGES = 5


async def gather_quotes(
    state: AgentState, ctx: Context
) -> tuple[tuple[Claim, ...], tuple[Passage, ...], str]:
    """The quotes, their passages, and what went wrong."""
    passages, trouble = await find_passages([task.search for task in state.plan], ctx)
    return _quotes(passages, state.question), passages, trouble


async def find_passages(queries: list[str], ctx: Context) -> tuple[tuple[Passage, ...], str]:
    """The best passages that code can find by itself, and what went wrong."""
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
    return passages, errors or ("" if passages else "No passage matches the question.")


def draft(state: AgentState) -> Draft:
    """From the passages, since after a change of model the findings may be paraphrases."""
    found = stems(" ".join(passage.context for passage in state.passages))
    absent = [word for stem, word in stems(state.question).items() if stem not in found]
    limitations = (
        [f"No quoted passage has these words of the question: {', '.join(absent[:12])}."]
        if absent
        else []
    )
    return Draft(
        one_line(state.question, 150),
        (),
        _quotes(state.passages[:MOST_QUOTES], state.question),
        limitations=tuple(limitations),
    )


def _quotes(passages: tuple[Passage, ...], question: str) -> tuple[Claim, ...]:
    quotes, left = [], QUOTED_WORDS
    for position, passage in enumerate(passages):
        words = excerpt(passage.text, question, left // (len(passages) - position))
        quotes.append(Claim(words, (passage.id,)))
        left -= len(words.split())
    return tuple(quotes)
