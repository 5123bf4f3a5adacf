"""Fetches and reads a web page: politely, within limits, and only from public addresses."""

import asyncio
import codecs
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import NamedTuple

import httpx2
from protego import Protego

from agentrt import __version__
from agentrt.core.errors import ToolError, describe
from agentrt.sources import limits
from agentrt.sources.addresses import guarded_client
from agentrt.sources.folders import KINDS
from agentrt.sources.pacing import take_turn
from agentrt.sources.passages import Document
from agentrt.sources.readers import read_document
from agentrt.threads import in_thread

USER_AGENT = f"agentrt/{__version__} (an automated research agent, run by its user)"
MOST_REDIRECTS = 8
PER_HOST = 2  # requests at a time
SECONDS_APART = 0.25
LONGEST_CRAWL_DELAY = 10
_KINDS = {
    "html": "page",
    "markdown": "markdown",
    "csv": "csv",
    "wordprocessingml": "docx",
    "text/": "text",
    "json": "text",
    "xml": "text",
}


class _Download(NamedTuple):
    response: httpx2.Response
    body: bytes


class Fetcher:
    def __init__(self, allowed_hosts: Collection[str] = ()) -> None:
        timeout = httpx2.Timeout(limits.FETCH_SECONDS, connect=10)
        self._client = guarded_client(
            allowed_hosts, headers={"User-Agent": USER_AGENT}, timeout=timeout
        )
        self._robots: dict[httpx2.URL, Protego] = {}
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(PER_HOST))
        self._robots_locks: dict[httpx2.URL, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def read(self, address: str) -> Document:
        try:
            async with asyncio.timeout(limits.FETCH_SECONDS):
                response, body = await self._follow(httpx2.URL(address), obey_robots=True)
        except (TimeoutError, httpx2.TimeoutException):
            raise ToolError(f"{address} did not arrive in time.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"{address} could not be fetched: {describe(error)}") from None
        if not response.is_success:
            raise ToolError(f"{address} answered {response.status_code} {response.reason_phrase}.")
        url = response.url.copy_with(fragment=None)
        name = PurePosixPath(url.path).name or url.host
        try:
            document = await in_thread(
                read_document, str(url), name, _kind(response, body), body, _charset(response)
            )
        except ToolError as error:
            raise ToolError(f"{address} cannot be read: {error}.") from None
        if not document.passages and not document.links:
            raise ToolError(f"{address} has no readable text. It may need JavaScript.")
        return document

    async def _follow(self, url: httpx2.URL, *, obey_robots: bool) -> _Download:
        for _ in range(MOST_REDIRECTS + 1):
            if url.scheme not in ("http", "https") or not url.host or url.userinfo:
                raise ToolError("Only plain http:// and https:// addresses can be opened.")
            delay = await self._permission(url) if obey_robots else 0
            download = await self._get(url, max(delay, SECONDS_APART))
            if not download.response.has_redirect_location:
                return download
            url = url.join(download.response.headers["location"])
        raise ToolError(f"It redirects more than {MOST_REDIRECTS} times.")

    async def _get(self, url: httpx2.URL, seconds_apart: float) -> _Download:
        async with self._slots[url.host]:
            await take_turn(url.netloc.decode(), seconds_apart)
            async with self._client.stream("GET", url) as response:
                body = bytearray()
                if response.is_success:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > limits.LARGEST_DOWNLOAD:
                            raise ToolError(
                                f"{url} is larger than {limits.LARGEST_DOWNLOAD / 1e6:g} MB."
                            )
                return _Download(response, bytes(body))

    async def _permission(self, url: httpx2.URL) -> float:
        """Raise if robots.txt forbids the address, and give the delay that it asks for."""
        location = url.join("/robots.txt")
        async with self._robots_locks[location]:
            if location not in self._robots:
                response, body = await self._follow(location, obey_robots=False)
                if response.is_server_error:  # RFC 9309: assume that everything is forbidden
                    raise ToolError(
                        f"{location} answered {response.status_code}, so the site is left alone."
                    )
                self._robots[location] = Protego.parse(
                    body[:512_000].decode("utf-8-sig", "replace")
                )
        rules = self._robots[location]
        if not rules.can_fetch(str(url), "agentrt"):
            raise ToolError(f"The site's robots.txt does not allow reading {url}.")
        return min(rules.crawl_delay("agentrt") or 0, LONGEST_CRAWL_DELAY)


def _kind(response: httpx2.Response, body: bytes) -> str:
    if body.lstrip()[:5] == b"%PDF-":
        return "pdf"
    declared = response.headers.get("content-type", "text/html").partition(";")[0].lower()
    kind = next((kind for word, kind in _KINDS.items() if word in declared), None)
    if kind is None and "octet-stream" in declared:
        kind = KINDS.get(PurePosixPath(response.url.path).suffix.lower())
    if kind in (None, "unsupported"):
        raise ToolError(f"it is of type {declared}")
    return str(kind)


def _charset(response: httpx2.Response) -> str:
    try:
        name = codecs.lookup(response.charset_encoding or "").name
    except LookupError:
        return ""
    # What browsers take these labels to mean, and so what pages that use them contain.
    return {
        "iso8859-1": "cp1252",
        "ascii": "cp1252",
        "gb2312": "gb18030",
        "shift_jis": "cp932",
    }.get(name, name)
