"""PDF: prose, tables and filled forms, by page and under their headings."""

import ctypes
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from agentrt.core.errors import ToolError
from agentrt.sources.formats import pdf_layout as layout
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.pdf_layout import Line
from agentrt.sources.formats.pdf_sections import NOTE, Sections
from agentrt.sources.formats.pdf_text import HYPHEN, PageText, Run
from agentrt.sources.limits import MOST_PAGES

STAMP = 300  # characters. A page that is a picture, with no more text than this, is a scan
_GARBLED = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")


def read_pdf(data: bytes, out: Builder) -> None:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        raise ToolError(
            "it is encrypted" if "password" in str(error).lower() else "it is not a valid PDF"
        ) from None
    if len(pdf) > MOST_PAGES:
        raise ToolError(f"it has {len(pdf):,} pages; the limit is {MOST_PAGES:,}")
    pdf.init_forms()
    pages, unread = [], []
    for number, page in enumerate(pdf, 1):
        text = PageText(page)
        garbled = len(_GARBLED.findall(text.text)) > 0.3 * len(text.text)
        if garbled or _is_scan(page, text.text):
            unread.append(str(number))
        pages.append([] if garbled else layout.lines(_with_entries(text.runs(), pdf, page, text)))
        page.close()
    if not any(pages):
        raise ToolError("it has no text, so it is probably a scan; run OCR on it first")
    if unread:
        listed = ", ".join(unread[:10]) + (f" and {len(unread) - 10} more" if unread[10:] else "")
        out.warnings.append(f"pages that are scans or images, which need OCR: {listed}")
    out.unread["attached file"] += pdf.count_attachments()
    out.title = re.sub(r"(?i)^\(?(anonymous|untitled)\)?$", "", pdf.get_metadata_value("Title"))
    out.is_our_report = pdf.get_metadata_value("Creator") == "agentrt"
    outline: dict[int | None, list[tuple[int, str]]] = {}
    for mark in pdf.get_toc():
        destination = mark.get_dest()
        entry = mark.level, mark.get_title()
        outline.setdefault(destination and destination.get_index(), []).append(entry)
    _mend_hyphens([run for page in pages for line in page for run in line])
    sections = Sections(out, pages)
    for index, lines in enumerate(_without_running_lines(pages)):
        sections.page(f"page={index + 1}", lines, outline.get(index, []))


def _is_scan(page: Any, text: str) -> bool:
    if len(text.strip()) > STAMP:
        return False
    boxes = [image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE])]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > (0.3 * page.get_width() * page.get_height() if text.strip() else 0))


def _with_entries(runs: list[Run], pdf: Any, page: Any, text: PageText) -> list[Run]:
    """What was typed into a form or onto the page is not in its text. It goes where it shows."""
    rect = pdfium.FS_RECTF()
    for index in range(pdfium.FPDFPage_GetAnnotCount(page.raw)):
        annotation = pdfium.FPDFPage_GetAnnot(page.raw, index)
        entry = _entry(pdf.formenv, annotation)
        if entry and pdfium.FPDFAnnot_GetRect(annotation, rect):
            box = rect.left, rect.right, -rect.top, -rect.bottom
            left, right, top, bottom = text.upright(box)
            near = min(runs, default=None, key=lambda r: 9 * abs(r.top - top) + abs(r.right - left))
            run = Run(entry, left, left + 1, top, bottom, near.size if near else bottom - top)
            runs.insert(runs.index(near) + (near.left < right) if near else 0, run)
        pdfium.FPDFPage_CloseAnnot(annotation)
    return runs


def _entry(form: Any, annotation: Any) -> str:
    kind = pdfium.FPDFAnnot_GetSubtype(annotation)
    if (
        kind == pdfium.FPDF_ANNOT_LINK
        or pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN
    ):
        return ""
    if kind in (pdfium.FPDF_ANNOT_FREETEXT, pdfium.FPDF_ANNOT_TEXT, pdfium.FPDF_ANNOT_HIGHLIGHT):
        text = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
        return text if kind == pdfium.FPDF_ANNOT_FREETEXT else text and f"[comment: {text}]"
    if kind != pdfium.FPDF_ANNOT_WIDGET or not form:
        return ""
    field = pdfium.FPDFAnnot_GetFormFieldType(form, annotation)
    if field in (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON):
        return "☒" if pdfium.FPDFAnnot_IsChecked(form, annotation) else "☐"
    if pdfium.FPDFAnnot_GetFormFieldFlags(form, annotation) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    return _string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)


def _string(function: Callable[..., int], *arguments: Any) -> str:
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    function(*arguments, buffer, size)
    return " ".join(bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").split())


def _mend_hyphens(runs: list[Run]) -> None:
    """At a line's end "long-term" keeps its hyphen and "inter-national" loses it. The document's
    own words say which is which, and whether it splits words at all."""
    text = layout.joined([run.text for run in runs]).lower()
    words = set(text.split())
    splits = re.findall(rf"\b(\w+){HYPHEN}(\w+)", " ".join(w for w in words if HYPHEN in w))
    if not splits:
        return
    known = {word.strip(".,;:()") for word in words}
    whole = sum(a + b in known for a, b in splits)
    splits_words = whole > sum(f"{a}-{b}" in known for a, b in splits)

    def mended(following: str, found: re.Match[str]) -> str:
        rest = found.string[found.end() :]
        a, b = found[1].lower(), re.split(r"\W", rest or following)[0].lower()
        may_be_compound = not splits_words or (a in known and b in known)
        kept = f"{a}-{b}" in known or (may_be_compound and a + b not in known) or not b.isalpha()
        return found[1] + ("-" if kept else "") + ("" if rest else HYPHEN)

    for run, after in zip(runs, [*(run.text for run in runs[1:]), ""], strict=True):
        if HYPHEN in run.text:
            run.text = re.sub(rf"\b(\w+){HYPHEN}", partial(mended, after), run.text)


def _without_running_lines(pages: list[list[Line]]) -> Iterator[list[Line]]:
    """A header or footer is read on its first page only, and a bare page number never."""
    margins = [_margins(page, index) for index, page in enumerate(pages)]
    counts = Counter(key for page in margins for _, keys in page for key in keys)
    seen: set[object] = set()
    for page, candidates in zip(pages, margins, strict=True):
        dropped = []
        for line, keys in candidates:
            running = {key for key in keys if counts[key] >= min(3, max(len(pages), 2))}
            if running & seen or (running and len(line) == 1 and line[0].text.isdigit()):
                dropped.append(line)
            seen |= running
        yield [line for line in page if not any(line is other for other in dropped)]


def _margins(page: list[Line], index: int) -> list[tuple[Line, set[object]]]:
    """The outermost lines, if they stand apart, each with what it would share with its repeats."""
    ordered = sorted(page, key=lambda line: line[0].top)
    found: list[Line] = []
    for edge in (ordered[:3], ordered[:-4:-1]):
        for count in range(1, len(edge)):
            inner, outer = edge[count][0], edge[count - 1][0]
            if abs(inner.middle - outer.middle) > 1.7 * outer.size:
                found += [line for line in edge[:count] if not any(line is one for one in found)]
                break
    keyed = []
    for line in found:
        text, height = " ".join(run.text for run in line), round(line[0].top / 8)
        numbers = re.finditer(r"(?<![\d,.])\d{1,5}(?![\d,.])", text)
        keys: set[object] = {
            (text[: n.start()], int(n[0]) - index, text[n.end() :]) for n in numbers
        }
        keyed.append((line, keys | {(text, height)} if not NOTE.fullmatch(text) else set()))
    return keyed
