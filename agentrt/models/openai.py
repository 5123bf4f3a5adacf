"""OpenAI, and any server that speaks Chat Completions: Ollama, vLLM, llama.cpp."""

import inspect
import json
import os
from collections.abc import Iterator
from typing import Any

import httpx2
import openai

from agentrt.core import secrets
from agentrt.core.errors import Outage, UsageError
from agentrt.core.messages import Message, Reply, Request, Stop, ToolUse, Usage
from agentrt.models import prices
from agentrt.models.failures import overflow_or_raise
from agentrt.models.strict import strict
from agentrt.threads import in_thread

_STOPS: dict[str, Stop] = {
    "stop": "end",
    "tool_calls": "tools",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class OpenAI:
    """`client` is any client of the openai SDK, sync or async: Azure too."""

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        base_url: str = "",
        effort: str = "",
        timeout: float = 300,
    ) -> None:
        self._model = name.removeprefix("openai:")
        self.name = f"openai:{self._model}"
        self._effort = effort
        self._client: Any = (client or _client(base_url, timeout)).with_options(max_retries=0)
        self._async = inspect.iscoroutinefunction(self._client.close)
        secrets.learn("api_key", self._client.api_key or "")

    async def aclose(self) -> None:
        await self._client.close()

    async def complete(self, request: Request) -> Reply:
        create, body = self._client.chat.completions.create, self._body(request)
        try:
            if self._async:
                async with await create(**body) as stream:
                    chunks = [chunk async for chunk in stream]
            else:
                chunks = await in_thread(lambda: list(create(**body)))
        except (openai.APIError, httpx2.HTTPError, ValueError) as error:
            return overflow_or_raise(self.name, error, request.max_tokens)
        return self._reply(chunks, len(request.messages))

    def _body(self, request: Request) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [entry for message in request.messages for entry in _entries(message)]
        # The ceilings rest on this limit. OpenAI has renamed it, and Ollama ignores the new name.
        official = self._client.base_url.host.endswith((".openai.com", ".azure.com"))
        body: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            "max_completion_tokens" if official else "max_tokens": request.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if self._effort:
            body["reasoning_effort"] = self._effort
        if request.tools and not request.final:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": t.name,
                        "description": t.description,
                        "parameters": json.loads(t.schema),
                    },
                }
                for t in request.tools
            ]
        elif request.schema and (schema := strict(request.schema, max_items=True)):
            # Never beside tools: a local server's grammar would make calling one impossible.
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema, "strict": True},
            }
        return body

    def _reply(self, chunks: list[Any], turn: int) -> Reply:
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
        finish = next(
            (choice.finish_reason for choice in reversed(choices) if choice.finish_reason), None
        )
        if finish is None:
            raise Outage(
                f"The reply of {self.name} ended early, or was not a stream.", transient=True
            )
        deltas = [choice.delta for choice in choices if choice.delta]
        parts: dict[int, list[str]] = {}
        for piece in (piece for delta in deltas for piece in delta.tool_calls or ()):
            call = parts.setdefault(piece.index, [piece.id or f"call_{turn}_{piece.index}", "", ""])
            if piece.function:
                call[1] = call[1] or piece.function.name or ""
                call[2] += piece.function.arguments or ""
        calls = tuple(
            ToolUse(call_id, name, arguments or "{}") for call_id, name, arguments in parts.values()
        )
        refusal = "".join(delta.refusal or "" for delta in deltas)
        used = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None)
        cached = (
            used and used.prompt_tokens_details and used.prompt_tokens_details.cached_tokens
        ) or 0
        return Reply(
            Message("assistant", "".join(delta.content or "" for delta in deltas), calls),
            "refusal" if refusal else _STOPS.get(finish, "invalid"),
            Usage(used.prompt_tokens, used.completion_tokens, cached) if used else Usage(),
            refusal or finish,
            prices.context_window(self.name),
        )


def _client(base_url: str, timeout: float) -> openai.AsyncOpenAI:
    key = os.environ.get("OPENAI_API_KEY")
    if not key and not base_url:
        raise UsageError(
            "No OpenAI key was found. Set OPENAI_API_KEY, or name a local server with --base-url."
        )
    if base_url and httpx2.URL(base_url).path == "/":
        base_url = base_url.rstrip("/") + "/v1"
    return openai.AsyncOpenAI(
        api_key=key or "none",
        base_url=base_url or None,
        timeout=openai.Timeout(timeout, connect=10),
    )


def _entries(message: Message) -> Iterator[dict[str, Any]]:
    for result in message.results:
        text = f"Error: {result.text}" if result.failed else result.text
        yield {"role": "tool", "tool_call_id": result.id, "content": text}
    if message.calls:
        # Servers parse the history, and would refuse arguments that the model once garbled.
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": c.arguments if c.parsed() else "{}"},
            }
            for c in message.calls
        ]
        yield {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    elif message.text:
        yield {"role": message.role, "content": message.text}
