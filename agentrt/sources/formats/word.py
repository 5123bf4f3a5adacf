"""Word documents as they look with every change accepted."""

import io
import re
from collections.abc import Iterator
from typing import Any

import docx
from lxml import etree

from agentrt.core.errors import ToolError
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.maths import formula, local_name
from agentrt.sources.formats.numbering import Numbering, W, value
from agentrt.sources.formats.tables import Cell, Table, grid

# A fallback is a second copy, for older programs, of a text box or a drawing.
_UNSEEN = {"del", "moveFrom", "Fallback", "instrText", "rt", "pPr", "rPr", "sdtPr", "sdtEndPr"}
_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNREAD = {"pic": "picture", "chart": "chart", "relIds": "diagram", "OLEObject": "embedded object"}
_NOTES = ("footnote", "endnote", "comment")
_PARSER = etree.XMLParser(resolve_entities=False)


def refuse_ole(data: bytes) -> None:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ToolError("it is encrypted, or in the format of Office 2003")


def read_docx(data: bytes, out: Builder) -> None:
    refuse_ole(data)
    main = docx.Document(io.BytesIO(data)).part
    out.is_our_report = main.core_properties.identifier == "agentrt"
    parts: dict[str, list[Any]] = {}
    for relation in main.rels.values():
        name = relation.reltype.rpartition("/")[2].removesuffix("s")
        if name in (*_NOTES, "header", "footer", "style", "numbering"):
            parts.setdefault(name, []).append(etree.fromstring(relation.target_part.blob, _PARSER))
    reader = _Reader(parts, out)
    margins = [reader.plain(part) for name in ("header", "footer") for part in parts.get(name, ())]
    out.unread.clear()  # a letterhead's logo says nothing
    reader.read(main.element.body)
    out.title = out.first_heading()
    out.heading(0, "")
    for text in dict.fromkeys(margins):
        out.text(text)


def _children(element: Any, *names: str) -> Iterator[Any]:
    """Those of some kinds, through content controls and whatever else may wrap them."""
    for child in element:
        if (name := local_name(child)) in names:
            yield child
        elif not _is_unseen(child, name):
            yield from _children(child, *names)


def _is_unseen(element: Any, name: str) -> bool:
    if name == "sdt":  # an empty field shows a prompt, such as "Enter the amount"
        return element.find(f"{W}sdtPr/{W}showingPlcHdr") is not None
    return name in _UNSEEN


class _Reader:
    def __init__(self, parts: dict[str, list[Any]], out: Builder) -> None:
        self._out = out
        self._styles = {s.get(f"{W}styleId"): s for part in parts.get("style", ()) for s in part}
        self._numbering = Numbering(parts.get("numbering", []))
        self._notes = {
            (kind, note.get(f"{W}id")): note
            for kind in _NOTES
            for part in parts.get(kind, ())
            for note in part
        }

    def read(self, body: Any) -> None:
        for element in _children(body, "p", "tbl", "altChunk"):
            if local_name(element) == "tbl":
                self._table(element)
            elif local_name(element) == "altChunk":
                self._out.unread["embedded document"] += 1
            elif (level := self._level(element)) is None:
                self._out.text(self._paragraph(element))
            elif (text := self._paragraph(element)).strip():
                self._out.heading(level, text)
                self._out.text(text if len(text) > 150 else "")  # a heading is cut short

    def plain(self, container: Any) -> str:
        return " ".join(filter(None, map(self._paragraph, _children(container, "p"))))

    def _properties(self, element: Any, kind: str) -> Iterator[Any]:
        """Its own, then its style's, then those of the styles that that is based on."""
        yield from element.iterfind(f"{W}{kind}Pr")
        yield from (
            p for style in self._lineage(element, kind) for p in style.iterfind(f"{W}{kind}Pr")
        )

    def _lineage(self, element: Any, kind: str) -> list[Any]:
        styles: list[Any] = []
        name = value(element, f"{kind}Pr/{kind}Style")
        while name and (style := self._styles.get(name)) is not None and style not in styles:
            styles.append(style)
            name = value(style, "basedOn")
        return styles

    def _setting(self, element: Any, kind: str, path: str) -> str | None:
        found = (value(properties, path) for properties in self._properties(element, kind))
        return next((one for one in found if one is not None), None)

    def _level(self, paragraph: Any) -> int | None:
        for style in self._lineage(paragraph, "p"):
            if named := re.fullmatch(r"(?i)title|heading (\d)", value(style, "name") or ""):
                return int(named[1] or 0)
        level = self._setting(paragraph, "p", "outlineLvl")
        return int(level) + 1 if level and level != "9" else None

    def _paragraph(self, element: Any) -> str:
        text = self._text(element).strip()
        number, level = (self._setting(element, "p", f"numPr/{n}") for n in ("numId", "ilvl"))
        if not number or (not text and element.find(f"{W}pPr/{W}rPr/{W}del") is not None):
            return text
        return f"{self._numbering.next(number, int(level or 0))} {text}".strip() if text else ""

    def _text(self, element: Any) -> str:
        name = local_name(element)
        if _is_unseen(element, name):
            return ""
        if name == "t":
            return str(element.text or "")
        if name == "oMath":
            return formula(element)
        if name == "txbxContent":
            return f"\n{self.plain(element)}\n"
        if name in _UNREAD:
            self._out.unread[_UNREAD[name]] += 1
        kind = name.removesuffix("Reference")
        if (
            kind in _NOTES
            and (note := self._notes.pop((kind, element.get(f"{W}id")), None)) is not None
        ):
            return f" [{kind}: {self.plain(note)}]"
        if name == "r" and element.find(f"{W}rPr") is not None:
            return self._styled(element)
        return _CHARACTERS.get(name) or "".join(map(self._text, element))

    def _styled(self, run: Any) -> str:
        switches = (self._setting(run, "r", name) for name in ("vanish", "strike", "dstrike"))
        if any(switch not in (None, "0", "false", "off") for switch in switches):
            return ""
        text = "".join(map(self._text, run))
        lifted = re.match(r"[4-9]|[1-9]\d", self._setting(run, "r", "position") or "")
        raised = lifted or self._setting(run, "r", "vertAlign") == "superscript"
        return f"^{text}" if raised and run.findtext(f"{W}t") else text

    def _table(self, table: Any) -> None:
        rows = [row for row in _children(table, "tr") if row.find(f"{W}trPr/{W}del") is None]
        if not any(len(list(_children(row, "tc"))) > 1 for row in rows) or (
            table.find(f".//{W}tbl") is not None and len(rows) == 1
        ):  # it only lays out the page
            for cell in _children(table, "tc"):
                self.read(cell)
            return
        lines: list[list[Cell]] = []
        above: dict[int, str] = {}
        for row in rows:
            column = int(value(row, "trPr/gridBefore") or 0)
            lines.append([Cell("", column)] if column else [])
            for cell in _children(row, "tc"):
                if value(cell, "tcPr/vMerge") not in ("", "continue"):
                    above[column] = self.plain(cell)
                lines[-1].append(
                    Cell(above.get(column, ""), int(value(cell, "tcPr/gridSpan") or 1))
                )
                column += lines[-1][-1].columns
        marked = sum(value(row, "trPr/tblHeader") in ("", "1", "true", "on") for row in rows)
        numbered = ((f"row={number}", row) for number, row in enumerate(grid(lines), 1))
        self._out.table(Table.of(numbered, marked))
