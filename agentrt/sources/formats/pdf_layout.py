"""Finds a page's lines, paragraphs and tables from the places of its words.

A PDF has no structure, but it is nearly always drawn in reading order: a column after another, and
a table cell by cell. So a jump back up the page begins either a new column or the next cell.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from agentrt.sources.formats.pdf_text import HYPHEN, Run
from agentrt.sources.formats.tables import has_amounts, header_rows, is_figure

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
    return overlap > 0.45 * min(a.size, b.size) and _shared(a, b) < 0.5 * a.size


def _shared(a: Run, b: Run) -> float:
    return min(a.right, b.right) - max(a.left, b.left)


def _stacked(upper: Run, lower: Run) -> bool:
    return _shared(upper, lower) > 0 and abs(lower.top - upper.bottom) < 0.5 * lower.size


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
    return wide >= 2 and all(_shared(a, b) > 0 and a.top < b.top for a, b in pairwise(runs[-3:]))


def _by_column(runs: list[Run], at: int) -> bool:
    """Whether a column of figures begins here: some programs draw a table in that order."""
    column = list(takewhile(lambda run: _shared(run, runs[at]) > 0, runs[at : at + 4]))
    return sum(is_figure(run.text) for run in column) > 1


def _merge_cell(flow: list[Run], beside: Run) -> None:
    """If the next cell starts higher than the last line of this one, this one has several."""
    if beside.top > flow[-1].top - 0.3 * beside.size and not flow[-1].text[:1].islower():
        return
    first = len(flow) - 1
    while (
        first
        and _stacked(flow[first - 1], flow[first])
        and flow[first - 1].right <= beside.left
        and not (is_figure(flow[first - 1].text) or flow[first - 1].text.endswith(":"))
        and (flow[first].top > beside.top - 0.3 * beside.size or flow[first].text[:1].islower())
        and (
            first < len(flow) - 1
            or flow[first].top > beside.top + 0.3 * beside.size
            or flow[first].text[:1].islower()
        )
    ):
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


def parts(page: list[Line]) -> Iterator[tuple[bool, list[Line]]]:
    """The tables and what lies between them, with whether each is a table."""
    done = 0
    for first, last in _tables(page):
        # A heading over several columns is a line of one cell, to the right of the rows' labels.
        labels_end = min(line[0].right for line in page[first:last])
        while first > done and _spans_columns(page[first - 1], page[first], labels_end):
            first -= 1
        yield False, page[done:first]
        yield True, page[first:last]
        done = last
    yield False, page[done:]


def _spans_columns(above: Line, below: Line, labels_end: float) -> bool:
    run = above[0]
    edge = below[0].left if below[0].left > labels_end else below[0].right
    near = -run.size < min(r.top for r in below) - run.bottom < 1.2 * run.size
    over_labels = run.left < max(labels_end, edge - 6 * run.size)
    return len(above) == 1 and near and not over_labels and not run.text.startswith("(")


def _tables(page: list[Line]) -> Iterator[tuple[int, int]]:
    rows: list[int] = []
    for at, line in enumerate(page):
        if len(line) > 1:
            if rows and not _continues(page[rows[-1]], page[rows[-1] + 1 : at], line):
                yield from [(rows[0], rows[-1] + 1)] * (len(rows) > 1)
                rows = []
            rows.append(at)
    yield from [(rows[0], rows[-1] + 1)] if len(rows) > 1 else []


def _continues(row: Line, between: list[Line], following: Line) -> bool:
    gaps = [
        b[0].top - max(run.bottom for run in a) for a, b in pairwise([row, *between, following])
    ]
    size, texts = row[0].size, [run.text for run in following]
    last_column = min(row[-1].left, following[-1].left)
    if (
        len(between) > MOST_LABELS
        or not -TALLEST_CELL * size < min(gaps) <= max(gaps) < 4 * size
        or any(run.left < row[0].right and run.right > last_column for (run,) in between)
    ):
        return False
    new_header = has_amounts([run.text for run in row]) and not has_amounts(["", *texts])
    return not (new_header and (between or gaps[0] > size or following[0].left > row[0].right))


def cells(table: list[Line]) -> list[list[str]]:
    """Each run goes to the column that it stands in, so an empty cell stays empty."""
    left = min(line[0].left for line in table)
    labelled = [
        [""] * (line[0].left > left + 4 * line[0].size) + [r.text for r in line] for line in table
    ]
    first = header_rows(labelled)
    columns = _columns(table[first:], [])
    columns = _columns(table[max(first - 1, 0) : first], columns, widen=False)
    rows = [_placed(line, columns, spread=at < first) for at, line in enumerate(table)]
    for at in reversed(range(first if len(columns) > 2 else 0)):
        below = max(rows[at + 1 : first], key=lambda row: sum(map(bool, row[1:])), default=[])
        rows[at] = _over_groups(table[at], rows[at], below, columns)
    return rows


def _columns(rows: list[Line], columns: list[Run], *, widen: bool = True) -> list[Run]:
    """The fullest rows come first, as no cell of theirs spans two columns."""
    for line in sorted(rows, key=len, reverse=True):
        if not widen and len(line) <= len(columns) - 1:
            break
        taken: list[Run] = []
        for run in line:
            under = [c for c in columns if _shared(c, run) > 0 and not any(c is t for t in taken)]
            if len(under) == 1 and widen and len(line) > 1:
                under[0].left, under[0].right = (
                    min(under[0].left, run.left),
                    max(under[0].right, run.right),
                )
            elif (
                not under and (len(line) > 1 or not columns) and (widen or len(columns) < len(line))
            ):
                under = [replace(run)]
                columns = sorted([*columns, *under], key=lambda column: column.left)
            taken += under[:1]
    return columns


def _placed(line: Line, columns: list[Run], *, spread: bool) -> list[str]:
    row = [""] * len(columns)
    start = 0
    for number, run in enumerate(line):
        room = range(
            min(start, len(columns) - 1), max(len(columns) - (len(line) - number - 1), start + 1)
        )
        room = range(room.start, min(room.stop, len(columns)))
        under = [at for at in room if _shared(columns[at], run) > 0.3 * run.size]
        nearest = max(room, key=lambda at: _shared(columns[at], run))
        chosen = (
            under
            if spread and under and under[0]
            else under[:1]
            if len(under) > 1 and not is_figure(run.text)
            else [nearest]
        )
        for at in chosen:
            row[at] = f"{row[at]} {run.text}".strip()
        start = chosen[-1] + 1
    return row[:1] if not any(row[1:]) else row


def _over_groups(line: Line, row: list[str], below: list[str], columns: list[Run]) -> list[str]:
    """A short heading, centred over columns such as 2023 and 2022, is of all of them."""
    spans = [run for run in line if run.left > columns[0].right]
    labels, count = below[1:], len(columns) - 1
    if not spans:
        return row
    width = count // len(spans)
    if spans[1:]:
        spanning = all(labels) and labels[:width] * len(spans) == labels != []
    else:
        (run,) = spans
        centred = _off_centre(run, columns[1:]) < (columns[-1].right - columns[1].left) / 8
        of_all = row.count(run.text) > 1 or bool(re.search(r"^\(|\d{4}", run.text))
        spanning = (centred and of_all) or (bool(labels) and all(map(is_figure, labels)))
    if spanning:
        return [row[0], *(run.text for run in spans for _ in range(width))]
    for run in (run for run in spans if row.count(run.text) == 1 and below):
        at = row.index(run.text)
        for other in (
            n for n in (at - 1, at + 1) if 0 < n < len(below) and below[n] and not row[n]
        ):
            pair = [columns[at], columns[other]]
            if _off_centre(run, pair) < 0.5 * _off_centre(run, pair[:1]) - 1:
                row[other] = run.text
    return row


def _off_centre(run: Run, columns: list[Run]) -> float:
    edges = min(column.left for column in columns) + max(column.right for column in columns)
    return abs(run.left + run.right - edges) / 2
