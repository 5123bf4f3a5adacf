"""What a run inherits from those before it in its thread."""

import json

from agentrt.core.calls import Earlier
from agentrt.core.files import replace_files
from agentrt.core.secrets import masked
from agentrt.core.stored import untagged
from agentrt.core.text import one_line
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import CallRecord


def left_by(run: Snapshot) -> Earlier:
    record = run.record
    calls = [call for call in run.store.calls(record, record.step + 1) if call.kind == "tool"]
    return Earlier(
        run.id,
        record.agent,
        masked(record.goal),
        record.status,
        run.result.get("output"),
        run.state(),
        record.step,
        tuple(_what_came_of(run, call) for call in calls),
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
    if call.status == "started" or call.reason == "in_doubt":
        return f"{asked} had begun, and may or may not have happened."
    return f"{asked} was not done."
