"""Claude, and any server that speaks the Messages API."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, get_args

import anthropic

from agentrt.core.errors import UsageError
from agentrt.core.files import PDF, File
from agentrt.core.messages import Message, Reply, Request, Stop, ToolResult, ToolUse, Usage, emit
from agentrt.models import prices
from agentrt.models.adapter import (
    GARBLED,
    SCHEMA_REFUSED,
    Adapter,
    ThoughtFilter,
    added_fields,
    enforced_schema,
    merged,
    schema_part,
    split_thought,
)

PROVIDER = "anthropic"
_CACHE = {"cache_control": {"type": "ephemeral"}}
_NOT_IN_AN_ID = re.compile(r"[^\w-]", re.ASCII)
_THINKING = "a request to show its thinking"
_COUNTS = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens".split()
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


def _thinks_adaptively(name: str) -> bool:
    """From 4.6 on. Earlier models refuse to be asked."""
    found = re.search(r"claude-[a-z]+-(\d+)(?:[-.](\d{1,2})\b)?", name)
    return bool(found and (int(found[1]), int(found[2] or 0)) >= (4, 6))


class Claude(Adapter):
    """`client` is any client of the anthropic SDK, sync or async: Bedrock and Vertex too.

    price: dollars for a million tokens of input and output, and optionally cache reads and writes.
    """

    def __init__(
        self,
        name: str = "",
        *,
        client: Any = None,
        base_url: str = "",
        effort: str = "",
        timeout: float = 300,
        price: Sequence[float] | None = None,
    ) -> None:
        more = None if client else anthropic.DefaultAsyncHttpxClient
        super().__init__(name or newest_sonnet(), client or _client(base_url, timeout), price, more)
        self._effort = effort

    async def _complete(self, client: Any, request: Request) -> Reply:
        body, tried = self._body(request)
        added = added_fields(request)
        # The SDK would replace a field of ours whole. Only a choice of thinking should.
        extra = merged(
            {name: body[name] for name in added.keys() & body.keys() - {"thinking"}}, added
        )
        headers, events = dict(request.tuning.headers), []
        write = emit if "claude" in self.name else ThoughtFilter().add
        create = client.messages.with_raw_response.create
        kind = anthropic.AsyncStream[object] if self._async else anthropic.Stream[object]
        try:
            self._reset_idle_timeout()
            response = await self._call(
                partial(create, **body, stream=True, extra_body=extra, extra_headers=headers)
            )
            # As plain JSON: the SDK's typed events cost more than all the rest of a long reply.
            opened = await self._call(partial(response.parse, to=kind))
            async with self._opened(opened) as stream:
                async for event in self._events(stream):
                    self._reset_idle_timeout()
                    events.append(event)
                    if delta := event.get("delta"):
                        write(delta.get("text") or "")
                        emit(delta.get("thinking") or "", thinking=True)
            message = _assembled(events)
            reply = message and self._reply(message)
        except (anthropic.APIError, *GARBLED) as error:
            return self._failed(error, request, tried)
        if not reply:  # half a tool call would look like a whole one
            raise self._ended_early()
        return reply

    async def count_tokens(self, request: Request) -> int:
        body, _ = self._body(request)
        del body["max_tokens"]
        headers = dict(request.tuning.headers)
        count = partial(self._client.messages.count_tokens, **body, extra_headers=headers)
        return int((await self._call(count)).input_tokens)

    def _body(self, request: Request) -> tuple[dict[str, Any], dict[str, str]]:
        """The request, and its optional parts with the wording of their refusal."""
        request, tried = self._shown(request)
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
        if schema := enforced_schema(request, self._refused):
            output["format"] = {"type": "json_schema", "schema": schema}
            tried[schema_part(request)] = SCHEMA_REFUSED
        if _thinks_adaptively(self.name) and _THINKING not in self._refused:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
            tried[_THINKING] = r"adaptive|display|thinking(\.type|: Extra)"
        return body | ({"output_config": output} if output else {}), tried

    def _reply(self, message: dict[str, Any]) -> Reply:
        blocks, stop = message["content"], message["stop_reason"]
        calls = tuple(
            ToolUse(
                block["id"], block["name"], json.dumps(block.get("input", {}), ensure_ascii=False)
            )
            for block in blocks
            if block["type"] == "tool_use"
        )
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        thinking, text = ("", text) if "claude" in self.name else split_thought(text)
        fresh, output, read, written = (message["usage"].get(name) or 0 for name in _COUNTS)
        category = (message.get("stop_details") or {}).get("category")
        return Reply(
            Message(
                "assistant",
                text,
                calls,
                provider=PROVIDER,
                raw=json.dumps(blocks, ensure_ascii=False),
                thinking=thinking,
            ),
            _STOPS.get(stop, "invalid"),
            Usage(fresh + read + written, output, read, written),
            f"{stop}: {category}" if category else stop,
            self._window,
        )


def _assembled(events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The message that a stream's events make up, or None if they end before it does."""
    message: dict[str, Any] = {"usage": {}}
    blocks: dict[int, dict[str, Any]] = {}
    pieces: dict[tuple[int, str], list[str]] = defaultdict(list)  # by block and field
    for event in events:
        match event["type"], event.get("delta") or {}:
            case "message_start", _:
                message["usage"] |= event["message"].get("usage") or {}
            case "content_block_start", _:
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta", {"citation": citation}:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case "content_block_delta", {"signature": signature}:
                blocks[event["index"]]["signature"] = signature
            case "content_block_delta", delta:
                for field in delta.keys() & {"text", "thinking", "partial_json"}:
                    pieces[event["index"], field].append(delta[field])
            case "message_delta", delta:
                counts = {k: n for k, n in (event.get("usage") or {}).items() if n is not None}
                message |= delta | {"usage": message["usage"] | counts}
    if not (message.get("stop_reason") and any(e["type"] == "message_stop" for e in events)):
        return None
    is_whole = _STOPS.get(message["stop_reason"]) in ("end", "tools", "pause")
    for (index, field), parts in pieces.items():
        text = "".join(parts)
        if field != "partial_json":
            blocks[index][field] = (blocks[index].get(field) or "") + text
        elif text and is_whole:
            blocks[index]["input"] = json.loads(text)
    return message | {"content": list(blocks.values())}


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
        f"`base_url=`, or research without a language model: `model='none'`.{why}"
    )


@lru_cache(maxsize=1024)  # since each is sent again at every turn
def _own_blocks(raw: str) -> list[dict[str, Any]]:
    """The API may send an empty text block, or a turn of nothing but empty thinking, but refuses to
    be sent either."""
    own = [block for block in json.loads(raw) if block["type"] != "text" or block["text"].strip()]
    said = any(b["type"] != "thinking" or (b.get("thinking") or "").strip() for b in own)
    return own if said else []


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.provider == PROVIDER:
        return _own_blocks(message.raw)
    blocks: list[dict[str, Any]] = [
        {
            "type": "tool_result",
            "tool_use_id": _id(result.id),
            "content": _content(result),
            "is_error": result.failed,
        }
        for result in message.results
    ]
    blocks += map(_file, message.files)
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    return blocks + [
        {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.parsed() or {}}
        for call in message.calls
    ]


def _id(call: str) -> str:
    """Another provider's, earlier in a thread, may have characters that are refused here."""
    return _NOT_IN_AN_ID.sub("_", call)


def _content(result: ToolResult) -> str | list[dict[str, Any]]:
    if not result.files:
        return result.text
    return [{"type": "text", "text": result.text}, *map(_file, result.files)]


def _file(file: File) -> dict[str, Any]:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    if file.media_type != PDF:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": file.name} if file.name else {})
