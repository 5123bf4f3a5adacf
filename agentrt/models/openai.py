"""OpenAI, through its Responses API, and any server that speaks Chat Completions."""

from collections.abc import Sequence
from typing import Any, Literal

import httpx2
import openai

from agentrt.core.errors import UsageError
from agentrt.core.messages import Reply, Request
from agentrt.models import chat_completions, endpoints, responses
from agentrt.models.adapter import GARBLED, Adapter, ThoughtFilter, added_fields, merged
from agentrt.models.failures import StreamError

_CHAT = "Chat Completions for this model"


class OpenAI(Adapter):
    """`client` is any client of the openai SDK, sync or async: Azure too.

    api: by default Responses for OpenAI itself, and for any server that asks for it.
    price: dollars for a million tokens of input and output, and optionally cache reads and writes.
    """

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        base_url: str = "",
        effort: str = "",
        timeout: float = 300,
        price: Sequence[float] | None = None,
        api: Literal["responses", "chat", None] = None,
    ) -> None:
        self._model, self._effort, self._api = name.removeprefix("openai:"), effort, api
        more = None if client else openai.DefaultAsyncHttpxClient
        super().__init__(f"openai:{self._model}", client or _client(base_url, timeout), price, more)
        if endpoints.is_openai_itself(self._url):
            self._refused |= {_CHAT, chat_completions.OLD_LIMIT}
        elif endpoints.host(self._url).endswith(".azure.com"):
            self._refused.add(chat_completions.OLD_LIMIT)

    @property
    def _dialect(self) -> Any:
        api = self._api or ("responses" if _CHAT in self._refused else "chat")
        return responses if api == "responses" else chat_completions

    async def _complete(self, client: Any, request: Request) -> Reply:
        dialect = self._dialect
        request, of_files = self._shown(request)
        body, tried = dialect.body(request, self._model, self._effort, self._refused)
        tried, thoughts = tried | of_files, ThoughtFilter()
        if dialect is chat_completions and not self._api:
            tried = {_CHAT: r"(?i)v1/responses|responses API"} | tried
        kind = openai.AsyncStream[object] if self._async else openai.Stream[object]
        events = []
        try:
            self._reset_idle_timeout()
            # As plain JSON, since servers add fields and change types that the SDK knows.
            opened = await self._post(
                client, dialect.PATH, body, request, stream=True, stream_cls=kind
            )
            async with self._opened(opened) as stream:
                async for event in self._events(stream):
                    events.append(event)
                    if isinstance(event, dict) and dialect.is_progress(event):
                        self._reset_idle_timeout()
                        dialect.show(event, thoughts)
            reply: Reply | None = dialect.reply(events, self._model, request, self._window)
        except (openai.APIError, httpx2.HTTPError, StreamError, *GARBLED) as error:
            return self._failed(error, request, tried)
        if reply is None:
            raise self._ended_early()
        return reply

    async def count_tokens(self, request: Request) -> int | None:
        if self._dialect is not responses and not self._model.startswith("gpt-"):
            return None
        body, _ = responses.body(request, self._model, self._effort, self._refused)
        counted = {name: body[name] for name in responses.COUNTED if name in body}
        reply = await self._post(self._client, "/responses/input_tokens", counted, request)
        return int(reply["input_tokens"])

    async def _post(
        self, client: Any, path: str, body: dict[str, Any], request: Request, **how: Any
    ) -> Any:
        body = merged(body, added_fields(request)) if how else body
        options = {"headers": dict(request.tuning.headers), "security": {"bearer_auth": True}}
        return await self._call(
            lambda: client.post(path, body=body, cast_to=object, options=options, **how)
        )


def _client(base_url: str, timeout: float) -> openai.AsyncOpenAI:
    url = endpoints.address("openai:", base_url)
    key = endpoints.openai_key(url)
    if not key and (variable := endpoints.key_variable(url)):
        maker = "OpenAI key" if variable == "OPENAI_API_KEY" else f"key for {endpoints.host(url)}"
        raise UsageError(
            f"No {maker} was found. Set {variable}, or name a local server with `base_url=`."
        )
    if httpx2.URL(url).path == "/":
        url = url.rstrip("/") + "/v1"
    return openai.AsyncOpenAI(
        api_key=key or "none", base_url=url, timeout=openai.Timeout(timeout, connect=10)
    )
