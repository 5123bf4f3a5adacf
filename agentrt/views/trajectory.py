"""A run's journal, arranged for people. The terminal and the web page both draw from this."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from agentrt.core.files import File, replace_files
from agentrt.core.secrets import masked
from agentrt.core.stored import untagged
from agentrt.core.text import count, one_line
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import UNSHOWN, CallRecord, EventRecord, RunRecord, Spend
from agentrt.views.cards import verdict
from agentrt.views.wording import for_terminal

_AT_TURN = ("failed", "delegated")
_INDEXED, _READING = {"files", "passages", "read", "problems"}, {"note", "passages", "links"}


@dataclass
class StepView:
    number: int
    phase: str
    next: str | None = None  # None while the step is open
    seconds: float = 0.0
    calls: list[CallRecord] = field(default_factory=list)
    events: list[EventRecord] = field(default_factory=list)


def steps(run: Snapshot) -> list[StepView]:
    views = {s.step: StepView(s.step, s.phase, s.next, s.ended - s.started) for s in run.steps}
    if run.phase != "done":
        views[run.record.step + 1] = StepView(run.record.step + 1, run.phase)
    for call in run.calls:
        if call.step in views and (call.status != "new" or call.attempts):
            views[call.step].calls.append(call)
    for step in run.steps:  # its own start is only that of the last process to work on it
        begun = (call.started for call in views[step.step].calls if call.started)
        views[step.step].seconds = step.ended - min([step.started, *begun])
    for event in events(run):
        if event.step in views:
            views[event.step].events.append(event)
    return list(views.values())


def events(run: Snapshot) -> list[EventRecord]:
    """A change of settings is stored as the earlier ones, and shown as what became different."""
    changes = [event for event in run.events if event.kind == "settings"]
    texts = [*(event.text for event in changes), run.record.settings]
    shown = {}
    for event, (before, after) in zip(changes, pairwise(map(json.loads, texts)), strict=True):
        names = sorted(n for n in {*before, *after} - {"imported"} if before.get(n) != after.get(n))
        shown[id(event)] = replace(event, text=f"changed: {', '.join(names) or 'none'}")
    return [
        shown.get(id(event)) or replace(event, text=for_terminal(event.text))
        for event in run.events
        if event.kind not in UNSHOWN
    ]


def files_given(run: Snapshot) -> list[File]:
    """Those that came with its goal."""
    found: list[File] = []
    given = run.values.fields(run.checkpoint(0).state).get("files")
    replace_files(run.values.expand(given), found.append)
    return found


def load_calls(run: Snapshot, calls: list[CallRecord]) -> None:
    """Fetch in bulk what `asked` and `said` will read. Model requests are left packed."""
    run.values.load(
        text
        for call in calls
        for text in (call.result, None if call.kind == "model" else call.request)
    )


def asked(run: Snapshot, call: CallRecord, limit: int = 100, *, edited: bool = False) -> str:
    """Describe a call in one line. With `edited`, that includes its approver's changes."""
    if call.kind == "model":
        return call.name
    is_changed = edited and call.edited
    arguments = replace_files(
        run.arguments_of(call) if is_changed else run.values.unpack(call.request)
    )
    if call.kind == "run":
        return f"run {call.name}({one_line(brief(arguments['goal'], limit), limit)})"
    listed = ", ".join(f"{name}={brief(value, limit)}" for name, value in arguments.items())
    return f"{call.name}({one_line(listed, limit)})"


def brief(value: Any, limit: int) -> str:
    return json.dumps(value[: 2 * limit] if isinstance(value, str) else value, ensure_ascii=False)


