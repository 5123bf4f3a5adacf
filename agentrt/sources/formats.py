"""Turns the bytes of a file or a download into a `Document`."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import chardet

from agentrt.core.errors import ToolError
from agentrt.sources.html import read_html
from agentrt.sources.limits import MOST_PAGES
from agentrt.sources.passages import Block, Document, cut
from agentrt.sources.tables import Table


def decode(data: bytes, charset: str = "") -> str:
    encoding = (
        charset or chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    )
    if encoding is None:
        raise ToolError("it is not text")
    return (
        data.decode(encoding, "replace").lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    )


def read(source: str, name: str, kind: str, data: bytes, charset: str = "") -> Document:
    if kind == "pdf":
        return _pdf(source, name, data)
    if kind == "docx":
        return _titled(source, name, list(_docx(data)))
    text = decode(data, charset) if data else ""
    if kind in ("html", "page"):
        return read_html(source, text, name, main_content=kind == "page")
    if kind == "markdown":
        return _titled(source, name, list(_markdown(text)))
    return cut(source, name, _table(text) if kind == "csv" else _lines(text, prose=kind == "text"))


def _titled(source: str, name: str, blocks: list[Block]) -> Document:
    return cut(
        source, next((block.headings[0] for block in blocks if block.headings), name), blocks
    )


def _under(headings: dict[int, str], level: int, text: str) -> dict[int, str]:
    return {above: heading for above, heading in headings.items() if above < level} | {level: text}


def _markdown(text: str) -> Iterator[Block]:
    from markdown_it import MarkdownIt

    headings: dict[int, str] = {}
    anchor = columns = ""
    row: list[str] = []
    parser = MarkdownIt("commonmark").enable("table")
    front_matter = re.match(r"---\n(\w+:.*?)\n---\n", text[:5000], re.DOTALL)
    if front_matter:  # it would be taken for an underlined heading
        yield Block((), front_matter[1])
    tokens = parser.parse(text[front_matter.end() :] if front_matter else text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        words = token.content
        if token.type == "inline":
            breaks = {"softbreak": " ", "hardbreak": "\n"}
            words = "".join(breaks.get(child.type, child.content) for child in token.children or ())
        if before and before.type == "heading_open":
            headings = _under(headings, int(before.tag[1]), words)
            anchor = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
        elif before and before.type in ("th_open", "td_open"):
            row.append(words)
        elif token.type == "tr_close":
            line, row = " | ".join(row), []
            columns = columns or line
            if line is not columns:  # the column names head each passage of a long table
                yield Block((*headings.values(), columns), line, anchor)
        elif token.type == "table_close":
            columns = ""
        elif words:
            yield Block(tuple(headings.values()), words, anchor)


def _lines(text: str, *, prose: bool) -> Iterator[Block]:
    """Paragraphs of plain text, or runs of source code under the definition they belong to."""
    heading: tuple[str, ...] = ()
    for filled, group in groupby(
        enumerate(text.split("\n"), 1), lambda line: bool(line[1].strip())
    ):
        numbers, lines = zip(*group, strict=True)
        if not filled:
            continue
        if prose and 2 <= len(lines) <= 3 and re.fullmatch(r"([=~*#^-])\1{2,}", lines[-1].strip()):
            heading = (lines[-2].strip(),)
            continue
        for number, line in zip(numbers, lines, strict=True):
            if not prose and re.match(
                r"((export|pub|public|async|static) )*(def|class|fn|func|function|struct|impl|interface) ",
                line,
            ):
                heading = (line.rstrip("{: "),)
            if not prose or number == numbers[0]:
                yield Block(heading, "\n".join(lines) if prose else line, f"L{number}")


def _table(text: str) -> Iterator[Block]:
    """Each row as "column: value" pairs, so that a passage makes sense without the header."""
    table = Table(text)
    yield Block((), table.title, "row=1")
    for number, row in table.rows:
        named = zip(table.columns + [""] * len(row), row, strict=False)
        yield Block(
            (),
            "; ".join(f"{name}: {cell}" if name else cell for name, cell in named if cell),
            f"row={number}",
        )


def _docx(data: bytes) -> Iterator[Block]:
    import docx
    import docx.table

    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ToolError("it is encrypted, or in the old .doc format")
    document = docx.Document(io.BytesIO(data))
    styles = {style.style_id: style.name or "" for style in document.styles}
    headings: dict[int, str] = {}
    for item in document.iter_inner_content():
        if isinstance(item, docx.table.Table):
            for row in item.rows:
                yield Block(
                    tuple(headings.values()), " | ".join(_docx_text(cell._tc) for cell in row.cells)
                )
        elif level := re.fullmatch(r"Title|Heading (\d)", styles.get(item._p.style or "", "")):
            headings = _under(headings, int(level[1] or 0), _docx_text(item._p))
        else:
            yield Block(tuple(headings.values()), _docx_text(item._p))


def _docx_text(element: Any) -> str:
    # The library's own `.text` leaves out tracked insertions and content controls.
    nodes = element.xpath(".//w:t | .//w:r/w:tab | .//w:br | .//w:p")
    return "".join(node.text or "" if node.tag.endswith("}t") else " " for node in nodes).strip()


def _pdf(source: str, name: str, data: bytes) -> Document:
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        raise ToolError(
            "it is encrypted" if "password" in str(error).lower() else "it is not a valid PDF"
        ) from None
    if len(pdf) > MOST_PAGES:
        raise ToolError(f"it has {len(pdf):,} pages; the limit is {MOST_PAGES:,}")
    outline: dict[int | None, list[tuple[int, str]]] = {}
    for mark in pdf.get_toc():
        destination = mark.get_dest()
        outline.setdefault(destination and destination.get_index(), []).append(
            (mark.level, mark.get_title())
        )
    blocks, scanned = [], []
    headings: dict[int, str] = {}
    for index in range(len(pdf)):
        page = pdf[index]
        # pdfium marks a hyphen that only splits a word across lines.
        text = re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_range())
        if not text.strip() and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])):
            scanned.append(str(index + 1))
        page.close()
        start = 0
        for level, title in outline.get(index, []):
            found = re.compile(rf"(?m)^[\w. ]{{0,12}}?{re.escape(title)}(?!\w)").search(text, start)
            end = found.start() if found else start
            blocks.append(
                Block(
                    tuple(headings.values()), " ".join(text[start:end].split()), f"page={index + 1}"
                )
            )
            headings, start = _under(headings, level, title), end
        blocks.append(
            Block(tuple(headings.values()), " ".join(text[start:].split()), f"page={index + 1}")
        )
    document = cut(source, pdf.get_metadata_value("Title").strip() or name, blocks)
    if not document.passages:
        raise ToolError("it has no text, so it is probably a scan; run OCR on it first")
    listed = ", ".join(scanned[:10]) + (", …" if scanned[10:] else "")
    return replace(
        document,
        warning=f"pages that hold only an image were not read: {listed}" if scanned else "",
    )
