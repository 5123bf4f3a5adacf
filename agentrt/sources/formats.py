"""Turns the bytes of a file or a download into a `Document`."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import chardet

from agentrt.core.errors import ToolError
from agentrt.sources.html import read_html
from agentrt.sources.limits import MOST_PAGES
from agentrt.sources.passages import Block, Document, cut
from agentrt.sources.tables import Table


def encoding_of(data: bytes) -> str:
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise ToolError("it is not text")
    return encoding


def decode(data: bytes, charset: str = "") -> str:
    text = data.decode(charset or encoding_of(data), "replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
    anchor = ""
    columns: list[str] = []
    row: list[str] = []
    front_matter = re.match(r"---\n(\w+:.*?)\n---\n", text[:5000], re.DOTALL)
    if front_matter:  # it would be taken for an underlined heading
        yield Block((), front_matter[1])
    tokens = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse(text[front_matter.end() :] if front_matter else text)
    )
    for before, token in pairwise([None, *tokens]):
        assert token
        words = _inline_text(token) if token.type == "inline" else token.content
        if before and before.type == "heading_open":
            headings = _under(headings, int(before.tag[1]), words)
            anchor = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
        elif before and before.type in ("th_open", "td_open"):
            (columns if before.type == "th_open" else row).append(words)
        elif token.type == "tr_close":
            yield Block(tuple(headings.values()), _named(columns, row), anchor)
            row = []
        elif token.type == "table_close":
            columns = []
        elif words:
            yield Block(tuple(headings.values()), words, anchor)


def _inline_text(token: Any) -> str:
    special = {"softbreak": " ", "hardbreak": "\n", "em_open": "\0", "em_close": "\0"}
    text = "".join(special.get(child.type, child.content) for child in token.children)
    return re.sub(r"(?<=\d)\0(?=\d)", "*", text).replace("\0", "")  # 2*3*4 is not 234


def _named(columns: list[str], row: list[str]) -> str:
    """A row as "column: value" pairs, so that a passage makes sense without the header."""
    pairs = zip(columns + [""] * len(row), row, strict=False)
    return "; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)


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
                r"((export|pub|public|async|static) )*(def|class|fn|func|function|"
                r"struct|impl|interface) ",
                line,
            ):
                heading = (line.rstrip("{: "),)
            if not prose or number == numbers[0]:
                yield Block(heading, "\n".join(lines) if prose else line, f"L{number}")


def _table(text: str) -> Iterator[Block]:
    table = Table(text)
    yield Block((), table.title, "row=1")
    yield from (
        Block((), _named(table.columns, row), f"row={number}") for number, row in table.rows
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
    """What a reader sees. The library's own `.text` omits tracked insertions, keeps hidden and
    struck-out runs, and would turn ten to the sixth into 106."""
    gone = (
        "w:rPr/*[self::w:vanish or self::w:strike or "
        "self::w:dstrike][not(@w:val='0' or @w:val='false')]"
    )
    raised = set(element.xpath(".//w:r[w:rPr/w:vertAlign/@w:val='superscript']"))
    nodes = element.xpath(f".//w:r[not({gone})] | .//w:p")
    return "".join(
        "^" * (node in raised) + node.text if node.tag.endswith("}r") else " " for node in nodes
    ).strip()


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
