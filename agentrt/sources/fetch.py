"""Fetches and reads a web page: politely, within limits, and only from public addresses."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import NamedTuple

import httpx2
from protego import Protego
from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom
from w3lib.html import get_meta_refresh

from agentrt.core.errors import ToolError, describe
from agentrt.core.version import __version__
from agentrt.sources import limits
from agentrt.sources.addresses import guarded_client, proxy_advice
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
LONGEST_REFRESH = 10  # seconds
_KINDS = {
    "html": "page",
    "markdown": "markdown",
    "csv": "csv",
    "wordprocessingml": "docx",
    "spreadsheetml": "xlsx",
    "presentationml": "pptx",
    "opendocument": "opendocument",
    "epub": "epub",
    "json": "json",
    "text/": "text",
    "xml": "text",
}


class _Download(NamedTuple):
    response: httpx2.Response
    body: bytes


class Fetcher:
    def __init__(self, allowed_hosts: Collection[str] = (), proxy: str = "") -> None:
        self._proxied = bool(proxy)
        timeout = httpx2.Timeout(limits.FETCH_SECONDS, connect=10)
        self._client = guarded_client(
            allowed_hosts, proxy, headers={"User-Agent": USER_AGENT}, timeout=timeout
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
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            through = " through the proxy" if self._proxied else ""
            raise ToolError(
                f"{address} could not be reached{through}: {describe(error)}."
                + ("" if self._proxied else proxy_advice())
            ) from None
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
                read_document, str(url), name, _kind(response, body), body, _charset(response, body)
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
            redirected = obey_robots or download.response.has_redirect_location
            if not (redirected and (following := _next_address(download))):
                return download
            url = following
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
                self._robots[location] = _robots(body[:512_000].decode("utf-8-sig", "replace"))
        rules = self._robots[location]
        if not rules.can_fetch(str(url), "agentrt"):
            raise ToolError(f"The site's robots.txt does not allow reading {url}.")
        return min(rules.crawl_delay("agentrt") or 0, LONGEST_CRAWL_DELAY)


def _kind(response: httpx2.Response, body: bytes) -> str:
    if body.lstrip()[:5] == b"%PDF-":
        return "pdf"
    declared = response.headers.get("content-type", "text/html").partition(";")[0].lower()
    kind = next((kind for word, kind in _KINDS.items() if word in declared), None)
    if kind is None and ("octet-stream" in declared or "ms-excel" in declared):
        kind = KINDS.get(PurePosixPath(response.url.path).suffix.lower())
    if kind in (None, "unsupported"):
        raise ToolError(f"it is of type {declared}")
    return str(kind)


def _charset(response: httpx2.Response, body: bytes) -> str:
    """As a browser chooses: by a byte order mark, then the header, then the page's own tag."""
    declared = http_content_type_encoding(response.headers.get("content-type"))
    in_page = _is_html(response) and html_body_declared_encoding(body)
    return read_bom(body)[0] or declared or in_page or ""


def _is_html(response: httpx2.Response) -> bool:
    return "html" in response.headers.get("content-type", "text/html").lower()


def _next_address(download: _Download) -> httpx2.URL | None:
    """Where a redirect leads, or a page that only refreshes to another."""
    response, body = download
    if response.has_redirect_location:
        return response.url.join(response.headers["location"])
    if not _is_html(response):
        return None
    head = body[:65_536].decode(_charset(response, body) or "utf-8", "replace")
    try:
        seconds, target = get_meta_refresh(head, str(response.url))
    except ValueError:
        return None
    # A longer wait is a news page that reloads, or a session that will time out.
    if target is None or (seconds or 0) > LONGEST_REFRESH:
        return None
    same = httpx2.URL(target).copy_with(fragment=None) == response.url.copy_with(fragment=None)
    return None if same else httpx2.URL(target)


def _robots(text: str) -> Protego:
    """A group is for us only if it names the whole product. Protego would take "agent" too."""

    def whole(line: re.Match[str]) -> str:
        product = re.match(r"[\w*-]*", line[2].lower())
        return line[1] + (product[0] if product and product[0] in ("agentrt", "*") else "other")

    return Protego.parse(
        re.sub(r"(?im)^([ \t]*user[ -]?agent[ \t]*:[ \t]*)([^\r\n]*)", whole, text)
    )
