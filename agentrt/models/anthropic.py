"""Claude, and any server that speaks the Messages API."""

import inspect
import json
import os
import re
from typing import Any, get_args

import anthropic

from agentrt.core import secrets
from agentrt.core.errors import Outage, UsageError
from agentrt.core.messages import Message, Reply, Request, Stop, ToolUse, Usage
from agentrt.models import prices
from agentrt.models.failures import overflow_or_raise
from agentrt.models.strict import strict
from agentrt.threads import in_thread

PROVIDER = "anthropic"
_CACHE = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str | None, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tools",
    "max_tokens": "max_tokens",
    "pause_turn": "pause",
    "refusal": "refusal",
    "model_context_window_exceeded": "overflow",
}


def newest_sonnet() -> str:
    """Among those with a known price, so that the default budget always holds."""
    names = [name for name in get_args(get_args(anthropic.types.Model)[0]) if "sonnet" in name]
    names.sort(
        key=lambda name: [int(part) for part in re.findall(r"\b\d{1,2}\b", name)], reverse=True
    )
    return str(next(name for name in names if prices.cost(name, Usage()) is not None))


class Claude:
    """`client` is any client of the anthropic SDK, sync or async: Bedrock and Vertex too."""

    def __init__(
        self,
        name: str = "",
        *,
        client: Any = None,
        base_url: str = "",
        effort: str = "",
        timeout: float = 300,
    ) -> None:
        self.name = name or newest_sonnet()
        self._effort = effort
        self._client: Any = (client or _client(base_url, timeout)).with_options(max_retries=0)
        self._async = inspect.iscoroutinefunction(self._client.close)
        for kind in (
            "api_key",
            "auth_token",
            "access_token",
            "aws_secret_key",
            "aws_session_token",
        ):
            secrets.learn(kind, getattr(self._client, kind, None) or "")

    async def aclose(self) -> None:
        await self._client.close()

    async def complete(self, request: Request) -> Reply:
        body = self._body(request)
        try:
            message = await (
                self._stream(body) if self._async else in_thread(self._stream_sync, body)
            )
        except (anthropic.APIError, AssertionError, ValueError, RuntimeError) as error:
            return overflow_or_raise(
                self.name, error, request.max_tokens
            )  # the last three are how the SDK meets a garbled stream
        if message is None or message.stop_reason is None:
            # The SDK raises nothing here, and half a tool call would look like a whole one.
            raise Outage(
                f"The reply of {self.name} ended early, or was not a stream.", transient=True
            )
        return self._reply(message)

    async def _stream(self, body: dict[str, Any]) -> Any:
        async with self._client.messages.stream(**body) as stream:
            ends = [event async for event in stream if event.type == "message_stop"]
            return stream.current_message_snapshot if ends else None

    def _stream_sync(self, body: dict[str, Any]) -> Any:
        with self._client.messages.stream(**body) as stream:
            ends = [event for event in stream if event.type == "message_stop"]
            return stream.current_message_snapshot if ends else None

    def _body(self, request: Request) -> dict[str, Any]:
        messages = [
            {"role": m.role, "content": blocks} for m in request.messages if (blocks := _blocks(m))
        ]
        if request.tools:
            # Only a tool loop sends its history again. The second mark is where the last request's
            # was, in case a turn of many calls puts that beyond the cache's lookback.
            for message in [message for message in messages if message["role"] == "user"][-2:]:
                message["content"][-1].update(_CACHE)  # type: ignore[union-attr]
        body: dict[str, Any] = {
            "model": self.name,
            "max_tokens": request.max_tokens,
            "messages": messages,
        }
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **_CACHE}]
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": json.loads(tool.schema),
                }
                for tool in request.tools
            ]
            if request.final:
                body["tool_choice"] = {"type": "none"}
        output: dict[str, Any] = {"effort": self._effort} if self._effort else {}
        if request.schema and (schema := strict(request.schema)):
            output["format"] = {"type": "json_schema", "schema": schema}
        return body | ({"output_config": output} if output else {})

    def _reply(self, message: Any) -> Reply:
        blocks = [block.to_dict(mode="json", warnings=False) for block in message.content]
        calls = tuple(
            ToolUse(
                block["id"], block["name"], json.dumps(block.get("input", {}), ensure_ascii=False)
            )
            for block in blocks
            if block["type"] == "tool_use"
        )
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        used = message.usage
        read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
        category = getattr(message.stop_details, "category", None)
        return Reply(
            Message(
                "assistant",
                text,
                calls,
                provider=PROVIDER,
                raw=json.dumps(blocks, ensure_ascii=False),
            ),
            _STOPS.get(message.stop_reason, "invalid"),
            Usage(
                (used.input_tokens or 0) + read + written, used.output_tokens or 0, read, written
            ),
            f"{message.stop_reason}: {category}" if category else message.stop_reason,
            prices.context_window(self.name),
        )


def _client(base_url: str, timeout: float) -> anthropic.AsyncAnthropic:
    options: dict[str, Any] = {
        "timeout": anthropic.Timeout(timeout, connect=10),
        "open_telemetry": False,
    }
    if base_url:
        # A gateway may want the key in the environment. A login saved on disk is not for it.
        key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
        return anthropic.AsyncAnthropic(
            base_url=base_url.rstrip("/").removesuffix("/v1"), api_key=key or "none", **options
        )
    try:
        client, why = anthropic.AsyncAnthropic(**options), ""
        if client.api_key or client.auth_token or client.credentials:
            return client
    except anthropic.AnthropicError as error:
        why = f" ({str(error).partition('. ')[0]}.)"
    raise UsageError(
        "No Anthropic credentials were found. Set ANTHROPIC_API_KEY, name a local server with "
        f"--base-url, or research without a language model: --model none.{why}"
    )


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.provider == PROVIDER:
        # The API may send an empty text block, but refuses to be sent one.
        return [
            block
            for block in json.loads(message.raw)
            if block["type"] != "text" or block["text"].strip()
        ]
    blocks: list[dict[str, Any]] = [
        {
            "type": "tool_result",
            "tool_use_id": result.id,
            "content": result.text,
            "is_error": result.failed,
        }
        for result in message.results
    ]
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    return blocks + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed() or {}}
        for call in message.calls
    ]
