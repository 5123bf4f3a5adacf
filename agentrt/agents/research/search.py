"""The search tools of a run, and the searches that code makes with them when no model does."""

from itertools import chain, zip_longest
from typing import Any

from agentrt.agents.research import prompts
from agentrt.agents.research.findings import TaskResult
from agentrt.agents.research.settings import ResearchSettings
from agentrt.core.calls import Outcome
from agentrt.core.context import Context
from agentrt.core.text import count, one_line
from agentrt.core.tool import Tool
from agentrt.tools import reading

MOST_PASSAGES = 8
PAGES = 5  # that are read of each search of the web
LONGEST_QUERY = 300  # characters


async def first_look(question: str, ctx: Context) -> str:
    """What the sources offer for the question's own words, in brief. No page is opened."""
    query = {"query": one_line(question, LONGEST_QUERY)}
    outcomes = await ctx.gather(ctx.attempt(search, query) for search, _ in tools(ctx))
    lines = []
    for found in (outcome.value for outcome in outcomes if outcome.value):
        for passage in found.passages[:MOST_PASSAGES]:
            lines.append(f"{passage.place}: {one_line(passage.quote(question, 30), 300)}")
        lines += [f"{link.label} <{link.url}>: {link.snippet}" for link in found.links]
    return prompts.bullets("A first search gave:", lines)


def tools(ctx: Context) -> list[tuple[Tool[..., Any], Tool[..., Any]]]:
    """For each source, the tool that searches it and the one that reads it."""
    settings = ResearchSettings.of(ctx.settings)
    pairs: list[tuple[Tool[..., Any], Tool[..., Any]]] = []
    if settings.docs:
        pairs.append((reading.search_documents, reading.read_document))
    if settings.web:
        pairs.append((reading.search_web, reading.read_page))
    return pairs


async def search(queries: list[str], ctx: Context) -> TaskResult:
    """The best passages, what went wrong, and the words that no source holds."""
    settings = ResearchSettings.of(ctx.settings)
    outcomes: list[Outcome] = []
    if settings.docs:
        outcomes += await ctx.gather(
            ctx.attempt(reading.search_documents, {"query": query}) for query in queries
        )
    if settings.web:
        searches = await ctx.gather(
            ctx.attempt(reading.search_web, {"query": query}) for query in queries
        )
        pages = {
            link.url: query
            for query, found in zip(queries, searches, strict=True)
            for link in (found.value.links[:PAGES] if found.value else ())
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
    passages = tuple(dict.fromkeys(filter(None, ranked)))[:MOST_PASSAGES]
    errors = one_line(" ".join(dict.fromkeys(o.error for o in outcomes if o.error)), 400)
    lacks = [o.value.absent for o in outcomes if o.value and (o.value.passages or o.value.absent)]
    absent = tuple(w for w in (lacks[0] if lacks else ()) if all(w in other for other in lacks))
    if not passages and not errors:
        recent = f" of the last {count(settings.max_age, 'day')}" * bool(settings.max_age)
        errors = f"No passage{recent} matches the question. {lacking(absent)}".strip()
    return TaskResult(passages=passages, trouble=errors, absent=absent)


def lacking(absent: tuple[str, ...]) -> str:
    return (
        f"The sources do not have these words at all: {', '.join(absent[:12])}." if absent else ""
    )
