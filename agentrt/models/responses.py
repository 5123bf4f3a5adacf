"""OpenAI's Responses API, used without state: every request holds the whole conversation."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from agentrt.core.files import PDF, File
from agentrt.core.messages import Message, Reply, Request, Stop, ToolUse, Usage, emit
from agentrt.models.adapter import SCHEMA_REFUSED, enforced_schema, schema_part
from agentrt.models.failures import StreamError

PATH = "/responses"
COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")
_SUMMARY, _ENCRYPTED = "a request for a summary of its reasoning", "encrypted reasoning"
_REASONS = re.compile(r"o\d|gpt-([5-9]|\d\d)(?!.*-chat)")
_INCOMPLETE: dict[str, Stop] = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}


def body(
    request: Request, model: str, effort: str, refused: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The request, and its optional parts with the wording of their refusal."""
    tried = {}
    sent: dict[str, Any] = {
        "model": model,
        "input": [item for message in request.messages for item in _items(message, model)],
        "max_output_tokens": request.max_tokens,
        "store": False,
        "stream": True,
    }
    if request.system:
        sent["instructions"] = request.system
    reasoning = {"effort": effort} if effort else {}
    if _REASONS.match(model) and _SUMMARY not in refused:  # only verified organisations may ask
        reasoning["summary"], tried[_SUMMARY] = "auto", r"reasoning.summar"
    if reasoning:
        sent["reasoning"] = reasoning
    if _ENCRYPTED not in refused:
        sent["include"] = ["reasoning.encrypted_content"]
        tried[_ENCRYPTED] = r"(?i)encrypted content is not supported"
    if request.tools:
        sent["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": json.loads(tool.schema),
                "strict": False,  # or every optional parameter would become required
            }
            for tool in request.tools
        ]
        if request.final:
            sent["tool_choice"] = "none"
    if schema := enforced_schema(request, refused, max_items=True):
        shape = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
        sent["text"], tried[schema_part(request)] = {"format": shape}, SCHEMA_REFUSED
    return sent, tried


def _items(message: Message, model: str) -> Iterator[dict[str, Any]]:
    if message.provider == f"responses:{model}":
        items = json.loads(message.raw)
        while items and items[-1]["type"] == "reasoning":  # refused without what it led to
            items.pop()
        yield from items
        return
    for result in message.results:
        text = f"Error: {result.text}" if result.failed else result.text
        yield {
            "type": "function_call_output",
            "call_id": result.id,
            "output": _content(text, result.files),
        }
    if message.text or message.files:
        yield {"role": message.role, "content": _content(message.text, message.files)}
    for call in message.calls:
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }


def _content(text: str, files: tuple[File, ...]) -> str | list[dict[str, Any]]:
    parts = [
        {"type": "input_file", "filename": file.name or "file.pdf", "file_data": file.data_url}
        if file.media_type == PDF
        else {"type": "input_image", "image_url": file.data_url, "detail": "auto"}
        for file in files
    ]
    return [*parts, {"type": "input_text", "text": text}] if files else text


def show(event: dict[str, Any], _thoughts: object) -> None:
    if event["type"] in ("response.output_text.delta", "response.reasoning_summary_text.delta"):
        emit(event["delta"], thinking="reasoning" in event["type"])


def is_progress(event: dict[str, Any]) -> bool:
    return event.get("type") not in ("keepalive", "ping", "response.in_progress")


def reply(events: list[Any], model: str, request: Request, window: int) -> Reply | None:
    """None if the stream ended early."""
    by_type = {event["type"]: event for event in events}
    if failure := by_type.get("error") or by_type.get("response.failed", {}).get("response"):
        raise StreamError(failure.get("error") or failure)
    if not (end := by_type.get("response.completed") or by_type.get("response.incomplete")):
        return None
    response = end["response"]
    items = [e["item"] for e in events if e["type"] == "response.output_item.done"]
    items = items or response.get("output") or []
    items = [item for at, item in enumerate(items) if item not in items[:at]]  # some come twice
    calls = tuple(
        ToolUse(item["call_id"], item["name"], item["arguments"] or "{}")
        for item in items
        if item["type"] == "function_call"
    )
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"]
    parts = [part for item in answers or messages for part in item["content"]]
    refusal = "".join(part.get("refusal") or "" for part in parts)
    thoughts = [part["text"] for item in items for part in item.get("summary") or ()]
    why = (response.get("incomplete_details") or {}).get("reason") or ""
    stop: Stop = "refusal" if refusal else "tools" if calls else "end"
    if end["type"] == "response.incomplete":
        stop = _INCOMPLETE.get(why, "invalid")
    message = Message(
        "assistant",
        "".join(part.get("text") or "" for part in parts),
        calls,
        provider=f"responses:{model}",
        raw=json.dumps(items, ensure_ascii=False),
        thinking="\n\n".join(thoughts),
    )
    return Reply(
        message, stop, _usage(response.get("usage")), refusal or why or "completed", window
    )


def _usage(used: dict[str, Any] | None) -> Usage:
    if not used or None in (used.get("input_tokens"), used.get("output_tokens")):
        return Usage()
    cache = used.get("input_tokens_details") or {}
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    return Usage(used["input_tokens"], used["output_tokens"], read, written)
