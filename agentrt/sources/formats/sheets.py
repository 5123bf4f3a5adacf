"""A sheet of any workbook, which may hold titles, notes and several tables."""

from collections.abc import Sequence

from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.tables import (
    LARGEST_SPAN,
    Cell,
    Table,
    compact,
    has_amounts,
    is_figure,
)


class Sheet:
    def __init__(self, name: str, *, hidden: bool, notes: Sequence[str] = ()) -> None:
        self._name, self._hidden, self._notes = name, hidden, notes
        self._rows: dict[int, dict[int, Cell]] = {}
        self.hidden_rows: set[int] = set()
        self.hidden_columns: set[int] = set()

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self._rows.setdefault(row, {})[column] = Cell(text)

    def merge(self, top: int, bottom: int, left: int, right: int) -> None:
        if cell := self._rows.get(top, {}).get(left):
            for row in range(top, min(bottom, top + LARGEST_SPAN) + 1):
                if row in self._rows:
                    columns = range(left, min(right, left + LARGEST_SPAN) + 1)
                    self._rows[row] |= dict.fromkeys(columns, cell)

    def write(self, out: Builder) -> None:
        if self._hidden:
            out.unread["hidden sheet"] += bool(self._rows)
            return
        out.unread["hidden row"] += len(self.hidden_rows & self._rows.keys())
        out.unread["hidden column"] += len(self.hidden_columns & set().union(*self._rows.values()))
        out.heading(1, self._name, keep=False)
        table: list[tuple[int, dict[int, Cell]]] = []
        singles: list[tuple[int, dict[int, Cell]]] = []  # titles or labels: the next row says which
        last = 0
        gap = False
        for number in sorted(self._rows.keys() - self.hidden_rows):
            row = {
                n: c for n, c in sorted(self._rows[number].items()) if n not in self.hidden_columns
            }
            texts = [cell.text for cell in row.values()]
            gap |= any(n not in self.hidden_rows for n in range(last + 1, number))
            last = number
            if len(set(map(id, row.values()))) < 2 and not (table and any(map(is_figure, texts))):
                singles += [(number, row)] if row else []
                continue
            # An empty row is also used inside a table, so a new one needs a header of its own.
            if not table or (gap and not has_amounts(["", *texts]) and _ends_in_amounts(table)):
                _flush(table, [single for single in singles if min(single[1]) <= min(row)], out)
                table, singles = [], [single for single in singles if min(single[1]) > min(row)]
            table += [*singles, (number, row)]
            singles, gap = [], False
        _flush(table, singles, out)
        for note in self._notes:
            out.text(note)


def _ends_in_amounts(table: list[tuple[int, dict[int, Cell]]]) -> bool:
    return has_amounts(["", *(cell.text for cell in table[-1][1].values())])


def _flush(
    table: list[tuple[int, dict[int, Cell]]], after: list[tuple[int, dict[int, Cell]]], out: Builder
) -> None:
    anchors = [f"row={number}" for number, _ in table]
    out.table(Table.of(zip(anchors, compact([row for _, row in table]), strict=True)))
    for number, row in after:
        out.text(row[min(row)].text, f"row={number}")
