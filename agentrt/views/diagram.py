"""Lays out a machine's table as a row of boxes, with the path that a run took."""

from collections import Counter
from dataclasses import dataclass

GAP, HEIGHT, RISE = 56, 36, 26


@dataclass(frozen=True)
class Box:
    name: str
    x: float
    width: float
    visited: bool
    current: bool


@dataclass(frozen=True)
class Arrow:
    path: str
    times: int
    label_x: float
    label_y: float


@dataclass(frozen=True)
class Diagram:
    boxes: list[Box]
    arrows: list[Arrow]
    view: str
    width: float


def layout(edges: dict[str, list[str]], taken: list[tuple[str, str]], current: str) -> Diagram:
    """Steps forward are straight, jumps ahead arch above, and ways back arch below."""
    times = Counter(taken)
    pairs = list(dict.fromkeys([(a, b) for a, targets in edges.items() for b in targets] + taken))
    names = sorted(
        dict.fromkeys([*edges, *(name for pair in pairs for name in pair)]),
        key=lambda name: name == "done",
    )
    visited = {name for pair in times for name in pair} | {current}
    boxes: dict[str, Box] = {}
    x = 4.0
    for name in names:
        boxes[name] = Box(name, x, 8.5 * len(name) + 32, name in visited, name == current)
        x += boxes[name].width + GAP
    arrows, top, bottom = [], -8.0, HEIGHT + 8.0
    for a, b in pairs:
        start, end, span = boxes[a], boxes[b], names.index(b) - names.index(a)
        if span == 1:
            left = start.x + start.width
            arrows.append(
                Arrow(
                    f"M{left},{HEIGHT / 2} H{end.x - 2}",
                    times[a, b],
                    left + GAP / 2,
                    HEIGHT / 2 - 7,
                )
            )
            continue
        shift = 14 if span == 0 else 5 * span
        x1, x2 = start.x + start.width / 2 - shift, end.x + end.width / 2 + shift
        y = HEIGHT + 1 if span < 0 else -1
        peak = y + RISE * min(abs(span) + 0.3, 5) * (1 if span < 0 else -1.2 if span else -4)
        middle = y + 0.75 * (peak - y)
        arrows.append(
            Arrow(
                f"M{x1},{y} C{x1},{peak} {x2},{peak} {x2},{y}",
                times[a, b],
                (x1 + x2) / 2,
                middle + (14 if span < 0 else -5),
            )
        )
        top, bottom = min(top, middle - 20), max(bottom, middle + 20)
    width = x - GAP + 4
    return Diagram(list(boxes.values()), arrows, f"0 {top} {width} {bottom - top}", width)
