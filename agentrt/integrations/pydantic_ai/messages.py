"""Pydantic AI's messages as ours, for people to read and for the budget to measure.

What a model is really sent is always Pydantic AI's own.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_ai.models import ModelRequestParameters
from pydantic_core import to_json

from agentrt.core.errors import UsageError
from agentrt.core.files import File
from agentrt.core.messages import Message, Request, ToolResult, ToolSpec, ToolUse
from agentrt.core.secrets import each_text, mask
from agentrt.core.values import plain


class Transcript:
    """Of one run. It keeps what it has made, so that a turn costs only its new messages."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, ...], tuple[object, Message, bytes]] = {}
        self.digest = ""  # of the messages of the latest request

    def request(
        self, messages: Sequence[theirs.ModelMessage], parameters: ModelRequestParameters
    ) -> Request:
        parts = (part for one in messages[:1] for part in one.parts)
        system = [part.content for part in parts if isinstance(part, theirs.SystemPromptPart)]
        system += [part.content for part in parameters.instruction_parts or ()]
        tools = (
            ToolSpec(tool.name, tool.description or "", json.dumps(tool.parameters_json_schema))
            for tool in (*parameters.function_tools, *parameters.output_tools)
        )
        output = parameters.output_object
        made = [self._message(one, first=not at) for at, one in enumerate(messages)]
        self.digest = sha256(b"".join(digest for _, digest in made)).hexdigest()
        return Request(
            tuple(message for message, _ in made),
            "\n\n".join(system),
            tuple(tools),
            json.dumps(output.json_schema) if output else "",
        )

    def _message(self, message: theirs.ModelMessage, first: bool) -> tuple[Message, bytes]:
        # A history processor may edit a part in place.
        held = [piece for part in message.parts for piece in _pieces(part)]
        key = tuple(map(id, held))
        if key not in self._made:  # the pieces are held, so that their ids stay theirs
            made = _said_again(message) if message.kind == "response" else _sent(message, first)
            self._made[key] = held, made, sha256(json.dumps(plain(made)).encode()).digest()
        return self._made[key][1:]


def _pieces(part: Any) -> tuple[Any, ...]:
    content = getattr(part, "content", None)
    return (part, *content) if isinstance(content, list) else (part, content)


def _said_again(response: theirs.ModelResponse) -> Message:
    """With the parts that we have no form for, such as a native tool's, since they are sent too."""
    if all(isinstance(part, theirs.TextPart | theirs.ToolCallPart) for part in response.parts):
        return said(response)
    raw = to_json(response.parts, bytes_mode="base64", fallback=repr, exclude_none=True)
    return replace(said(response), provider="pydantic-ai", raw=raw.decode())


def masked(message: theirs.ModelMessage) -> theirs.ModelMessage:
    """Without the credentials that this process knows. A reply goes back exactly as it came."""
    if message.kind == "response":
        return message
    adapter = theirs.ModelMessagesTypeAdapter
    plain = each_text(json.loads(adapter.dump_json([message])), mask)
    return adapter.validate_json(json.dumps(plain))[0]


def said(response: theirs.ModelResponse) -> Message:
    calls = (
        ToolUse(c.tool_call_id, c.tool_name, c.args_as_json_str()) for c in response.tool_calls
    )
    text = "".join(part.content for part in response.parts if isinstance(part, theirs.TextPart))
    return Message("assistant", text, tuple(calls), thinking=response.thinking or "")


def _sent(request: theirs.ModelRequest, first: bool) -> Message:
    items: list[str | File] = []
    results = []
    for part in request.parts:
        if isinstance(part, theirs.ToolReturnPart):
            files = (item for item in _items(part.files) if isinstance(item, File))
            failed = part.outcome != "success"
            results.append(
                ToolResult(part.tool_call_id, part.model_response_str(), failed, tuple(files))
            )
        elif isinstance(part, theirs.RetryPromptPart) and part.tool_name:
            results.append(ToolResult(part.tool_call_id, part.model_response(), failed=True))
        elif not (first and isinstance(part, theirs.SystemPromptPart)):
            items += _items(getattr(part, "content", ""))
    return Message(
        "user",
        "\n".join(item for item in items if isinstance(item, str)),
        results=tuple(results),
        files=tuple(item for item in items if isinstance(item, File)),
    )


def _items(content: Any) -> Iterator[str | File]:
    for item in content if isinstance(content, list | tuple) else [content]:
        if isinstance(item, theirs.BinaryContent):
            try:
                yield File(item.data)
            except UsageError:
                yield item.data.decode(errors="replace")  # so that its size is counted
        else:
            yield item if isinstance(item, str) else to_json(item, fallback=repr).decode()
