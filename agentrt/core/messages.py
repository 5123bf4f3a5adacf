"""What is said to a model and what it says back, in no provider's dialect.

Everything here is deeply immutable, with JSON kept as text. That lets a checkpoint skip the part of
a conversation it has already stored, and keeps a provider's blocks exactly as they came.

A request's stored form is a model call's identity, so each `stored_form` is written out by hand. A
new field must be left out of it while it has its default, or no recorded call would match again.
"""

import json
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from agentrt.core.caching import cached_property
from agentrt.core.files import File
from agentrt.core.secrets import mask

Part = TypeVar("Part", "Message", "ToolResult")
Stop = Literal["end", "tools", "max_tokens", "pause", "refusal", "overflow", "invalid"]
# A model that streams calls this as it starts and whenever its reply moves on, with the seconds
# of silence that it is to be allowed from then.
streaming: ContextVar[Callable[[float | None], None]] = ContextVar(
    "streaming", default=lambda seconds: None
)
writing: ContextVar[Callable[[str, bool], None]] = ContextVar("writing", default=lambda *_: None)
USUAL_FILE = 6000  # what a file adds to a message's `size`, until it is measured for a request


def emit(text: str, *, thinking: bool = False) -> None:
    """For a model's `complete`: show readers this piece of the reply, as soon as it is written."""
    if text:
        writing.get()(text, thinking)


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: str

    def stored_form(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "schema": self.schema}


@dataclass(frozen=True)
class ToolUse:
    id: str
    name: str
    arguments: str

    def stored_form(self) -> dict[str, Any]:
        return {"id": self.id, "name": self.name, "arguments": self.arguments}

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or None if the model did not write a JSON object."""
        try:
            value = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class ToolResult:
    id: str
    text: str
    failed: bool = False
    files: tuple[File, ...] = ()

    def stored_form(self) -> dict[str, Any]:
        files = {"files": self.files} if self.files else {}
        return {"id": self.id, "text": self.text, "failed": self.failed} | files


class Excerpt:
    """A tool's result that a model is shown as `str()` gives it. It is short, so never cut."""

    @property
    def addresses(self) -> Collection[str]:
        """Those that the model may open, now that it has seen this."""
        return ()


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str = ""
    calls: tuple[ToolUse, ...] = ()
    results: tuple[ToolResult, ...] = ()
    provider: str = ""
    raw: str = ""  # the provider's own blocks, sent back in place of `text` and `calls`
    thinking: str = ""  # for people to read, where `raw` has no thinking blocks
    files: tuple[File, ...] = ()

    def stored_form(self) -> dict[str, Any]:
        return {
            "role": self.role,
            "text": self.text,
            "calls": self.calls,
            "results": self.results,
            "provider": self.provider,
            "raw": self.raw,
        } | {name: value for name in ("thinking", "files") if (value := getattr(self, name))}

    @cached_property
    def all_files(self) -> tuple[File, ...]:
        return (*(file for result in self.results for file in result.files), *self.files)

    def with_files(self, change: Callable[[File], File | str]) -> "Message":
        """With each file changed, or else replaced by a line of text."""

        def changed(part: Part) -> Part:
            items: list[File | str] = [change(file) for file in part.files]
            lines = filter(None, (part.text, *(item for item in items if isinstance(item, str))))
            files = tuple(item for item in items if isinstance(item, File))
            return replace(part, text="\n".join(lines), files=files) if items else part

        if not self.all_files:
            return self
        return changed(replace(self, results=tuple(map(changed, self.results))))

    def continued(self, rest: "Message") -> "Message":
        """A paused reply and what followed it, as the one turn that they are."""
        raw = (
            self.raw
            and rest.raw
            and json.dumps(json.loads(self.raw) + json.loads(rest.raw), ensure_ascii=False)
        )
        return Message(
            self.role,
            self.text + rest.text,
            self.calls + rest.calls,
            (),
            raw and rest.provider,
            raw,
        )

    @cached_property
    def _masked(self) -> "Message | None":
        """None if it needs no change. A provider's own blocks go back exactly as they came."""
        if self.raw:
            return None
        changed = replace(
            self,
            text=mask(self.text),
            calls=tuple(replace(call, arguments=mask(call.arguments)) for call in self.calls),
            results=tuple(replace(result, text=mask(result.text)) for result in self.results),
        )
        return None if changed == self else changed

    @cached_property
    def size(self) -> int:
        """An upper bound on its tokens: none is shorter than a byte, and framing is small."""
        parts = [self.raw] if self.raw else [self.text, *(c.name + c.arguments for c in self.calls)]
        parts += [result.text for result in self.results]
        files = sum(file.tokens or USUAL_FILE for file in self.all_files)
        return files + sum(len(part.encode(errors="replace")) + 64 for part in parts)


@dataclass(frozen=True)
class Tuning:
    """What a user adds to requests. Like the model's name, it is no part of a call's identity."""

    temperature: float | None = None
    extra_body: str = ""  # a JSON object
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def under(self, other: "Tuning") -> "Tuning":
        """Both, with `other` winning where they differ."""
        body = self.extra_body or other.extra_body
        if self.extra_body and other.extra_body:
            body = json.dumps(json.loads(self.extra_body) | json.loads(other.extra_body))
        temperature = self.temperature if other.temperature is None else other.temperature
        return Tuning(temperature, body, tuple(dict(self.headers + other.headers).items()))


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    schema: str = ""  # the JSON schema of the final answer, if it is to be data
    final: bool = False  # the tools stay listed, since history refers to them, but may not be used
    max_tokens: int = 16_000
    tuning: Tuning = Tuning()

    def stored_form(self) -> dict[str, Any]:
        return {
            "messages": self.messages,
            "system": self.system,
            "tools": self.tools,
            "schema": self.schema,
            "final": self.final,
            "max_tokens": self.max_tokens,
        }

    def masked(self) -> "Request":
        """As a model may see it: without the credentials that this process knows."""
        return replace(
            self,
            messages=tuple(message._masked or message for message in self.messages),
            system=mask(self.system),
            tools=tuple(ToolSpec(t.name, mask(t.description), mask(t.schema)) for t in self.tools),
        )


PINNED = (Request, Message, ToolSpec, ToolUse, ToolResult, File)  # the types with a `stored_form`


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # all of them, cached or not
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class Reply:
    message: Message
    stop: Stop = "end"
    usage: Usage = Usage()
    detail: str = ""  # the provider's own word for why it stopped
    window: int = 0  # the model's context window in tokens, if known
    full: bool = False  # it was cut off, and asking with a higher `max_tokens` would not help


@runtime_checkable
class Model(Protocol):
    """A language model. `complete` makes one attempt, and raises `Outage` if that fails.

    It may also have `price(usage) -> float | None`, in dollars. Without one, the price is looked up
    by `name`. An async `count_tokens(request)` lets a long request fit a tight budget.
    """

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Reply: ...
