"""A run's journal as the events of a stream, from any point of it.

Invariant: for each reply, a reader is given each character once, in order, or is told to drop what
it has. A cursor holds all that this needs: the last change that the reader was told of, and how
much it has of each reply that is still being written.
"""

import json
import re
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self
from zlib import crc32

from agentrt.core.errors import UsageError
from agentrt.core.files import replace_files
from agentrt.core.secrets import masked
from agentrt.core.stored import place, untagged
from agentrt.core.text import valid
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.store.records import CallRecord
from agentrt.store.statements import select

EventType = Literal["text", "thinking", "retract", "message", "call", "result", "waiting", "end"]
_CHANGED = (
    "run = ? AND step BETWEEN ? AND ? "
    "AND (step > ? OR last_change >= ? OR (kind = 'model' AND status = 'started'))"
)
_CURSOR = re.compile(r"\d{1,12}(\.\d{1,12}){2}(~[\d.]{1,500}(-\d{1,12}){4})*", re.ASCII)


@dataclass(frozen=True)
class Event:
    type: EventType
    cursor: str  # to be given everything after this event, and nothing else
    text: str = ""
    call: str = ""
    task: str = ""
    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    status: str = ""  # of a result, how its call ended; of the end, the run's
    waiting: Waiting | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Draft:
    """One attempt at a reply, while it is being written. Each piece says if it is thinking."""

    attempt: int
    task: str
    pieces: list[tuple[str, bool]] = field(default_factory=list)

    def whole(self, *, thinking: bool, upto: int | None = None) -> str:
        return "".join(text for text, kind in self.pieces[:upto] if kind == thinking)


class _Held(NamedTuple):
    """How much a reader has of one reply."""

    attempt: int
    thinking: int = 0
    text: int = 0
    checksum: int = 0  # of that text

    def plus(self, more: str, thinking: bool) -> Self:
        if thinking:
            return self._replace(thinking=self.thinking + len(more))
        checksum = crc32(more.encode(errors="replace"), self.checksum)
        return self._replace(text=self.text + len(more), checksum=checksum)


