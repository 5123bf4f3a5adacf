"""The numbers that Word puts before clauses and list items. A file holds only their pattern."""

import re
from typing import Any

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN = {
    1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x",
    9: "ix", 5: "v", 4: "iv", 1: "i",
}  # fmt: skip


def value(element: Any, path: str) -> str | None:
    """Of a property such as pPr/pStyle: "" if it is there without a value, and None if not."""
    found = element.find(W + path.replace("/", f"/{W}"))
    return None if found is None else str(found.get(f"{W}val", ""))


class Numbering:
    def __init__(self, parts: list[Any]) -> None:
        self._patterns = {
            pattern.get(f"{W}abstractNumId"): {
                int(level.get(f"{W}ilvl")): level for level in pattern.iterfind(f"{W}lvl")
            }
            for part in parts
            for pattern in part.iterfind(f"{W}abstractNum")
        }
        self._lists = {n.get(f"{W}numId"): n for part in parts for n in part.iterfind(f"{W}num")}
        self._counts: dict[str | None, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def next(self, list_id: str, depth: int) -> str:
        if (instance := self._lists.get(list_id)) is None:
            return ""
        pattern = value(instance, "abstractNumId")
        levels = self._patterns.get(pattern, {})
        if depth not in levels or value(levels[depth], "numFmt") in ("bullet", "none"):
            return ""
        # Lists of one pattern count on together, unless one says where it starts.
        counts = self._counts.setdefault(pattern, {})
        restart = instance.find(f"{W}lvlOverride[@{W}ilvl='{depth}']/{W}startOverride")
        if restart is not None and (list_id, depth) not in self._begun:
            counts[depth] = int(restart.get(f"{W}val"))
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else _start(levels[depth])
        self._begun.add((list_id, depth))
        for deeper in [level for level in counts if level > depth]:
            del counts[deeper]

        def part(found: re.Match[str]) -> str:
            level = levels.get(number := int(found[1]) - 1, levels[depth])
            return _written(counts.get(number, _start(level)), value(level, "numFmt") or "")

        return re.sub(r"%(\d)", part, value(levels[depth], "lvlText") or "")


def _start(level: Any) -> int:
    return int(value(level, "start") or 1)


def _written(number: int, style: str) -> str:
    text = str(number)
    if style.endswith("Letter") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("Roman") and 0 < number < 4000:
        text = ""
        for size, letters in _ROMAN.items():
            text, number = text + letters * (number // size), number % size
    return text.upper() if style.startswith("upper") else text
