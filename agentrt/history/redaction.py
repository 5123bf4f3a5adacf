"""A run's rows for a file that may be handed on: an export, or a page.

A goal is stored as it was given, since a resume needs it whole. What looks like a credential in it
is taken out of the copy, wherever it has spread to.
"""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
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


def shareable(run: Snapshot, hidden: set[str] | None = None) -> Shareable:
    """`hidden` is its `credentials`, if the caller has them already."""
    store, record = run.store, run.record
    # A live run may have moved on since its row was read.
    steps, calls = store.steps(record, 0, record.step), store.calls(record, 0, record.step + 1)
    texts = [step.state for step in steps] + [t for c in calls for t in (c.request, c.result)]
    run.values.load([record.result, *texts])
    copy = Shareable(record, steps, calls, list(run.answers.values()), run.values.rows)
    hide = _hider(credentials(run) if hidden is None else hidden)
    return copy if hide is str else _without(hide, copy, run)


def hider(*turns: Snapshot) -> Callable[[str], str]:
    """For text or HTML that comes from these runs of one thread, the earliest first."""
    return _hider(
        credentials(turns[0]) | _guessed(text for run in turns[1:] for text in _typed(run))
    )


def credentials(run: Snapshot, above: set[str] | None = None) -> set[str]:
    """Typed to it, or to a parent, which may have passed one on without the words around it.

    `above` is the parent's, which spares reading that again for each child.
    """
    if above is None:
        parent = run.record.caller and run.store.by_key(run.record.caller)
        above = credentials(Snapshot(run.store, parent)) if parent else set()
    return above | _guessed([*_earlier(run), *_typed(run)])


def _guessed(texts: Iterable[str]) -> set[str]:
    return {guess for guess in guesses("\n".join(texts)) if "[redacted" not in guess}


def _hider(found: set[str]) -> Callable[[str], str]:
    found = found | {spelling for one in found for spelling in _as_html(one)}
    # A short password may also be a word, so it goes only from its place in an address.
    pattern = "|".join(
        re.escape(one) if len(one) >= 12 else rf"(?<=[:=]){re.escape(one)}(?!\w)"
        for one in sorted(found, key=len, reverse=True)
    )
    return partial(re.compile(pattern).sub, "[redacted:$goal]") if found else str


def _typed(run: Snapshot) -> Iterator[str]:
    yield run.record.goal
    yield from (str(json.loads(one.value)) for one in run.messages if not one.topic)


def _as_html(text: str) -> tuple[str, str]:
    """As Markdown is rendered, and as a template escapes it."""
    escaped = html.escape(text, quote=False)
    return escaped.replace('"', "&quot;"), escaped.replace('"', "&#34;").replace("'", "&#39;")


def _earlier(run: Snapshot) -> Iterator[str]:
    """What the user has said before it in its thread."""
    calls = run.calls if run.record.turn else ()
    recalled = (call.result for call in calls if call.kind == "earlier")
    for earlier in (one for packed in recalled for one in run.values.unpack(packed) or ()):
        yield from (earlier["goal"], *map(str, earlier["unread"]))
        for message in earlier["state"].get("messages") or ():
            if isinstance(message, str):  # in another framework's form
                yield message
            elif isinstance(message, dict) and message.get("role") == "user":
                yield str(message.get("text"))


def _without(hide: Callable[[str], str], copy: Shareable, run: Snapshot) -> Shareable:
    from agentrt.store.packing import Packer

    packer = Packer()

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
        [changed(call, "task note error edited shown", "request result") for call in copy.calls],
        [changed(answer, "text edited") for answer in copy.answers],
        {row.hash: row for row in packer.rows},
        hide,
    )
