"""A run's rows for a file that may be handed on: an export, or a page.

A goal is stored as it was given, since a resume needs it whole. What looks like a credential in it
is taken out of the copy, wherever it has spread to.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from agentrt.core.secrets import each_text, guesses
from agentrt.history.snapshot import Snapshot
from agentrt.store.records import AnswerRecord, CallRecord, RunRecord, StepRecord
from agentrt.store.unpacking import Row


@dataclass
class Shareable:
    run: RunRecord
    steps: list[StepRecord]
    calls: list[CallRecord]
    answers: list[AnswerRecord]
    rows: dict[str, Row]
    hide: Callable[[str], str] = str  # does the same to any other text


def shareable(run: Snapshot) -> Shareable:
    store, record = run.store, run.record
    # A live run may have moved on since its row was read.
    steps, calls = store.steps(record, 0, record.step), store.calls(record, 0, record.step + 1)
    texts = [step.state for step in steps] + [t for c in calls for t in (c.request, c.result)]
    run.values.load([record.result, *texts])
    copy = Shareable(record, steps, calls, list(run.answers.values()), run.values.rows)
    typed = "\n".join(_typed(run, calls))
    found = {guess for guess in guesses(typed) if "[redacted" not in guess}
    return _without(found, copy, run) if found else copy


def _typed(run: Snapshot, calls: list[CallRecord]) -> Iterator[str]:
    """Its goal, and all else that the user has said to it or earlier in its thread."""
    yield run.record.goal
    yield from (str(json.loads(one.value)) for one in run.messages if not one.topic)
    recalled = (call.result for call in calls if call.kind == "earlier")
    for earlier in (one for packed in recalled for one in run.values.unpack(packed) or ()):
        yield from (earlier["goal"], *map(str, earlier["unread"]))
        for message in earlier["state"].get("messages") or ():
            if isinstance(message, dict) and message.get("role") == "user":
                yield str(message.get("text"))


def _without(found: set[str], copy: Shareable, run: Snapshot) -> Shareable:
    from agentrt.store.packing import Packer

    # A short password may also be a word, so it goes only from its place in an address.
    pattern = re.compile(
        "|".join(
            re.escape(one) if len(one) >= 12 else rf"(?<=[:=]){re.escape(one)}\b"
            for one in sorted(found, key=len, reverse=True)
        )
    )
    packer = Packer()

    def hide(text: str) -> str:
        return pattern.sub("[redacted:$goal]", text)

    def changed(row: Any, texts: str, packed: str = "") -> Any:
        values = {name: text for name in texts.split() if (text := getattr(row, name))}
        new = {name: hide(text) for name, text in values.items()}
        for name in packed.split():
            if text := getattr(row, name):
                new[name] = packer.pack(each_text(run.values.unpack(text, str), hide))
        return replace(row, **new)

    return Shareable(
        changed(copy.run, "goal error", "result"),
        [changed(step, "", "state") for step in copy.steps],
        [changed(call, "task note error edited", "request result") for call in copy.calls],
        [changed(answer, "text edited") for answer in copy.answers],
        {row.hash: row for row in packer.rows},
        hide,
    )
