"""Chat Completions, in the dialects of OpenRouter, Gemini, DeepSeek, Ollama, vLLM and llama.cpp."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from agentrt.core.files import PDF, File
from agentrt.core.messages import Message, Reply, Request, Stop, ToolUse, Usage, emit
from agentrt.models.adapter import (
    SCHEMA_REFUSED,
    ThoughtFilter,
    enforced_schema,
    schema_part,
    split_thought,
)
from agentrt.models.failures import StreamError

PATH = "/chat/completions"
# The ceilings rest on this limit. OpenAI has renamed it, and Ollama ignores the new name.
OLD_LIMIT = "max_tokens under that name"
_USAGE = "a request for its usage"
_REASONING = "its own reasoning back"
_UNSIGNED, _UNREASONED = "a call without a signature", "a turn without reasoning"
_ECHOED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
# Google's stated value for a call that another model made, or whose signature was not kept.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_STOPS: dict[Stop, str] = {
    "end": "stop eos eos_token end_turn stop_sequence complete",
    "tools": "tool_calls tool_call tool_use function_call",
    "max_tokens": "length max_tokens model_length",
    "refusal": "content_filter safety recitation prohibited_content sensitive refusal",
}
_BROKEN = ("error", "abort", "network_error", "insufficient_system_resource")


def body(
    request: Request, model: str, effort: str, refused: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The request, and its optional parts with the wording of their refusal."""
    messages = [{"role": "system", "content": request.system}] if request.system else []
    messages += [entry for m in request.messages for entry in _entries(m, model, refused)]
    limit = "max_completion_tokens" if OLD_LIMIT in refused else "max_tokens"
    sent: dict[str, Any] = {
        "model": model,
        "messages": messages,
        limit: request.max_tokens,
        "stream": True,
    }
    if _USAGE not in refused:
        sent["stream_options"] = {"include_usage": True}
    if effort:
        sent["reasoning_effort"] = effort
    tried = {
        OLD_LIMIT: r"(?i)use .?max_completion_tokens|max_tokens.{0,30}(not |un)supported",
        _USAGE: "stream_options",
        _UNSIGNED: "missing a thought_signature",
        _UNREASONED: r"reasoning_content.{0,60}(must be passed|is missing)|Missing .?reasoning_c",
        _REASONING: r"\breasoning(_content|_details)?\b.{0,80}(unsupported|not permitted)",
    }
    if request.tools and not request.final:
        sent["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": json.loads(tool.schema),
                },
            }
            for tool in request.tools
        ]
    elif schema := enforced_schema(request, refused, max_items=True):
        # Never beside tools: a local server's grammar would make calling one impossible.
        shape = {"name": "answer", "schema": schema, "strict": True}
        sent["response_format"] = {"type": "json_schema", "json_schema": shape}
        tried[schema_part(request)] = SCHEMA_REFUSED
    return sent, {part: wording for part, wording in tried.items() if part not in refused}


def _entries(message: Message, model: str, refused: Collection[str]) -> Iterator[dict[str, Any]]:
    for result in message.results:
        text = f"Error: {result.text}" if result.failed else result.text
        yield {"role": "tool", "tool_call_id": result.id, "content": text}
    if message.all_files:  # a tool's message can hold only text, so its files follow it
        text = message.text or "These came with the results above."
        parts = [*map(_file, message.all_files), {"type": "text", "text": text}]
        yield {"role": "user", "content": parts}
    if message.all_files or not (message.text or message.calls):
        return
    own = message.provider == f"chat:{model}"  # another server may refuse this one's fields
    entry = json.loads(message.raw)[0] if own else _entry(message)
    if _REASONING in refused:
        entry = {key: value for key, value in entry.items() if not key.startswith("reasoning")}
    if _UNREASONED in refused and message.role == "assistant":
        entry.setdefault("reasoning_content", "")
    if _UNSIGNED in refused and message.calls:
        entry["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
    yield entry


def _file(file: File) -> dict[str, Any]:
    if file.media_type != PDF:
        return {"type": "image_url", "image_url": {"url": file.data_url}}
    return {
        "type": "file",
        "file": {"filename": file.name or "file.pdf", "file_data": file.data_url},
    }


def _entry(message: Message) -> dict[str, Any]:
    # Servers parse the history, and would refuse arguments that the model once garbled.
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments if call.parsed() else "{}"},
        }
        for call in message.calls
    ]
    entry = {"role": message.role, "content": message.text or None}
    return entry | {"tool_calls": calls} if calls else entry


def is_progress(chunk: dict[str, Any]) -> bool:
    return any(
        choice.get("finish_reason")
        or any(value for key, value in (choice.get("delta") or {}).items() if key != "role")
        for choice in chunk.get("choices") or ()
    )


def show(chunk: dict[str, Any], thoughts: ThoughtFilter) -> None:
    delta = chunk["choices"][0].get("delta") or {}
    reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
    emit(str(reasoning) + "".join(_texts(delta.get("content"), "thinking")), thinking=True)
    thoughts.add("".join(_texts(delta.get("content"), "text")))


