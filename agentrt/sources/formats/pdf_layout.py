"""Finds a page's lines from the places of its words.

A PDF has no structure, but it is nearly always drawn in reading order: a column after another, and
a table cell by cell. So a jump back up the page begins either a new column or the next cell.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from agentrt.sources.formats.pdf_text import HYPHEN, Run
from agentrt.sources.formats.tables import has_amounts, is_figure

TALLEST_CELL = 12  # lines
MOST_LABELS = 4  # lines of one cell in a row, inside a table
Line = list[Run]


def lines(runs: list[Run]) -> list[Line]:
    """Each holds the runs that stand side by side, from left to right."""
    found: list[Line] = []
    for flow in _flows(runs):
        start = len(found)
        for run in sorted(flow, key=lambda run: run.middle):
            near = len(found) > start and run.top < found[-1][0].bottom
            if near and all(_beside(run, other) for other in found[-1]):
                found[-1].append(run)
            else:
                found.append([run])
    return [sorted(line, key=lambda run: run.left) if line[1:] else line for line in found]


def joined(texts: Sequence[str]) -> str:
    return " ".join(texts).replace(f"{HYPHEN} ", HYPHEN)


def _beside(a: Run, b: Run) -> bool:
    overlap = min(a.bottom, b.bottom) - max(a.top, b.top)
    return overlap > 0.45 * min(a.size, b.size) and shared_width(a, b) < 0.5 * a.size


def shared_width(a: Run, b: Run) -> float:
    return min(a.right, b.right) - max(a.left, b.left)


def _stacked(upper: Run, lower: Run) -> bool:
    return shared_width(upper, lower) > 0 and abs(lower.top - upper.bottom) < 0.5 * lower.size


def _flows(runs: list[Run]) -> list[list[Run]]:
    """The page's columns of text, with the lines of each wrapped cell made into one run."""
    flows: list[list[Run]] = [[]]
    for at, run in enumerate(runs):
        flow = flows[-1]
        rise = flow[-1].bottom - run.top if flow else 0
        next_cell = bool(flow) and run.left >= flow[-1].right and rise > 0
        far = rise > TALLEST_CELL * run.size and not (is_figure(run.text) or _by_column(runs, at))
        if far or (rise > 2 * run.size and _is_prose(flow[-4:]) and _is_prose(runs[at : at + 3])):
            flows.append([run])
            continue
        if next_cell and not is_figure(flow[-1].text) and not _by_column(runs, at):
            _merge_cell(flow, run)
        elif len(flow) > 1 and _wraps_last_cell(flow[-2], flow[-1], run, runs[at + 1 : at + 2]):
            run = _merged([flow.pop(), run])
        flow.append(run)
    return flows


def _is_prose(runs: list[Run]) -> bool:
    """Lines of a column of text, which is wider than a cell."""
    wide = sum(run.right - run.left > 14 * run.size for run in runs)
    return wide >= 2 and all(
        shared_width(a, b) > 0 and a.top < b.top for a, b in pairwise(runs[-3:])
    )


def _by_column(runs: list[Run], at: int) -> bool:
    """Whether a column of figures begins here: some programs draw a table in that order."""
    column = list(takewhile(lambda run: shared_width(run, runs[at]) > 0, runs[at : at + 4]))
    return sum(is_figure(run.text) for run in column) > 1


def _merge_cell(flow: list[Run], beside: Run) -> None:
    """Join the last lines of the flow, if they are one cell that wraps next to `beside`."""
    slack = 0.3 * beside.size

    def goes_on(line: Run, below: float) -> bool:
        return line.top > below or line.text[:1].islower()

    if not goes_on(flow[-1], beside.top + slack):
        return
    first = len(flow) - 1
    while first and goes_on(flow[first], beside.top - slack):
        above = flow[first - 1]
        is_complete = is_figure(above.text) or above.text.endswith(":")
        if is_complete or above.right > beside.left or not _stacked(above, flow[first]):
            break
        first -= 1
    flow[first:] = [_merged(flow[first:])]


def _wraps_last_cell(before: Run, cell: Run, run: Run, following: list[Run]) -> bool:
    return (
        before.right <= min(cell.left, run.left)
        and before.top - MOST_LABELS * cell.size < cell.top < before.bottom
        and _stacked(cell, run)
        and not is_figure(cell.text)
        and not (is_figure(run.text) and has_amounts(["", run.text]))
        and not any(_beside(run, other) for other in following)
    )


def _merged(runs: list[Run]) -> Run:
    return replace(
        runs[0],
        text=joined([run.text for run in runs]),
        left=min(run.left for run in runs),
        right=max(run.right for run in runs),
        bottom=runs[-1].bottom,
    )
