"""What the adapters for the two SDKs share: a client, a price, and what its server has refused."""

import copy
import inspect
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self
from urllib.parse import urlsplit

from agentrt.core import secrets
from agentrt.core.errors import Adjusted, Outage
from agentrt.core.files import PDF, File
from agentrt.core.messages import Reply, Request, Usage, emit, streaming
from agentrt.models import endpoints, prices
from agentrt.models.failures import overflow_or_raise, refusal_text
from agentrt.models.lanes import Lanes
from agentrt.models.strict import strict
from agentrt.threads import in_thread

SCHEMA_REFUSED = r"(?i)schema|response_format|output_config\.format|text\.format|grammar|union"
GARBLED = (ValueError, LookupError, TypeError, AttributeError)  # from reading a broken stream
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
_THOUGHT = re.compile(r"(?s)\s*<(think|thinking|thought)>(.*?)(?:</\1>\s*|\Z)")
# Where the chat template has opened the tag, the reply only closes it.
_CLOSING = re.compile(r"</think>[ \t]*(?:\n\s*|\Z)")
_OPENINGS = ("<think>", "<thinking>", "<thought>")
# How a server words that its model takes no such file.
_BLIND = {
    "pictures": r"(?i)(image|vision|multi-?modal).{0,80}(not support|unsupported|only support)"
    r"|(not support|unsupported|unknown variant|not an?).{0,40}(image|vision|multi-?modal)",
    "PDFs": r"(?i)\b(file|pdf|document)s?\b.{0,80}(not support|unsupported|only sup)"
    r"|(not support|unsupported|unknown|invalid).{0,40}(\b(file|pdf|document)|content.{0,12}type)",
}


class Adapter:
    def __init__(
        self,
        name: str,
        client: Any,
        price: Sequence[float] | None,
        http_client: Callable[..., Any] | None,
    ) -> None:
        self.name = name
        self._client: Any = client.with_options(max_retries=0)
        self._lanes = Lanes(self._client, http_client)
        self._async = inspect.iscoroutinefunction(self._client.close)
        self._url, self._stated = str(self._client.base_url), price and prices.stated(price)
        self.provider = urlsplit(self._url).netloc.rpartition("@")[2]  # who limits its rate
        self.hosted = not endpoints.is_local(self._url)
        timeout = self._client.timeout
        self._patience: float | None = getattr(timeout, "read", timeout)
        self._refused: set[str] = set()  # optional parts of a request, to go without from now on
        learn_credentials(self._client)

    async def complete(self, request: Request) -> Reply:
        with self._lanes.client() as client:
            return await self._complete(client, request)

    async def _complete(self, client: Any, request: Request) -> Reply:
        raise NotImplementedError

    def for_one_run(self) -> Self:
        """With the same connections. What a server refuses may be the fault of one run's request,
        and must not change the requests of others."""
        own = copy.copy(self)
        own._refused = set(self._refused)
        return own

    async def aclose(self) -> None:
        for client in self._lanes.clients:
            await client.close()

    def price(self, usage: Usage) -> float | None:
        return self._stated(usage) if self._stated else prices.cost(self.name, usage, self._url)

    @property
    def _window(self) -> int:
        return prices.context_window(self.name, self._url)

    async def _call(self, function: Callable[[], Any]) -> Any:
        return await (function() if self._async else in_thread(function))

    @asynccontextmanager
    async def _opened(self, manager: Any) -> AsyncIterator[Any]:
        """Enter a context manager of the SDK's, whether the client is sync or async."""
        if self._async:
            async with manager as stream:
                yield stream
            return
        stream = await in_thread(manager.__enter__)
        try:
            yield stream
        finally:  # not awaited, as it waits for a thread that may be stuck in a read
            in_thread(manager.__exit__, None, None, None).add_done_callback(
                lambda closing: closing.exception()
            )

    async def _events(self, stream: Any) -> AsyncIterator[Any]:
        if self._async:
            async for event in stream:
                yield event
        else:
            events = iter(stream)
            while (event := await in_thread(next, events, None)) is not None:
                yield event

    def _reset_idle_timeout(self) -> None:
        """The reply has moved on. The SDKs' own timeouts are reset by a mere ping."""
        streaming.get()(self._patience)

    def _shown(self, request: Request) -> tuple[Request, dict[str, str]]:
        """Without the files that the server has refused, and how it would refuse the others."""

        def kind(file: File) -> str:
            return "PDFs" if file.media_type == PDF else "pictures"

        def shown(file: File) -> File | str:
            blind = kind(file) in self._refused
            return (
                f"{file!r} was attached, but you cannot be shown {kind(file)}." if blind else file
            )

        if not (kinds := {kind(file) for m in request.messages for file in m.all_files}):
            return request, {}
        request = replace(request, messages=tuple(m.with_files(shown) for m in request.messages))
        return request, {one: _BLIND[one] for one in sorted(kinds - self._refused)}

    def _failed(self, error: Exception, request: Request, tried: Mapping[str, str]) -> Reply:
        """`tried` has each optional part of the request, and how a server words its refusal."""
        for part, wording in tried.items():
            if re.search(wording, refusal_text(error, even_500=part in _BLIND)):
                self._refused.add(part)
                shown = part.partition("{")[0].strip()
                raise Adjusted(f"The server of {self.name} does not take {shown}.") from error
        return overflow_or_raise(self.name, error, request.max_tokens, added_fields(request))

    def _ended_early(self) -> Outage:
        return Outage(f"The reply of {self.name} ended early, or was not a stream.", transient=True)