def reply(chunks: list[Any], model: str, request: Request, window: int) -> Reply | None:
    """None if the stream ended early."""
    choices = [chunk["choices"][0] for chunk in chunks if chunk.get("choices")]
    finish = next(filter(None, (choice.get("finish_reason") for choice in reversed(choices))), "")
    error = next(filter(None, (choice.get("error") for choice in choices)), None)
    if error or finish in _BROKEN:
        raise StreamError(error or {"code": 500, "message": f"it stopped with '{finish}'"})
    if not finish:
        return None
    deltas = [choice.get("delta") or {} for choice in choices]
    refusal = "".join(delta.get("refusal") or "" for delta in deltas)
    word = finish.lower().partition(":")[0]
    stop: Stop = next((s for s, words in _STOPS.items() if word in words.split()), "invalid")
    used: dict[str, Any] = next(
        filter(None, (chunk.get("usage") for chunk in reversed(chunks))), {}
    )
    return Reply(
        _message(deltas, model, len(request.messages)),
        "refusal" if refusal else stop,
        _usage(used),
        refusal or finish,
        window,
    )


def _message(deltas: list[dict[str, Any]], model: str, turn: int) -> Message:
    contents = [delta.get("content") for delta in deltas]
    said = "".join(text for content in contents for text in _texts(content, "text"))
    tagged, text = split_thought(said)
    extra = {key: whole for key in _ECHOED if (whole := _joined([d.get(key) for d in deltas]))}
    thoughts = [extra.get("reasoning_content") or extra.get("reasoning") or "", tagged]
    thoughts += [text for content in contents for text in _texts(content, "thinking")]
    pieces = _calls([piece for delta in deltas for piece in delta.get("tool_calls") or ()])
    ids = [piece.id for piece in pieces]
    calls = tuple(
        ToolUse(
            piece.id if piece.id and piece.id not in ids[:n] else f"call_{turn}_{n}",
            piece.name,
            piece.arguments or "{}",
        )
        for n, piece in enumerate(pieces)
    )
    entry = _entry(Message("assistant", said, calls)) | extra
    for call, piece in zip(entry.get("tool_calls", ()), pieces, strict=True):
        call.update(piece.extra)
    needed = said != text or extra or any(piece.extra for piece in pieces)
    return Message(
        "assistant",
        text,
        calls,
        provider=f"chat:{model}" if needed else "",
        raw=json.dumps([entry], ensure_ascii=False) if needed else "",
        thinking="".join(map(str, thoughts)),
    )


def _texts(content: Any, kind: str) -> Iterator[str]:
    """Content is a string, or a list of parts of which some may be thinking."""
    if isinstance(content, str) and kind == "text":
        yield content
    for part in content if isinstance(content, list) else ():
        if part.get("type", "text") == kind:
            yield from _texts(part.get(kind), "text")


def _joined(values: list[Any]) -> Any:
    """A field that came in pieces, as it would have come whole."""
    values = [value for value in values if value]
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    if not all(isinstance(value, list) for value in values):
        return values[-1]
    blocks: list[dict[str, Any]] = []  # OpenRouter's reasoning_details
    for piece in (piece for value in values for piece in value):
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type"))
        last = blocks[-1] if blocks else {}
        if key and all(last.get(name) == piece.get(name) for name in ("type", "index")):
            whole = (last.get(key) or "") + (piece.get(key) or "")
            last.update({name: value for name, value in piece.items() if value} | {key: whole})
        else:
            blocks.append(dict(piece))
    return blocks


@dataclass
class _Call:
    index: Any
    id: str
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


def _calls(pieces: list[dict[str, Any]]) -> list[_Call]:
    """An index should tell the calls apart, but some servers give them all the same, or none."""
    calls: list[_Call] = []
    for piece in pieces:
        function, index, given = piece.get("function") or {}, piece.get("index"), piece.get("id")
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        same = [call for call in calls if index is None or call.index == index]
        call = next((call for call in reversed(same) if given and call.id == given), None)
        call = call or (same[-1] if same else None)
        if call is None or (name and call.name and _begins_another(call, given, name, arguments)):
            calls.append(call := _Call(index, given or ""))
        call.name, call.arguments = call.name or name, call.arguments + arguments
        known = ("index", "id", "type", "function")
        call.extra |= {key: value for key, value in piece.items() if value and key not in known}
    return calls


def _begins_another(call: _Call, given: str | None, name: str, arguments: str) -> bool:
    if (given and call.id and given != call.id) or name != call.name:
        return True
    whole = ToolUse("", "", call.arguments).parsed() is not None
    return whole and bool(arguments.strip() or not given)


def _usage(used: dict[str, Any]) -> Usage:
    """Nothing, unless both counts are known: the reservation then stands."""
    inputs, outputs, total = (used.get(f"{n}_tokens") for n in ("prompt", "completion", "total"))
    if inputs is None or (outputs is None and total is None):
        return Usage()
    cache = used.get("prompt_tokens_details") or {}
    read = cache.get("cached_tokens") or used.get("prompt_cache_hit_tokens") or 0
    # Gemini bills its thinking as output, but counts it only in the total.
    outputs = max(outputs or 0, (total or 0) - inputs)
    return Usage(inputs, outputs, read, cache.get("cache_write_tokens") or 0)