class Reader:
    """Unless it is to have `tasks`, it leaves out all calls with a label, but for their waits."""

    def __init__(self, after: str | None, tasks: bool) -> None:
        if after and not (isinstance(after, str) and _CURSOR.fullmatch(after)):
            raise UsageError(f"{after!r:.60} is not the cursor of an event.")
        position, *drafts = (after or "0.0.0").split("~")
        self._position, self._tasks = tuple(place(position)), tasks
        parts = (draft.split("-") for draft in drafts)
        self._held = {call: _Held(*map(int, numbers)) for call, *numbers in parts}
        self._writing: dict[str, int] = {}  # the attempt of each model call that is in flight
        self._pieces_read: dict[str, int] = {}

    def recorded(self, run: Snapshot) -> Iterator[Event]:
        """What has been committed since the last time."""
        step, change, _ = self._position
        where = [run.record.key, step, run.record.step + 1, step, change]
        calls = select(run.store.query, CallRecord, _CHANGED, where)
        calls.sort(key=lambda call: place(call.id))
        flying = (c for c in calls if (c.kind, c.status) == ("model", "started") and run.alive)
        self._writing = {call.id: call.attempts for call in flying}
        changes = sorted(_changes(calls), key=lambda found: found[0])
        changes = [found for found in changes if found[0] > self._position]
        finished = {call.id for _, call, _ in changes if call.status == "done"}
        for call_id, held in list(self._held.items()):
            if call_id not in finished and self._writing.get(call_id) != held.attempt:
                yield from self._retract(call_id)
        waiting = {w.call.partition("/")[0]: w for w in sorted(run.waiting, key=_for_a_person)}
        for position, call, is_first in changes:
            shown = self._tasks or not call.task
            event = None
            if call.kind == "model" and call.status == "done" and shown and not is_first:
                event = yield from self._reply(run, call)
            elif call.kind in ("tool", "run") and shown and (is_first or call.finished):
                event = _of_tool(run, call, is_first)
            elif call.status == "waiting" and not is_first and (one := waiting.get(call.id)):
                event = Event(
                    "waiting", "", one.detail, one.call, call.task, one.tool, one.arguments
                )
                event = replace(event, waiting=one)
            self._position = position
            if event:
                yield replace(event, cursor=self._cursor)

    def live(self, drafts: Mapping[str, Draft]) -> list[Event]:
        """What this process's models have written since. Only for calls whose start has been read,
        so that nothing comes before what led to it."""
        events: list[Event] = []
        for call_id, draft in drafts.items():
            if self._writing.get(call_id) != draft.attempt or (draft.task and not self._tasks):
                continue
            count = len(draft.pieces)
            if call_id not in self._pieces_read:
                thought, text = (draft.whole(thinking=kind, upto=count) for kind in (True, False))
                events += self._catch_up(call_id, draft.task, draft.attempt, thought, text)
            for more, thinking in draft.pieces[self._pieces_read.get(call_id, count) : count]:
                events.append(self._more(call_id, draft.task, more, thinking))
            self._pieces_read[call_id] = count
        return events

    def end(self, run: Snapshot) -> Iterator[Event]:
        for call_id in list(self._held):
            yield from self._retract(call_id)
        text = readable(run.result.get("output")) if run.status == "done" else run.error or ""
        yield Event("end", self._cursor, text, status=run.status)

    @property
    def _cursor(self) -> str:
        held = (f"~{call}-{'-'.join(map(str, held))}" for call, held in self._held.items())
        return ".".join(map(str, self._position)) + "".join(held)

    def _reply(self, run: Snapshot, call: CallRecord) -> Generator[Event, None, Event | None]:
        reply = run.values.unpack(call.result)
        text = reply["message"]["text"]
        if reply["stop"] not in ("end", "tools", "pause"):  # none of it will be used
            yield from self._retract(call.id)
            return None
        yield from self._catch_up(
            call.id, call.task, call.attempts, thoughts(reply["message"]), text
        )
        self._forget(call.id)
        return Event("message", "", text, call.id, call.task) if text else None

    def _catch_up(
        self, call_id: str, task: str, attempt: int, thought: str, text: str
    ) -> Iterator[Event]:
        if held := self._held.get(call_id):
            same = _Held(attempt, held.thinking).plus(text[: held.text], thinking=False)
            if held != same:
                yield from self._retract(call_id)
        held = self._held.setdefault(call_id, _Held(attempt))
        if (rest := thought[held.thinking :]) and not held.text:
            yield self._more(call_id, task, rest, thinking=True)
        if rest := text[held.text :]:
            yield self._more(call_id, task, rest, thinking=False)

    def _more(self, call_id: str, task: str, more: str, thinking: bool) -> Event:
        self._held[call_id] = self._held[call_id].plus(more := valid(more), thinking)
        return Event("thinking" if thinking else "text", self._cursor, more, call_id, task)

    def _retract(self, call_id: str) -> Iterator[Event]:
        held = self._held.get(call_id)
        self._forget(call_id)
        if held and (held.text or held.thinking):
            yield Event("retract", self._cursor, call=call_id)

    def _forget(self, call_id: str) -> None:
        self._held.pop(call_id, None)
        self._pieces_read.pop(call_id, None)


def _changes(calls: list[CallRecord]) -> Iterator[tuple[tuple[int, ...], CallRecord, bool]]:
    """Each call's first and latest change. Those of earlier formats go by their ids."""
    for _, of_step in groupby(calls, key=lambda call: call.step):
        for rank, call in enumerate(sorted(of_step, key=_is_numbered)):
            yield (call.step, call.first_change, 0 if call.first_change else 2 * rank), call, True
            yield (
                (call.step, call.last_change, 1 if call.last_change else 2 * rank + 1),
                call,
                False,
            )


def _is_numbered(call: CallRecord) -> bool:
    return call.first_change > 0


def _for_a_person(waiting: Waiting) -> bool:
    return waiting.needs_person


def _of_tool(run: Snapshot, call: CallRecord, is_first: bool) -> Event:
    event = Event("call", "", "", call.id, call.task, call.name)
    if is_first:
        return replace(event, arguments=run.values.unpack(call.request))
    text = masked(call.error) if call.error else readable(run.values.unpack(call.result))
    arguments = run.arguments_of(call)
    return replace(event, type="result", text=text, arguments=arguments, status=call.status)


def thoughts(message: dict[str, Any]) -> str:
    """Of a stored message."""
    blocks = json.loads(message["raw"] or "[]")
    return "".join(block.get("thinking") or "" for block in blocks) + str(
        message.get("thinking", "")
    )


def readable(stored: Any) -> str:
    value = replace_files(untagged(stored))
    return (
        value
        if isinstance(value, str)
        else ""
        if value is None
        else json.dumps(value, ensure_ascii=False)
    )
