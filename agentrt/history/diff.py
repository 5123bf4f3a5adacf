"""Readable differences between two pieces of plain data."""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from agentrt.core.text import clip

MOST_LINES = 2000  # compared closely; difflib is quadratic


def lines(value: Any, path: str = "") -> Iterator[str]:
    """One line for each scalar, and for each line of a text, led by its path."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from lines(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for position, item in enumerate(value):
            yield from lines(item, f"{path}[{position}]")
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield from (f"{path}: {line}" if path else line for line in text.split("\n"))


def diff(before: Any, after: Any) -> str:
    """Lines that went (-) and came (+). In a line that changed (~), words are [-gone-]{+new+}."""
    old, new = list(lines(before)), list(lines(after))
    same = next(
        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
        min(len(old), len(new)),
    )
    old, new = old[same:], new[same:]
    while old and new and old[-1] == new[-1]:
        old.pop(), new.pop()
    shown = []
    matcher = difflib.SequenceMatcher(None, old[:MOST_LINES], new[:MOST_LINES])
    for change, a, b, c, d in matcher.get_opcodes():
        if change == "replace" and b - a == d - c:
            shown += [
                line for pair in zip(old[a:b], new[c:d], strict=True) for line in _changed(*pair)
            ]
        elif change != "equal":
            shown += [f"- {clip(line, 600)}" for line in old[a:b]] + [
                f"+ {clip(line, 600)}" for line in new[c:d]
            ]
    return "\n".join(shown + (["… and more"] if max(len(old), len(new)) > MOST_LINES else []))


def _changed(old: str, new: str) -> list[str]:
    before, after = (re.findall(r"\w+|\W", line) for line in (old, new))
    matcher = difflib.SequenceMatcher(None, before[:MOST_LINES], after[:MOST_LINES], autojunk=False)
    if max(len(before), len(after)) > MOST_LINES or matcher.ratio() < 0.7:
        return [f"- {clip(old, 600)}", f"+ {clip(new, 600)}"]
    line = "~ "
    for change, a, b, c, d in matcher.get_opcodes():
        gone, came = "".join(before[a:b]), "".join(after[c:d])
        if change == "equal":
            line += gone if len(gone) < 120 else f"{gone[:50]} … {gone[-50:]}"
        else:
            line += (f"[-{gone}-]" if gone else "") + (f"{{+{came}+}}" if came else "")
    return [line]
