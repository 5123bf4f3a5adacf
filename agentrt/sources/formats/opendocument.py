"""LibreOffice's text documents, spreadsheets and presentations."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from lxml import etree

from agentrt.core.errors import ToolError
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.maths import formula, local_name
from agentrt.sources.formats.sheets import Sheet
from agentrt.sources.formats.tables import Cell, Table, grid

_UNSEEN = {
    "tracked-changes", "note-citation", "ruby-text", "creator", "date", "desc", "title", "forms",
    "hidden-text", "table-of-content", "creator-initials", "page-number",
}  # fmt: skip
_SPACES = {"s": " ", "tab": " ", "line-break": "\n"}
_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)


def read_opendocument(data: bytes, out: Builder) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise ToolError("it is encrypted")
        _Reader(archive, out).read()


def _get(element: Any, name: str, default: str = "") -> str:
    return next((v for key, v in element.items() if key.rpartition("}")[2] == name), default)


def _count(element: Any, name: str) -> int:
    return int(_get(element, f"number-{name}", "1"))


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, out: Builder) -> None:
        self._archive, self._out = archive, out
        self._content, self._layout = self._part("content.xml"), self._part("styles.xml")
        self._styles = {
            _get(style, "name"): {
                k.rpartition("}")[2]: v for part in style for k, v in part.items()
            }
            for root in (self._layout, self._content)
            for style in root.iter("{*}style")
        }
        self._anchor = ""

    def _part(self, name: str) -> Any:
        there = name in self._archive.namelist()
        return etree.fromstring(self._archive.read(name) if there else b"<none/>", _PARSER)

    def _style(self, element: Any) -> dict[str, str]:
        return self._styles.get(_get(element, "style-name"), {})

    def read(self) -> None:
        body = self._content.find("{*}body")[0]
        if local_name(body) == "spreadsheet":
            for table in body.iterfind("{*}table"):
                self._sheet(table)
            return
        if local_name(body) == "text":
            self._blocks(body)
        for number, page in enumerate(body.iterfind("{*}page"), 1):
            self._anchor = f"slide={number}"
            self._out.heading(1, "")
            if self._style(page).get("visibility") == "hidden":
                self._out.unread["hidden slide"] += 1
            else:
                self._blocks(page)
        self._out.title = self._out.first_heading()
        self._out.heading(0, "")
        margins = self._layout.iterfind(".//{*}master-page/*")
        for text in dict.fromkeys(
            self._text(m) for m in margins if local_name(m).startswith(("header", "footer"))
        ):
            self._out.text(text.strip())

    def _blocks(self, parent: Any) -> None:
        for element in parent:
            name = local_name(element)
            if name == "h" or _get(element, "class") == "title":
                level = int(_get(element, "outline-level", "1"))
                self._out.heading(level, self._text(element), self._anchor)
            elif name == "table":
                rows = grid(list(self._cells(row)) for row in self._rows(element))
                anchors = (self._anchor or f"row={n}" for n in range(1, len(rows) + 1))
                marked = len(element.findall("{*}table-header-rows/{*}table-row"))
                self._out.table(Table.of(zip(anchors, rows, strict=True), marked))
            elif name in ("p", "object", "image"):
                self._out.text(self._text(element).strip(), self._anchor)
            elif name not in _UNSEEN and _get(element, "display") != "none":
                self._blocks(element)

    def _text(self, element: Any) -> str:
        name, style = local_name(element), self._style(element)
        struck = style.get("text-line-through-style", "none") != "none"
        if not name or name in _UNSEEN or struck or style.get("display") == "none":
            return ""
        if name in ("object", "image"):
            return self._embedded(element)
        text = (element.text or "") + "".join(self._text(c) + (c.tail or "") for c in element)
        if name in ("note", "annotation"):
            return f" [{_get(element, 'note-class', 'comment')}: {text.strip()}]"
        position = style.get("text-position", "0").split()[0].rstrip("%")
        raised = name == "span" and (
            position == "super" or (position[0].isdigit() and float(position))
        )
        return _SPACES.get(name) or ("^" if raised else "") + text + " " * (name in ("p", "h"))

    def _embedded(self, element: Any) -> str:
        if local_name(element) == "image":  # a second child of a frame is a preview of the first
            self._out.unread["picture"] += element.getprevious() is None
            return ""
        inner = self._part(f"{_get(element, 'href').removeprefix('./')}/content.xml")
        self._out.unread["chart or embedded object"] += local_name(inner) != "math"
        return formula(inner) if local_name(inner) == "math" else ""

    def _rows(self, parent: Any) -> Iterator[Any]:
        for element in parent:
            if local_name(element) == "table-row":
                yield element
            elif "row" in local_name(element):
                yield from self._rows(element)

    def _cells(self, row: Any) -> Iterator[Cell]:
        for cell in row.iterfind("{*}table-cell"):
            spans = _count(cell, "columns-spanned"), _count(cell, "rows-spanned")
            for _ in range(_count(cell, "columns-repeated")):
                yield Cell(self._text(cell).strip(), *spans)

    def _sheet(self, table: Any) -> None:
        sheet = Sheet(_get(table, "name"), hidden=self._style(table).get("display") == "false")
        for number, column in _numbered(table.iter("{*}table-column"), "columns"):
            if _get(column, "visibility", "visible") != "visible":
                sheet.hidden_columns.update(number)
        merges = []
        for rows, row in _numbered(self._rows(table), "rows"):
            for columns, cell in _numbered(iter(row), "columns"):
                if local_name(cell) != "table-cell" or not (text := self._text(cell).strip()):
                    continue
                down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                for top, left in ((top, left) for top in rows for left in columns):
                    sheet.put(top, left, text)
                    merges.append((top, top + down - 1, left, left + across - 1))
            if _get(row, "visibility", "visible") != "visible":
                sheet.hidden_rows.update(rows)
        for merge in merges:
            sheet.merge(*merge)
        sheet.write(self._out)


def _numbered(elements: Iterator[Any], unit: str) -> Iterator[tuple[range, Any]]:
    """One element stands for a run of equal rows or columns, which may be a million long."""
    start = 1
    for element in elements:
        numbers = range(start, start + _count(element, f"{unit}-repeated"))
        yield numbers, element
        start = numbers.stop
