"""Web search, behind a protocol of one method."""

import random
from collections.abc import Sequence
from typing import Protocol

from agentrt.core.errors import ToolError, describe
from agentrt.sources.passages import Link


class WebSearch(Protocol):
    """Return no links if there is nothing to find, and raise if the search could not be made.

    It may also have `seconds_apart`, the least time between two searches (by default 1).
    If `search` takes `within=`, it is given "day", "week", "month" or "year" to limit the age.
    """

    def search(self, query: str, limit: int) -> Sequence[Link]: ...


class Ddgs:
    """Public search engines, through the ddgs package. It needs no key."""

    seconds_apart = 1.5

    def __init__(self, backend: str = "", proxy: str = "") -> None:
        self._backend, self._proxy = backend, proxy

    def search(self, query: str, limit: int, within: str = "") -> Sequence[Link]:
        from ddgs import DDGS
        from ddgs.engines import ENGINES
        from ddgs.exceptions import DDGSException

        # An encyclopedia's one match by title would hide that every real engine had refused.
        engines = [name for name in ENGINES["text"] if name not in ("wikipedia", "grokipedia")]
        backend = self._backend or ",".join(random.sample(engines, len(engines)))
        try:
            hits = DDGS(self._proxy or None, timeout=10).text(
                query, max_results=limit, backend=backend, timelimit=within[:1] or None
            )
        except DDGSException as error:
            if "No results" in str(error):  # also its word for HTTP 403, 429 and 500
                raise ToolError(
                    "The search came back empty. Either nothing matches, or the "
                    "engines are blocking "
                    "us: they answer the same in both cases."
                ) from None
            raise ToolError(
                f"The search engines could not be reached: {str(error)[:300]}"
            ) from None
        return [Link(hit["href"], hit["title"], hit["body"]) for hit in hits]


class Searxng:
    """A SearXNG server. The user named it, so it may be on a private address."""

    seconds_apart = 0.25

    def __init__(self, url: str) -> None:
        self._url = url

    def search(self, query: str, limit: int, within: str = "") -> Sequence[Link]:
        import httpx2

        url = httpx2.URL(self._url)
        url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
        asked = {"q": query, "format": "json"} | ({"time_range": within} if within else {})
        try:
            response = httpx2.get(url.copy_merge_params(asked), timeout=20)
        except httpx2.HTTPError as error:
            raise ToolError(f"SearXNG could not be reached: {describe(error)}") from None
        if response.status_code == 403:
            raise ToolError("SearXNG answered 403. Add json to search.formats in its settings.yml.")
        if not response.is_success:
            raise ToolError(f"The search was blocked: SearXNG answered {response.status_code}.")
        try:
            found = response.json()
            hits = [hit for hit in found["results"] if isinstance(hit.get("url"), str)]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ToolError("The --searxng address did not answer with SearXNG's JSON.") from None
        if not hits and (blocked := found.get("unresponsive_engines")):
            raise ToolError(
                f"The search was blocked: SearXNG's engines did not respond ({str(blocked)[:200]})."
            )
        return [
            Link(hit["url"], str(hit.get("title") or ""), str(hit.get("content") or ""))
            for hit in hits[:limit]
        ]
