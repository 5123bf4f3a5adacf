"""CSV as people really save it: any usual separator, a title above the header, empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, chain, islice

from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.tables import Table, is_units

SAMPLE = 200  # rows that decide the separator and the header


class Delimited:
    def __init__(self, text: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))
        # A comma loses a tie, since it may be a decimal's.
        separator = max("\t;|,", key=lambda candidate: _regularity(text, candidate))
        rows = _rows(text, separator)
        sample = list(islice(rows, SAMPLE))
        filled = [sum(map(bool, row)) for _, row in sample]
        # The header is the first row that is about as full as the fullest.
        first = next((at for at, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
        self._above = [row for _, row in sample[:first]]
        header = sample[first][1] if len(sample) > first + 1 else []
        # Years may name columns. Decimals are data.
        self.columns = [] if any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in header) else header
        self.rows = chain(sample[first + bool(self.columns) :], rows)

    def above(self) -> tuple[str, list[list[str]]]:
        """The title, and any row of headings that each span several columns, as in 2023,,2022,"""
        *titles, last = self._above or [[]]
        if len(last) != len(self.columns) or not any(last[2:]):
            titles, last = self._above, []
        spread = list(accumulate(last, _or_left))
        return "\n".join(" ".join(filter(None, row)) for row in titles), [spread] if last else []


def read_csv(text: str, out: Builder) -> None:
    file = Delimited(text)
    (title, header), rows = file.above(), list(file.rows)
    header += [file.columns] if file.columns else []
    while header and len(header) < 3 and is_units([row for _, row in rows[:3]]):
        header.append(rows.pop(0)[1])
    rows = [(number, row) for number, row in rows if row != file.columns]
    out.table(Table(header, [(f"row={number}", row) for number, row in rows], title))


def _or_left(left: str, cell: str) -> str:
    return cell or left


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("sep="):
            yield number, cells


def _regularity(text: str, separator: str) -> tuple[bool, int, int]:
    widths = Counter(len(row) for _, row in islice(_rows(text, separator), SAMPLE))
    return max(((width > 1, rows, width) for width, rows in widths.items()), default=(False, 0, 0))
