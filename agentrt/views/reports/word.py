"""A report as a Word document, in Word's own styles so that it can be edited and restyled."""

import io
import re
from datetime import UTC, datetime
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Pt, RGBColor
from markdown_it.tree import SyntaxTreeNode

from agentrt.views.reports.document import Document, is_right_to_left

_STYLES = {"h1": "Title", "h2": "Heading 1", "h3": "Heading 2", "h4": "Heading 3"}
_LINK, _QUIET = RGBColor(0x0B, 0x57, 0xB5), RGBColor(0x57, 0x60, 0x6A)
# Word lays out a run in one direction, so Latin words inside Arabic or Hebrew need their own.
_LATIN = re.compile(r"([A-Za-z](?:[ -'*-Z\\^-~]*[A-Za-z\d])?)")
_AFTER_BIDI = ("w:spacing", "w:ind", "w:jc")  # the format fixes the order of properties


def word(document: Document) -> bytes:
    writer = _Writer(document)
    for node in SyntaxTreeNode(document.tokens).children:
        writer.block(node)
    writer.file.save(data := io.BytesIO())
    return data.getvalue()


def _element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


class _Writer:
    def __init__(self, document: Document) -> None:
        self.file: Any = docx.Document()
        self._direction = document.direction
        properties = self.file.core_properties
        properties.title, properties.language = document.title[:255], document.language
        properties.author = properties.comments = ""
        properties.identifier = "agentrt"  # so that research never cites it
        properties.created = properties.modified = datetime.now(UTC)
        for page in self.file.sections:
            page.page_width, page.page_height = Cm(21), Cm(29.7)
            page.left_margin = page.right_margin = Cm(2.2)
        (default,) = self.file.styles.element.xpath("w:docDefaults//w:lang")
        script = "bidi" if document.direction == "rtl" else "val"
        default.set(
            qn("w:eastAsia" if document.language in ("zh", "ja", "ko") else f"w:{script}"),
            document.language,
        )
        for spacing in self.file.styles["Title"].element.xpath("w:rPr/w:spacing"):
            spacing.getparent().remove(spacing)  # it would pull joined letters apart
        quote = self.file.styles["Quote"]
        quote.font.italic = quote.font.cs_italic = False
        quote.font.color.rgb, quote.paragraph_format.left_indent = _QUIET, Cm(0.8)

    def block(self, node: SyntaxTreeNode, style: str = "Normal") -> None:
        match node.type:
            case "heading" | "paragraph":
                self._fill(self.file.add_paragraph(style=_STYLES.get(node.tag, style)), node)
            case "fence":
                run = self.file.add_paragraph(style=style).add_run(node.content.rstrip("\n"))
                run.font.name, run.font.size = "Consolas", Pt(9)
            case "table":
                self._table(node)
            case "list_item" if "id" in node.attrs:
                self._source(node)
            case _:
                inner = {"blockquote": "Quote", "bullet_list": "List Bullet"}.get(node.type, style)
                for child in node.children:
                    self.block(child, inner)

    def _source(self, item: SyntaxTreeNode) -> None:
        number, (first, *quotation) = item.info, item.children
        paragraph = self.file.add_paragraph()
        paragraph.paragraph_format.space_after = Pt(2)
        paragraph.paragraph_format.keep_with_next = bool(quotation)
        paragraph._p.append(_element("bookmarkStart", id=number, name=f"source_{number}"))
        paragraph._p.append(_element("bookmarkEnd", id=number))
        self._fill(paragraph, first, f"[{number}] ")
        for node in quotation:
            self.block(node)

    def _table(self, node: SyntaxTreeNode) -> None:
        rows = [row.children for group in node.children for row in group.children]
        table = self.file.add_table(len(rows), len(rows[0]), "Table Grid")
        if self._direction == "rtl":
            table._tbl.tblPr.insert(1, _element("bidiVisual"))
        table.rows[0]._tr.get_or_add_trPr().append(_element("tblHeader"))
        for row, cells in zip(table.rows, rows, strict=True):
            for cell, content in zip(row.cells, cells, strict=True):
                self._fill(cell.paragraphs[0], content)
        self.file.add_paragraph().paragraph_format.space_after = Pt(0)  # or two tables would join

    def _fill(self, paragraph: Any, node: SyntaxTreeNode, prefix: str = "") -> None:
        leftward = node.attrs.get("dir", self._direction) == "rtl"
        if leftward:
            paragraph._p.get_or_add_pPr().insert_element_before(_element("bidi"), *_AFTER_BIDI)
        self._runs(paragraph, prefix, leftward)
        for leaf in node.walk():
            if leaf.type in ("hardbreak", "softbreak"):
                paragraph.add_run("\n")
            elif leaf.type in ("text", "code_inline"):
                is_text = leaf.type == "text"
                # These marks keep code in its own order, and what follows it in the paragraph's.
                text = leaf.content if is_text or not leftward else f"\u200e{leaf.content}\u200e"
                runs = self._runs(paragraph, text, leftward and is_text)
                self._runs(paragraph, "\u200f" * (leftward and not is_text), leftward)
                for run in runs:
                    self._format(run, leaf, is_header=node.type == "th")
                if leaf.parent and "href" in leaf.parent.attrs:
                    self._link(paragraph, runs, str(leaf.parent.attrs["href"]))

    def _runs(self, paragraph: Any, text: str, leftward: bool) -> list[Any]:
        mixed = leftward or any(map(is_right_to_left, text))
        runs = []
        for position, piece in enumerate(_LATIN.split(text) if mixed else [text]):
            if piece:
                runs.append(run := paragraph.add_run(piece))
                has_letters = any(map(is_right_to_left, piece))
                run.font.rtl = (position % 2 == 0 and (leftward or has_letters)) or None
        return runs

    def _format(self, run: Any, leaf: SyntaxTreeNode, *, is_header: bool) -> None:
        font, parent = run.font, leaf.parent
        font.bold = font.cs_bold = is_header or None
        if leaf.type == "code_inline":
            font.name, font.size = "Consolas", Pt(9.5)
        if parent and parent.type == "em":
            font.color.rgb = _QUIET
        elif parent and "href" in parent.attrs:
            font.color.rgb, font.superscript = _LINK, parent.attrs.get("class") == "cite" or None

    def _link(self, paragraph: Any, runs: list[Any], address: str) -> None:
        if address.startswith("#"):
            link = _element("hyperlink", anchor=address[1:].replace("-", "_"))
        else:
            relation = paragraph.part.relate_to(address, RELATIONSHIP_TYPE.HYPERLINK, True)
            link = OxmlElement("w:hyperlink", {qn("r:id"): relation})
        link.extend(run._r for run in runs)
        paragraph._p.append(link)