def said(run: Snapshot, call: CallRecord) -> Iterator[tuple[str, str]]:
    """What came of a call, as (label, text) pairs."""
    if call.edited:
        yield "approved as", masked(call.edited)
    result = replace_files(untagged(run.values.unpack(call.result)))
    if call.error is not None:
        yield call.status, masked(call.error)
    elif call.status == "cancelled":
        yield "cancelled", ""
    elif call.kind == "earlier" and call.finished:
        yield "follows", ", ".join(one["id"] for one in result) or "no run that is still kept"
    elif call.kind == "first" and call.finished:
        yield "won by", f"branch {result + 1}"
    elif not call.finished:
        note = masked(call.note) if call.status == "waiting" else ""
        yield state_of(run, call), for_terminal(note) if call.reason == "budget" else note
    elif call.kind == "now":
        yield "gives", time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(result))
    elif call.kind == "model":
        message = result["message"]
        for block in json.loads(message["raw"] or "[]"):
            if block.get("thinking"):
                yield "thinks", block["thinking"]
        if message.get("thinking"):
            yield "thinks", message["thinking"]
        if message["text"]:
            yield "says", message["text"]
        for use in message["calls"]:
            yield "calls", f"{use['name']} {use['arguments']}"
    elif isinstance(result, dict) and result.keys() - {"passed_over"} == _INDEXED:
        yield (
            "gives",
            f"{count(result['passages'], 'passage')} from {count(result['files'], 'file')}, "
            f"{result['read']} newly read",
        )
        yield from (("skips", problem) for problem in result["problems"])
    elif isinstance(result, dict) and result.keys() - {"absent"} == _READING:
        passages = [f"{p['id']} {p['heading'] or p['title']}" for p in result["passages"]]
        found = passages or [link["url"] for link in result["links"]]
        listed = f"{count(len(found), 'passage' if passages else 'link')}: {'; '.join(found)}"
        yield "gives", f"{result['note']} {listed if found else ''}".strip()
    elif result not in (None, [], ""):
        yield "gives", result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def answers_to(run: Snapshot, call: CallRecord) -> list[str]:
    given = (run.answers.get((call.id, call.digest, turn)) for turn in range(call.attempts + 1))
    return [f"{when(answer.at)} {verdict(answer)}" for answer in given if answer]


def at_turn(view: StepView, call: CallRecord) -> list[EventRecord]:
    """What came of the tool calls of this reply that have no rows of their own."""
    return [event for event in view.events if event.kind in _AT_TURN and event.call == call.id]


def of_step(view: StepView) -> list[EventRecord]:
    return [event for event in view.events if event.kind not in _AT_TURN]


def has_trouble(call: CallRecord, view: StepView) -> bool:
    return call.status != "done" or any(event.kind == "failed" for event in at_turn(view, call))


def state_of(run: Snapshot, call: CallRecord) -> str:
    if call.status == "started":
        return "in flight" if run.alive else "was in flight"
    return {"waiting": f"waits ({call.reason.replace('_', ' ')})", "new": "to be tried again"}.get(
        call.status, call.status
    )


def facts(run: Snapshot, call: CallRecord) -> str:
    """The stop reason, tokens, cost and time of a call."""
    parts = []
    if call.kind == "model" and call.result:
        reply = run.values.fields(call.result)
        parts.append(str(run.values.expand(reply["detail"]) or reply["stop"])[:40])
    if call.input_tokens or call.held_tokens:
        parts.append(spending(call))
    if call.attempts > 1:
        parts.append(f"{call.attempts} attempts")
    if call.finished:
        parts.append(duration(call.ended - call.started))
    return ", ".join(parts)


def dollars(spend: Spend) -> str:
    return (
        "cost unknown"
        if spend.unpriced
        else f"${spend.cost:.4f}"
        if 0 < spend.cost < 1
        else f"${spend.cost:.2f}"
    )


def spending(spend: Spend) -> str:
    cached = f" ({spend.cache_read_tokens:,} cached)" if spend.cache_read_tokens else ""
    held = f"${spend.held_cost:.2f}" if spend.held_cost else count(spend.held_tokens, "token")
    return (
        f"{spend.input_tokens:,} tokens in{cached}, {spend.output_tokens:,} out, {dollars(spend)}"
        + (f" (and {held} reserved for calls without a reply)" if spend.held_tokens else "")
    )


def totals(record: RunRecord) -> str:
    spent = spending(record) if record.input_tokens or record.held_tokens else "no tokens"
    return f"{count(record.step, 'step')}, {duration(record.seconds)}, {spent}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return (
        f"{seconds:.1f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def by_phase(views: list[StepView]) -> dict[str, Spend]:
    sums: dict[str, Spend] = defaultdict(Spend)
    for view in views:
        total = sums[view.phase]
        for call in view.calls:
            for name in Spend.__dataclass_fields__:
                setattr(total, name, getattr(total, name) + getattr(call, name))
    return sums


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
