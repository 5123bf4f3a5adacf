"""Finds the tables among a page's lines, and the column of each cell."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from agentrt.sources.formats.pdf_layout import MOST_LABELS, TALLEST_CELL, Line, shared_width
from agentrt.sources.formats.pdf_text import Run
from agentrt.sources.formats.tables import has_amounts, header_rows, is_figure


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


def _tables(page: list[Line]) -> list[tuple[int, int]]:
    """Where each begins and ends. A table has two lines or more with several cells."""
    groups: list[list[int]] = []
    for at in (at for at, line in enumerate(page) if len(line) > 1):
        if groups and _continues(page[last := groups[-1][-1]], page[last + 1 : at], page[at]):
            groups[-1].append(at)
        else:
            groups.append([at])
    return [(rows[0], rows[-1] + 1) for rows in groups if len(rows) > 1]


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
    columns = _columns(table[first:])
    if first:
        columns = _with_empty_columns(columns, table[first - 1])
    rows = [_placed(line, columns, spread=at < first) for at, line in enumerate(table)]
    for at in reversed(range(first if len(columns) > 2 else 0)):
        below = max(rows[at + 1 : first], key=lambda row: sum(map(bool, row[1:])), default=[])
        rows[at] = _over_groups(table[at], rows[at], below, columns)
    return rows


def _columns(rows: list[Line]) -> list[Run]:
    """The fullest rows come first, as no cell of theirs spans two columns."""
    columns: list[Run] = []
    for line in sorted(rows, key=len, reverse=True):
        if len(line) == 1 and columns:
            break
        taken: list[Run] = []
        for run in line:
            under = _under(run, columns, taken)
            if len(under) == 1:
                under[0].left = min(under[0].left, run.left)
                under[0].right = max(under[0].right, run.right)
            elif not under:
                under = [replace(run)]
                columns = sorted([*columns, *under], key=lambda column: column.left)
            taken.append(under[0])
    return columns


def _with_empty_columns(columns: list[Run], header: Line) -> list[Run]:
    """A header with more cells than any row names columns that have nothing in them."""
    taken: list[Run] = []
    for run in header:
        under = _under(run, columns, taken)
        if not under and len(columns) < len(header):
            under = [replace(run)]
            columns = sorted([*columns, *under], key=lambda column: column.left)
        taken += under[:1]
    return columns


def _under(run: Run, columns: list[Run], taken: list[Run]) -> list[Run]:
    overlapped = (column for column in columns if shared_width(column, run) > 0)
    return [column for column in overlapped if not any(column is other for other in taken)]


def _placed(line: Line, columns: list[Run], *, spread: bool) -> list[str]:
    """With `spread`, as in a header, a cell is repeated in each column that it stands over."""
    row = [""] * len(columns)
    start = 0
    for number, run in enumerate(line):
        # Each of the cells after this one needs a column too.
        end = min(max(len(columns) - (len(line) - number - 1), start + 1), len(columns))
        room = range(min(start, len(columns) - 1), end)
        under = [at for at in room if shared_width(columns[at], run) > 0.3 * run.size]
        if spread and under and under[0]:
            chosen = under
        elif len(under) > 1 and not is_figure(run.text):
            chosen = under[:1]
        else:
            chosen = [max(room, key=lambda at: shared_width(columns[at], run))]
        for at in chosen:
            row[at] = f"{row[at]} {run.text}".strip()
        start = chosen[-1] + 1
    return row if any(row[1:]) else row[:1]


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
        free = [n for n in (at - 1, at + 1) if 0 < n < len(below) and below[n] and not row[n]]
        for other in free:
            pair = [columns[at], columns[other]]
            if _off_centre(run, pair) < 0.5 * _off_centre(run, pair[:1]) - 1:
                row[other] = run.text
    return row


def _off_centre(run: Run, columns: list[Run]) -> float:
    edges = min(column.left for column in columns) + max(column.right for column in columns)
    return abs(run.left + run.right - edges) / 2
