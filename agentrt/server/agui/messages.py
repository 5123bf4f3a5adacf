"""A thread's runs as AG-UI's messages, and a run's events as AG-UI's."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256

from ag_ui import core as ag

from agentrt.core.text import valid
from agentrt.history.events import Event
from agentrt.history.snapshot import Snapshot
from agentrt.views.transcript import is_shown


def run_id_for(thread: str, message_id: str) -> str:
    """So a request that is sent again finds the run that it began."""
    return "m" + sha256(json.dumps([thread, message_id]).encode()).hexdigest()[:20]


def name_of(run: Snapshot, call: str) -> str:
    """Of a reply or a tool call, which must be unique in the whole thread."""
    return f"{run.record.uid}-{call}"


def user_message(run: Snapshot, ids: Mapping[str, str]) -> ag.UserMessage:
    """`ids` are the client's own for its messages, by the runs that they began."""
    return ag.UserMessage(id=ids.get(run.id, run.id), content=valid(run.goal))


def as_messages(run: Snapshot, events: list[Event]) -> Iterator[ag.Message]:
    for event in events:
        name, text = name_of(run, event.call), valid(event.text)
        if event.type == "message":
            yield ag.AssistantMessage(id=name, content=text)
        elif event.type == "call":
            function = ag.FunctionCall(name=event.tool, arguments=json.dumps(event.arguments))
            yield ag.AssistantMessage(id=name, tool_calls=[ag.ToolCall(id=name, function=function)])
        elif event.type == "result":
            yield ag.ToolMessage(id=f"{name}-result", tool_call_id=name, content=_outcome(event))


def _outcome(result: Event) -> str:
    status = "" if result.status == "done" else result.status
    return valid(": ".join(filter(None, (status, result.text))))


class Translator:
    """Of one run's stream. AG-UI opens and closes each message, where ours only adds to one."""

    def __init__(self, run: Snapshot, speaks: bool) -> None:
        self._run, self._speaks = run, speaks
        self._open: dict[str, str] = {}  # by call: text, or thinking

    def translate(self, event: Event) -> Iterator[ag.BaseEvent]:
        name, text = name_of(self._run, event.call), valid(event.text)
        if not is_shown(event, self._speaks):
            return
        if self._open.get(event.call) != event.type:
            yield from self._close(event.call)
        match event.type:
            case "text":
                if self._begins(event):
                    yield ag.TextMessageStartEvent(message_id=name, role="assistant")
                yield ag.TextMessageContentEvent(message_id=name, delta=text)
            case "thinking":
                if self._begins(event):
                    yield ag.ReasoningStartEvent(message_id=f"{name}-thinking")
                    yield ag.ReasoningMessageStartEvent(message_id=f"{name}-thinking")
                yield ag.ReasoningMessageContentEvent(message_id=f"{name}-thinking", delta=text)
            case "call":
                yield ag.ToolCallStartEvent(
                    tool_call_id=name, tool_call_name=event.tool, parent_message_id=name
                )
                yield ag.ToolCallArgsEvent(tool_call_id=name, delta=json.dumps(event.arguments))
                yield ag.ToolCallEndEvent(tool_call_id=name)
            case "result":
                yield ag.ToolCallResultEvent(
                    message_id=f"{name}-result", tool_call_id=name, content=_outcome(event)
                )

    def whole(self, message: Event) -> Iterator[ag.BaseEvent]:
        name = name_of(self._run, message.call)
        yield ag.TextMessageStartEvent(message_id=name, role="assistant")
        yield ag.TextMessageContentEvent(message_id=name, delta=valid(message.text))
        yield ag.TextMessageEndEvent(message_id=name)

    def close_all(self) -> Iterator[ag.BaseEvent]:
        for call in list(self._open):
            yield from self._close(call)

    def _begins(self, event: Event) -> bool:
        is_new = event.call not in self._open
        self._open[event.call] = event.type
        return is_new

    def _close(self, call: str) -> Iterator[ag.BaseEvent]:
        name = name_of(self._run, call)
        match self._open.pop(call, None):
            case "text":
                yield ag.TextMessageEndEvent(message_id=name)
            case "thinking":
                yield ag.ReasoningMessageEndEvent(message_id=f"{name}-thinking")
                yield ag.ReasoningEndEvent(message_id=f"{name}-thinking")
