"""One step or one call in full, as lines of text or as data."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from agentrt.core.errors import UsageError
from agentrt.core.files import replace_files
from agentrt.core.text import printable
from agentrt.history.diff import diff
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import CallRecord
from agentrt.views import trajectory
from agentrt.views.terminal import event_line, indented, paint, step_heading


def one_step(run: Snapshot, number: int) -> Iterator[str]:
    """A step's exact requests and results, and the state that it left."""
    views = {view.number: view for view in trajectory.steps(run)}
    if number not in views:
        run.checkpoint(number)  # raises unless it is 0
    else:
        yield step_heading(run, views[number]).lstrip()
        shown: list[Any] = []
        for call in views[number].calls:
            yield from one_call(run, call, shown)
    done = number <= run.record.step
    yield paint(f"\nState {'after' if done else 'before'} step {number}", bold=True)
    yield printable(
        json.dumps(replace_files(run.state(number if done else None)), indent=2, ensure_ascii=False)
    )


def one_call(run: Snapshot, call: CallRecord, shown: list[Any] | None = None) -> Iterator[str]:
    """`shown` is the conversation printed last, which need not be printed again."""
    request = replace_files(run.values.unpack(call.request))
    title = " ".join(filter(None, (f"Call {call.id}: {call.name}", call.task and f"({call.task})")))
    yield f"\n{paint(title, 'cyan', bold=True)} {paint(trajectory.facts(run, call), dim=True)}"
    if call.kind != "model":
        yield indented(json.dumps(request, indent=2, ensure_ascii=False))
    else:
        context = [
            ("system", request["system"]),
            *(("tool", json.dumps(tool, ensure_ascii=False)) for tool in request["tools"]),
        ]
        context += [("output schema", request["schema"])]
        for message in request["messages"]:
            context += [
                (f"result of {result['id']}", result["text"]) for result in message["results"]
            ]
            context += [("file", file) for file in message.get("files", ())]
            uses = [f"{use['name']} {use['arguments']}" for use in message["calls"]]
            context += [
                (message["role"], message["raw"] or "\n".join([message["text"], *uses]).strip())
            ]
        repeated = len(shown) if shown and context[: len(shown)] == shown else 0
        if repeated:
            yield paint("  (all of the previous request, and then)", dim=True)
        for label, text in context[repeated:]:
            if text:
                yield paint(f"  {label}", bold=True)
                yield indented(text)
        if shown is not None:
            shown[:] = context
    result = replace_files(run.values.unpack(call.result))
    exact = call.kind != "model" and isinstance(result, dict | list) and not call.edited
    for label, text in (
        [("gives", json.dumps(result, indent=2, ensure_ascii=False))]
        if exact
        else trajectory.said(run, call)
    ):
        yield paint(f"  → {label}", "green" if call.status == "done" else "red")
        yield indented(text)
    yield from (event_line(e) for e in run.events if (e.kind, e.call) == ("traceback", call.id))


def find_calls(run: Snapshot, call_id: str) -> list[CallRecord]:
    if found := [call for call in run.calls if call.id == call_id]:
        return found
    raise UsageError(f"Run {run.id} has no call {call_id}. See: agentrt inspect {run.id}")


def changes(run: Snapshot, number: int) -> Iterator[str]:
    yield paint(f"What step {number} changed in the state", bold=True)
    after = run.state(number)
    yield from difference(diff(run.state(number - 1) if number else {}, after) or "Nothing.")


def difference(text: str) -> Iterator[str]:
    return (
        paint(line, {"- ": "red", "+ ": "green", "~ ": "yellow"}.get(line[:2]))
        for line in text.split("\n")
    )


def call_as_data(run: Snapshot, call: CallRecord, *, context: bool = True) -> dict[str, Any]:
    """Without `context` a model request has only its last message, which keeps logs linear."""
    request = run.values.unpack(call.request)
    if call.kind == "model" and not context:
        request = {
            "earlier_messages": len(request["messages"]) - 1,
            "message": request["messages"][-1],
        }
    return asdict(call) | {"request": request, "result": run.values.unpack(call.result)}


def journal(run: Snapshot) -> Iterator[dict[str, Any]]:
    for view in trajectory.steps(run):
        yield from (
            {"type": "call", **call_as_data(run, call, context=False)} for call in view.calls
        )
        yield from ({"type": "event", **asdict(event)} for event in view.events)
        if view.next:
            yield {
                "type": "step",
                "step": view.number,
                "phase": view.phase,
                "next": view.next,
                "seconds": view.seconds,
            }
