"""What a run inherits from those before it in its thread."""

import json

from agentrt.core.calls import Earlier
from agentrt.core.files import replace_files
from agentrt.core.secrets import each_text, masked
from agentrt.core.stored import untagged
from agentrt.core.text import one_line
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import CallRecord

MOST_CALLS = 50  # from before its open step


def left_by(run: Snapshot) -> Earlier:
    record, cut_off = run.record, run.record.status != "done"
    calls = [call for call in run.calls if call.kind in ("tool", "run")] if cut_off else []
    closed = sum(call.step <= record.step for call in calls)
    unread = run.store.messages(record, unread_after=0) if cut_off else []
    return Earlier(
        run.id,
        record.agent,
        masked(record.goal),
        record.status,
        run.result.get("output"),
        run.state(),
        record.step,
        [
            {"step": call.step, "task": call.task, "text": _what_came_of(run, call)}
            for call in calls[max(closed - MOST_CALLS, 0) :]
        ],
        [untagged(each_text(json.loads(one.value), masked)) for one in unread if not one.topic],
    )


def _what_came_of(run: Snapshot, call: CallRecord) -> str:
    def brief(value: object) -> str:
        return one_line(json.dumps(replace_files(untagged(value)), ensure_ascii=False), 500)

    asked = f"{call.name} {brief(run.arguments_of(call))}"
    if call.status == "done":
        return f"{asked} was done, and gave: {brief(run.values.unpack(call.result))}"
    if call.error is not None:
        ending = "was denied" if call.status == "denied" else "failed"
        return f"{asked} {ending}: {brief(masked(call.error))}"
    if call.status == "started" or call.reason in ("in_doubt", "child"):
        return f"{asked} had begun, and may or may not have happened."
    return f"{asked} was not done."
