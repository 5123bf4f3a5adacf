"""Tools that search and read the user's documents and the web."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from agentrt.core.errors import ToolError
from agentrt.core.text import one_line
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import filters, memory, ranking, readers
from agentrt.sources.index import Index, Indexed
from agentrt.sources.pacing import take_turn
from agentrt.sources.passages import PART, Document, Link, Reading, parts
from agentrt.sources.search import Ddgs, Searxng
from agentrt.threads import in_thread
from agentrt.tools.settings import SourceSettings

RESULTS = 8  # of a search of the web
PASSAGES = 20  # of a search of documents. The answer is often not among the first 8
MOST_LINKS = 25


def _index(context: ToolContext) -> tuple[Index, Indexed]:
    """Brought up to date once by each process that drives the run."""
    if not (docs := SourceSettings.of(context.settings).docs):
        raise ToolError("The run has no documents. Name them with `docs=`.")
    index = Index(context.runs_dir, docs)
    if Index not in context.resources:
        context.resources[Index] = index.update(
            lambda done, total: context.progress("Indexing", done, total)
        )
    return index, context.resources[Index]


@tool(idempotent=True, timeout=None)
def index_documents(context: ToolContext) -> Indexed:
    """Index the user's documents."""
    return _index(context)[1]


@tool(idempotent=True, repeats=False, reads=True, timeout=None)
def search_documents(query: str, context: ToolContext) -> Reading:
    """Search the user's documents by keyword, and get the best passages with their ids.

    Matching is on words, not meaning, so use the terms that the text itself is likely to use.
    """
    found = _index(context)[0].search(query, _room(context), _earliest(context))
    return replace(
        found, note="" if found.passages else "Nothing matches. Try fewer or different words."
    )


def _earliest(context: ToolContext) -> str:
    began = datetime.fromtimestamp(context.started, UTC).date()
    return filters.earliest(SourceSettings.of(context.settings).max_age, began)


def _room(context: ToolContext) -> int:
    """A small window must hold a few searches."""
    window = context.settings.context_window
    return max(min(PASSAGES, window // 1000), 4) if window else PASSAGES


@tool(idempotent=True, repeats=False, reads=True, timeout=None)
def read_document(source: str, context: ToolContext, part: int = 1, about: str = "") -> Reading:
    """Read one of the user's documents, a part at a time.

    source: exactly as a search result gave it.
    about: keywords; if given, you get the document's best passages on them instead of a part.
    """
    return _reading(_index(context)[0].document(source), part, about, context)


@tool(idempotent=True, repeats=False, reads=True, retries=2, timeout=90)
async def search_web(query: str, context: ToolContext, site: str = "", days: int = 0) -> Reading:
    """Search the web. The snippets are only leads: read a page before you rely on it.

    site: a host such as example.org, to search only there.
    days: to find only what is at most about so many days old.
    """
    settings = SourceSettings.of(context.settings)
    try:
        sites = [filters.host_of(site)] if site.strip() else settings.sites
    except ValueError as error:
        raise ToolError(f"`site` {error}.") from None
    backend = settings.search or (
        Searxng(settings.searxng) if settings.searxng else Ddgs(proxy=settings.proxy)
    )
    within = filters.period(min((age for age in (days, settings.max_age) if age > 0), default=0))
    search: Callable[..., Sequence[Link]] = backend.search
    if within and "within" in inspect.signature(search).parameters:
        search = partial(search, within=within)
    await take_turn(type(backend).__name__, getattr(backend, "seconds_apart", 1.0))
    links = tuple(
        Link(hit.url, one_line(hit.label, 150), one_line(hit.snippet, 300))
        for hit in await in_thread(search, filters.on_sites(query, sites), RESULTS)
        if hit.url.startswith(("http://", "https://"))
        and filters.is_on(hit.url, sites)
        and filters.is_on(hit.url, settings.sites)
    )
    return Reading(
        "" if links else "Nothing was found. Try fewer or different words.", links=links[:RESULTS]
    )


@tool(idempotent=True, repeats=False, reads=True, opens="url")
async def read_page(url: str, context: ToolContext, part: int = 1, about: str = "") -> Reading:
    """Read a web page, PDF or text file, a part at a time, as passages with ids.

    url: an address that you were given by the user, a search result or a page you have read.
    about: keywords; if given, you get the page's best passages on them instead of a part.
    """
    settings, runs_dir = SourceSettings.of(context.settings), context.runs_dir
    _require_on_sites(url, settings)
    # A page from an allowed private host must not reach a run that does not allow it.
    key = json.dumps([url.partition("#")[0], sorted(settings.allow_hosts), bool(settings.proxy)])
    cached = await in_thread(
        memory.cached_page, runs_dir, key, context.started if settings.fresh else 0
    )
    if cached:
        document = readers.from_json(json.loads(cached))
    else:
        from agentrt.sources.fetch import Fetcher

        if Fetcher not in context.resources:
            context.resources[Fetcher] = Fetcher(settings.allow_hosts, settings.proxy)
            context.cleanup.push_async_callback(context.resources[Fetcher].aclose)
        document = await context.resources[Fetcher].read(url)
        await in_thread(memory.cache_page, runs_dir, context.run_id, key, readers.to_json(document))
    _require_on_sites(document.source, settings)  # it may have been redirected
    return await in_thread(_reading, document, part, about, context)


def _require_on_sites(url: str, settings: SourceSettings) -> None:
    if settings.sites and not filters.is_on(url, settings.sites):
        raise ToolError(f"{url} is not on {' or '.join(settings.sites)}, as the user requires.")


def _reading(document: Document, part: int, about: str, context: ToolContext) -> Reading:
    if document.passages and filters.is_before(first := document.passages[0], _earliest(context)):
        raise ToolError(f"It is dated {first.date}, which is older than the user allows.")
    total = parts(len(document.passages))
    absent: tuple[str, ...] = ()
    if about.strip():
        found = ranking.best(document.passages, about, _room(context))
        passages, absent = found.passages, found.absent
        note = (
            f"{'The best passages' if passages else 'No passage'} on those words. The "
            f"whole has {total} part(s)."
        )
    elif 1 <= part <= total:
        passages = document.passages[(part - 1) * PART : part * PART]
        note = f"Part {part} of {total}."
    else:
        raise ToolError(f"It has parts 1 to {total}.")
    shown = "\n".join(passage.text for passage in passages)
    links = sorted(document.links, key=lambda link: not (link.label and link.label in shown))
    unread = document.warning and f"Not read: {document.warning}."
    name = document.title or Path(document.source).name
    return Reading(f"{name}. {note} {unread}".strip(), passages, tuple(links[:MOST_LINKS]), absent)
