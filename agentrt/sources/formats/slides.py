"""PowerPoint: each slide's text, tables and charts' data, and the speaker's notes."""

import io
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import pptx
from lxml import etree

from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.maths import formula, local_name
from agentrt.sources.formats.number_formats import displayed
from agentrt.sources.formats.tables import Cell, Table, grid
from agentrt.sources.formats.word import refuse_ole

A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_PARSER = etree.XMLParser(resolve_entities=False)


def read_pptx(data: bytes, out: Builder) -> None:
    refuse_ole(data)
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(data)).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            out.unread["hidden slide"] += 1
            continue
        anchor, title = f"slide={number}", slide.shapes.title
        out.heading(1, " ".join(_paragraphs(title.element)) if title else "", anchor)
        _shapes((shape for shape in slide.shapes if shape != title), anchor, out)
        # The library passes over a shape with an equation, which is stored with a picture of it.
        for shape in slide.element.iterfind(".//{*}spTree/{*}AlternateContent/{*}Choice"):
            out.text("\n".join(_paragraphs(shape)), anchor)
        for relation in slide.part.rels.values():
            if relation.reltype.endswith("/diagramData"):
                diagram = etree.fromstring(relation.target_part.blob, _PARSER)
                out.text("\n".join(_paragraphs(diagram)), anchor)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and notes.text.strip():
            out.text(f"Speaker's notes: {notes.text}".replace("\v", "\n"), anchor)
    out.title = out.first_heading()


def _shapes(shapes: Iterable[Any], anchor: str, out: Builder) -> None:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if shape.element.xpath("*[1]/p:cNvPr[@hidden = '1'] | .//p:ph[@type = 'sldNum']"):
            continue
        if hasattr(shape, "shapes"):
            _shapes(shape.shapes, anchor, out)
        elif getattr(shape, "has_table", False):
            rows = grid(
                [_cell(c) for c in row.cells if not c.is_spanned] for row in shape.table.rows
            )
            out.table(Table.of((anchor, row) for row in rows))
        elif getattr(shape, "has_chart", False):
            out.table(_chart(shape.chart.element, anchor))
        elif shape.element.xpath(".//p:oleObj") or local_name(shape.element) == "pic":
            out.unread["picture"] += 1
        else:
            for paragraph in _paragraphs(shape.element):
                out.text(paragraph, anchor)


def _cell(cell: Any) -> Cell:
    return Cell(" ".join(_paragraphs(cell._tc)), cell.span_width, cell.span_height)


def _paragraphs(element: Any) -> list[str]:
    return [text for p in element.iter(f"{A}p") if (text := "".join(map(_run, p)).strip())]


def _run(run: Any) -> str:
    if (maths := run.find(".//{*}oMath")) is not None:
        return formula(maths)
    text = "\n" if local_name(run) == "br" else run.findtext(f"{A}t") or ""
    style = dict(next((properties.attrib for properties in run.iterfind(f"{A}rPr")), {}))
    if style.get("strike", "noStrike") != "noStrike":
        return ""
    return f"^{text}" if float(style.get("baseline", "0").rstrip("%")) > 0 else text


def _chart(chart: Any, anchor: str) -> Table:
    """Its data, with a row for each category and a column for each series."""
    series = list(chart.iter("{*}ser"))
    columns = [_points(one, "val", "yVal") for one in series]
    labels = _points(series[0], "cat", "xVal") if series else []
    names = ["".join(_points(one, "tx")) or one.findtext("{*}tx/{*}v") or "" for one in series]
    rows = [(anchor, list(row)) for row in zip_longest(labels, *columns, fillvalue="")]
    return Table([["", *names]], rows, " ".join(["Chart:", *_paragraphs(chart)]))


def _points(series: Any, *names: str) -> list[str]:
    points: dict[int, str] = {}
    for data in (child for child in series if local_name(child) in names):
        code = data.findtext(".//{*}formatCode")  # only numbers have one
        for point in data.iter("{*}pt"):
            text, at = point.findtext("{*}v") or "", int(point.get("idx"))
            points[at] = f"{_point(text, code)} {points.get(at, '')}".strip()
    return [points.get(at, "") for at in range(max(points, default=-1) + 1)]


def _point(text: str, code: str | None) -> str:
    from openpyxl.styles.numbers import is_date_format
    from openpyxl.utils.datetime import from_excel

    try:
        number = float(text)
    except ValueError:
        return text
    return displayed(from_excel(number) if is_date_format(code) else number, code) if code else text
