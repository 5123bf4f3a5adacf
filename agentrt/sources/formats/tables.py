"""Tables of every format, as lines of text in which a figure cannot change its column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

MOST_HEADER_ROWS = 5
WIDE = 12  # columns. Beyond this a reader miscounts them, so each cell is given its column's name
LONGEST_HEADER = 600  # characters, beyond which the same is done
LARGEST_SPAN = 1000
CURRENCIES = "$€£¥₹"
_FIGURE = re.compile(rf"[{CURRENCIES}(+\-−– ]*(\.?\d[\d.,'’\s]*(?:\^\S+)?|[—–-])[{CURRENCIES}%) ]*")
_YEAR = re.compile(r"(19|20)\d\d(\^\S+)?")


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1


@dataclass
class Table:
    header: list[list[str]]
    rows: list[tuple[str, list[str]]]  # each with its anchor
    caption: str = ""

    @classmethod
    def of(
        cls, rows: Iterable[tuple[str, list[str]]], marked: int = 0, caption: str = ""
    ) -> "Table":
        """`marked` is the number of header rows, if the format says."""
        rows = [(anchor, row) for anchor, row in rows if any(row)]
        cells = [row for _, row in rows]
        count = marked if 0 < marked < len(rows) else header_rows(cells)
        count += is_units(cells[count : count + 3]) if count else 0
        return cls(cells[:count], rows[count:], caption)

    def lines(self) -> tuple[list[str], list[tuple[str, str]]]:
        """The header's lines, and each row with its anchor."""
        width = max(map(len, self.header), default=0)
        titles = [row for row in self.header if len(self.header) > 1 and _is_title(row, width)]
        header = [row for row in self.header if not any(row is title for title in titles)]
        names = [" ".join(dict.fromkeys(filter(None, column))) for column in zip_longest(*header)]
        lines = [" ".join(dict.fromkeys(filter(None, title))) for title in titles]
        if self.rows and (width > WIDE or sum(map(len, names)) > LONGEST_HEADER):
            return lines, [(anchor, _named(names, row)) for anchor, row in self.rows]
        # Rows that each have a label may be data that only looked like a header.
        stacked = [names] if len({row[0] for row in header} - {""}) < 2 else header
        lines += [_piped(row, width) for row in stacked if row]
        return lines, [(anchor, _piped(row, width)) for anchor, row in self.rows]


def _is_title(row: list[str], width: int) -> bool:
    """It says one thing, of the whole table."""
    spans = len(row) == width > 2 and len(set(row[1:])) == 1
    return not any(row[1:]) or (spans and not row[0])


def _piped(row: list[str], width: int) -> str:
    cells = [" ".join(cell.split()).replace(" | ", " ¦ ") for cell in row]
    if not any(cells[1:]) and len(cells) < width:
        return cells[0]
    return " | ".join(cells + [""] * (width - len(cells))).strip()


def _named(names: list[str], row: list[str]) -> str:
    pairs = zip_longest(names, row, fillvalue="")
    return _piped([f"{name}: {cell}" if name else cell for name, cell in pairs if cell], 0)


def is_figure(text: str) -> bool:
    return bool(_FIGURE.fullmatch(text))


def has_amounts(row: Sequence[str]) -> bool:
    """Years name columns, and the first column names rows."""
    return any(is_figure(cell) and not _YEAR.fullmatch(cell) for cell in row[1:])


def header_rows(rows: Sequence[list[str]]) -> int:
    """Those above the first amounts, or else the first, unless this is a list of pairs."""
    first = next((n for n, row in enumerate(rows[:20]) if has_amounts(row)), None)
    while first and not any(rows[first - 1][1:]) and not rows[first - 1][0].startswith("("):
        first -= 1  # a label, such as "Current assets:", belongs to the rows below it
    if first is not None and first <= MOST_HEADER_ROWS:
        return first
    return int(len(rows) > 2 and len(rows[0]) > 2)


def is_units(rows: Sequence[list[str]]) -> bool:
    """Whether the first row has words, and only words, wherever the next rows have amounts."""
    if len(rows) < 2 or any(map(is_figure, rows[0])):
        return False
    columns = zip_longest(*(row[1:] for row in rows), fillvalue="")
    above = [first for first, *below in columns if all(map(is_figure, below))]
    return any(above) and (not rows[0][0] or all(above)) and "n/a" not in map(str.lower, above)


def grid(rows: Iterable[Iterable[Cell]]) -> list[list[str]]:
    """A spanning cell is repeated in each place that it covers."""
    placed: list[dict[int, Cell]] = []
    hanging: dict[int, tuple[int, Cell]] = {}  # by column, with the row in which it ends
    for number, row in enumerate(rows):
        hanging = {column: pair for column, pair in hanging.items() if pair[0] > number}
        line, column = {column: cell for column, (_, cell) in hanging.items()}, 0
        for cell in row:
            while column in line:
                column += 1
            for covered in range(column, column + min(max(cell.columns, 1), LARGEST_SPAN)):
                line[covered] = cell
                if cell.rows > 1:
                    hanging[covered] = number + cell.rows, cell
        placed.append({column: cell for column, cell in line.items() if cell.text})
    return compact(placed)


def compact(rows: list[dict[int, Cell]]) -> list[list[str]]:
    """From the filled cells by column. Typesetters add columns for gaps and for "$" and ")"."""
    columns: dict[int, dict[int, Cell]] = {}
    for number, row in enumerate(rows):
        for column, cell in _glued(row).items():
            columns.setdefault(column, {})[number] = cell
    kept: list[dict[int, Cell]] = []
    for _, cells in sorted(columns.items()):
        shared = [kept[-1][n] is cell for n, cell in cells.items() if kept and n in kept[-1]]
        if shared and all(shared):
            kept[-1] |= cells
        else:
            kept.append(cells)
    found = [[column.get(number) for column in kept] for number in range(len(rows))]
    return [
        [row[0].text]  # a title across the table
        if row and row[0] and all(cell is row[0] for cell in row)
        else [cell.text if cell else "" for cell in row]
        for row in found
    ]


def _glued(row: dict[int, Cell]) -> dict[int, Cell]:
    row = dict(row)
    for column, sign in sorted(row.items()):
        leads = len(sign.text) == 1 and sign.text in CURRENCIES
        if leads or sign.text in (")", "%", ")%", "%)"):
            figure = row.get(column + 1 if leads else column - 1)
            if figure and is_figure(figure.text):
                whole = Cell(sign.text + figure.text if leads else figure.text + sign.text)
                row = {n: whole if c is figure or c is sign else c for n, c in row.items()}
    return row