def schema_part(request: Request) -> str:
    """A server that refuses one schema may take another."""
    return f"this schema {request.schema}"


def enforced_schema(
    request: Request, refused: Collection[str], *, max_items: bool = False
) -> dict[str, Any] | None:
    wanted = request.schema and schema_part(request) not in refused
    return strict(request.schema, max_items=max_items) if wanted else None


def added_fields(request: Request) -> dict[str, Any]:
    tuning = request.tuning
    chosen = {} if tuning.temperature is None else {"temperature": tuning.temperature}
    fields = chosen | json.loads(tuning.extra_body or "{}")
    return {name: value for name, value in fields.items() if value is not None}


def merged(base: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """With the user's fields added, at any depth."""
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in more.items()
    }


class ThoughtFilter:
    """Emits an open model's text as it comes, with its leading <think> block as thinking."""

    def __init__(self) -> None:
        self._held, self._closing, self._answering = "", "", False
        self._thought = False

    def add(self, text: str) -> None:
        self._held += text
        while self._held and not self._answering:
            if self._closing:
                thought, closed, rest = self._held.partition(self._closing)
                cut = len(thought) if closed else max(len(thought) - len(self._closing), 0)
                emit(thought[:cut], thinking=True)
                self._held = rest if closed else thought[cut:]
                if not closed:
                    return
                self._closing = ""
            start = self._held.lstrip()
            if tag := next(filter(start.startswith, _OPENINGS), ""):
                self._held, self._closing, self._thought = start[len(tag) :], f"</{tag[1:]}", True
            elif any(tag.startswith(start) for tag in _OPENINGS):
                return
            else:
                self._held, self._answering = start if self._thought else self._held, True
        if self._answering:
            emit(self._held)
            self._held = ""


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning that an open model has put in front of its answer, and that answer."""
    thoughts, start = [], 0
    if closing := _CLOSING.search(text):
        before = text[: closing.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:  # else it is an example
            thoughts, start = [before], closing.end()
    while found := _THOUGHT.match(text, start):
        thoughts, start = [*thoughts, found[2]], found.end()
    return "\n\n".join(map(str.strip, thoughts)), text[start:]


def learn_credentials(client: object) -> None:
    for kind in _CREDENTIALS:
        if isinstance(value := getattr(client, kind, None), str):
            secrets.learn(kind, value)
