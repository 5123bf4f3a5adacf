"""Where two runs part, and how their results and costs differ."""

from collections.abc import Iterator
from typing import Any

from agentrt.history.diff import diff
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import CallRecord
from agentrt.views import trajectory
from agentrt.views.details import difference
from agentrt.views.terminal import paint


def compare(a: Snapshot, b: Snapshot) -> dict[str, Any]:
    parting = next(_partings(a, b), None)
    return {
        "runs": [a.summary(), b.summary()],
        "first_difference": parting and dict(zip(("step", "what", "diff"), parting, strict=True)),
        "output_diff": diff(a.result.get("output"), b.result.get("output")),
    }


def _partings(a: Snapshot, b: Snapshot) -> Iterator[tuple[int, str, str]]:
    """Equal values pack to equal text, so nothing is unpacked until something differs."""
    steps = [{step.step: step for step in run.store.steps(run.record)} for run in (a, b)]
    calls: list[dict[int, dict[str, CallRecord]]] = [{}, {}]
    for run, found in zip((a, b), calls, strict=True):
        for call in run.calls:
            if call.kind not in ("now", "random"):  # they always differ, unlike what came of them
                found.setdefault(call.step, {})[call.id] = call
    for number in range(max(a.record.step, b.record.step) + 2):
        ours, theirs = (found.get(number, {}) for found in calls)
        for call_id in ours | theirs:
            if what := _call_parting(a, b, ours.get(call_id), theirs.get(call_id)):
                yield number, f"call {call_id} {what[0]}", what[1]
        first, second = (found.get(number) for found in steps)
        if bool(first) != bool(second):
            yield number, f"only {(a if first else b).id} has finished it", ""
        elif first and second and first.next != second.next:
            yield number, f"one goes to {first.next}, the other to {second.next}", ""
        elif (
            first
            and second
            and first.state != second.state
            and (changed := diff(a.state(number), b.state(number)))
        ):
            yield number, "the states differ", changed


def _call_parting(
    a: Snapshot, b: Snapshot, ours: CallRecord | None, theirs: CallRecord | None
) -> tuple[str, str] | None:
    if not (ours and theirs):
        return f"was made only by {(a if ours else b).id}", ""
    if ours.digest != theirs.digest:
        return "asks for different things", diff(
            *({c.name: r.values.unpack(c.request)} for r, c in ((a, ours), (b, theirs)))
        )
    said = [
        [f"{label} {text}" for label, text in trajectory.said(run, call)]
        for run, call in ((a, ours), (b, theirs))
    ]
    return (
        (f"({ours.name}) ended differently", diff(*map("\n".join, said)))
        if said[0] != said[1]
        else None
    )


def lines(a: Snapshot, b: Snapshot) -> Iterator[str]:
    found = compare(a, b)
    for sign, run in zip("-+", (a, b), strict=True):
        yield paint(
            f"{sign} {run.id}: {run.status}, {run.settings.model or run.record.agent}, "
            f"{trajectory.totals(run.record)}"
        )
    if parting := found["first_difference"]:
        yield paint(f"\nThey part at step {parting['step']}: {parting['what']}.", bold=True)
        yield from difference(parting["diff"])
    else:
        yield "\nThey made the same calls, with the same results."
    yield paint(
        "\nThe outputs differ." if found["output_diff"] else "\nThe outputs are the same.",
        bold=True,
    )
    yield from difference(found["output_diff"])
