"""Gets a PDF page's text from pdfium, as runs of words with their places."""

import ctypes
import math
import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import pypdfium2.raw as pdfium

from agentrt.sources.formats.tables import CURRENCIES, is_figure

HYPHEN = "\x02"  # one at a line's end, which may or may not belong to the word
# Gaps that end a cell, in heights of a line. Columns of figures may stand close together, though
# not as close as the groups of digits in 12 500.
WIDE, NARROW = 0.65, 0.4
# Asking for every word's place would double the time. So a long line that begins and ends in the
# middle of a sentence, as a table's rows do not, is taken as one piece.
_WORDS = re.compile(
    rf"(?<=[\n{HYPHEN}])[a-z](?=[^\r{HYPHEN}]{{45}})"
    rf"(?:[^\s{HYPHEN}]*+ ){{6,}}+[a-z]+[,.;:)]*(?:{HYPHEN}|(?= ?\r))"
    rf"|[^\s{HYPHEN}]+{HYPHEN}?"
)
_LEADER = re.compile(r"\. ?\.(?: ?\.){2,}|____+")
_MARKER = re.compile(rf"[{CURRENCIES}•·▪◦●■*–\uf000-\uf8ff]|\(?\w{{1,2}}\)|\d{{1,2}}\.")
_RIGHT_TO_LEFT = re.compile("[\u05b0-\u05ea\u0620-\u065f\u066e-\u06d3\ufb1d-\ufefc]+")
_MAY_BE_RAISED = re.compile(r"\d(?:\d|\(\w\))|\d(?<=[a-z−–-]\d)")
_ENDS_IN_DIGIT = re.compile(r"(?<!\S)\S+(?:\d|\(\w\))")
_CHAR_BOX, _NOWHERE = pdfium.FPDFText_GetLooseCharBox, (0.0, 0.0, 0.0, 0.0)
Box = tuple[float, float, float, float]  # left, right, top, bottom; y grows down the page


@dataclass(slots=True)
class Run:
    """Words with no wide gap between them: a line of prose, or a cell of a table."""

    text: str
    left: float
    right: float
    top: float
    bottom: float
    size: float  # the height of one line
    bold: bool = False

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


class PageText:
    def __init__(self, page: Any) -> None:
        self._textpage = page.get_textpage()
        self._handle, self._rect = self._textpage.raw, pdfium.FS_RECTF()
        self._rect_pointer, self._font = ctypes.byref(self._rect), ctypes.create_string_buffer(128)
        self._metrics: dict[float, tuple[float, float]] = {}
        count = self._textpage.count_chars()
        text = self._textpage.get_text_range()
        if len(text) != count:  # positions in the text must be pdfium's own
            codes = (pdfium.FPDFText_GetUnicode(self._handle, at) for at in range(count))
            text = "".join(chr(code) if 0 < code < 0x110000 else " " for code in codes)
        self.text: str = text.replace("\ufffe", HYPHEN)
        samples = (found.start() for found in re.finditer(r"\w", self.text[count // 2 :][:100]))
        angle = pdfium.FPDFText_GetCharAngle(self._handle, count // 2 + next(samples, 0))
        self._turns = round(max(angle, 0) / (math.pi / 2)) % 4  # a wide table is set sideways

    def runs(self) -> list[Run]:
        text = _LEADER.sub(lambda dots: " " * len(dots[0]), self.text)
        spans = [words.span() for words in _WORDS.finditer(text)]
        firsts = self._boxes([start for start, _ in spans])
        lasts = self._boxes([end - 1 for _, end in spans])
        # Most words follow one another on a line. The rest are looked at one by one.
        breaks = [
            at
            for at, (a, b) in enumerate(zip(lasts, firsts[1:], strict=False), 1)
            if not (
                (a[2] == b[2] or -1.5 < b[3] - a[3] < 1.5)
                and -1 < (gap := b[0] - a[1]) < 0.75 * (a[3] - a[2])
            )
            or (gap > NARROW * (a[3] - a[2]) and not text[spans[at][0]].isalpha())
        ]
        runs: list[Run] = []
        for at, end in pairwise([0, *breaks, len(spans)] if spans else []):
            run = self._run(text, spans[at][0], spans[end - 1][1], firsts[at], lasts[end - 1])
            joint = None
            if runs and run.top < runs[-1].middle:
                joint = _joint(runs[-1], run)
                if joint is None and _is_justified(firsts, lasts, at, runs[-1], run):
                    joint = " "
            if joint is None:
                runs.append(run)
            else:
                whole = runs[-1]
                whole.text, whole.bold = whole.text + joint + run.text, whole.bold and run.bold
                whole.left, whole.right = min(whole.left, run.left), max(whole.right, run.right)
        return runs

    def _run(self, text: str, start: int, end: int, first: Box, last: Box) -> Run:
        words, left, right = text[start:end], first[0], last[1]
        if _MAY_BE_RAISED.search(words):
            words = _ENDS_IN_DIGIT.sub(lambda word: self._raised(word, start), words)
        if not words.isascii() and _RIGHT_TO_LEFT.search(words):
            words = _RIGHT_TO_LEFT.sub(lambda word: self._in_reading_order(word, start), words)
            boxes = self._boxes(list(range(start, end)))
            left, right = min(box[0] for box in boxes), max(box[1] for box in boxes)
        baseline, size = self._line_of(start, first)
        may_be_heading = end - start < 100 and words[0].isalnum() and not words[0].islower()
        bold = may_be_heading and self._is_bold(start) and self._is_bold(end - 1)
        top, bottom = baseline - 0.8 * size, baseline + 0.2 * size
        return Run(" ".join(words.split()), left, right, top, bottom, size, bold)

    def _line_of(self, at: int, box: Box) -> tuple[float, float]:
        """A character's baseline, and the height of a line of its type. Its box gives neither, as
        fonts state their extent as they please, but boxes of one height have them in common."""
        height = round(box[3] - box[2], 2)
        if height not in self._metrics:
            x, y, matrix = ctypes.c_double(), ctypes.c_double(), pdfium.FS_MATRIX()
            pdfium.FPDFText_GetCharOrigin(self._handle, at, x, y)
            pdfium.FPDFText_GetMatrix(self._handle, at, matrix)
            em = pdfium.FPDFText_GetFontSize(self._handle, at) * math.hypot(matrix.c, matrix.d)
            baseline = self.upright((x.value, x.value, -y.value, -y.value))[2]
            # Bitmap fonts have a nominal size that says nothing.
            size = 1.1 * em if height / 3 < em < 3 * height else max(height, 1.0)
            self._metrics[height] = box[3] - baseline, size
        descent, size = self._metrics[height]
        return box[3] - descent, size

    def _raised(self, word: re.Match[str], offset: int) -> str:
        """10⁶ is not 106, and a figure's footnote is not its last digit."""
        start, at = offset + word.start(), len(word[0])
        first, last = self._boxes([start, start + at - 1])
        if first[2:] == last[2:]:
            return word[0]
        baseline, size = self._line_of(start, first)
        while at > 1 and self._line_of(start + at - 1, last)[0] < baseline - 0.2 * size:
            at -= 1
            last = self._box(start + at - 1)
        return f"{word[0][:at]}^{word[0][at:]}".removesuffix("^")

    def _in_reading_order(self, word: re.Match[str], offset: int) -> str:
        """pdfium turns most right-to-left words around, and the letters of their ligatures too."""
        boxes = self._boxes([offset + at for at in range(*word.span())])
        pairs = groupby(zip(boxes, word[0], strict=True), lambda pair: pair[0][:2])
        glyphs = ["".join(letter for _, letter in glyph) for _, glyph in pairs]
        if boxes[0][1] < boxes[-1][1] - 1:  # it has left this one as it was drawn
            return "".join(reversed(glyphs))
        return "".join(g if any(map(unicodedata.combining, g)) else g[::-1] for g in glyphs)

    def _is_bold(self, at: int) -> bool:
        pdfium.FPDFText_GetFontInfo(self._handle, at, self._font, len(self._font), None)
        return b"bold" in self._font.value.lower()

    def _box(self, at: int) -> Box:
        return self._boxes([at])[0]

    def _boxes(self, positions: list[int]) -> list[Box]:
        """This loop is most of what reading a PDF costs beyond pdfium's own work."""
        get, handle, pointer, rect = _CHAR_BOX, self._handle, self._rect_pointer, self._rect
        boxes = [
            (rect.left, rect.right, -rect.top, -rect.bottom)
            if get(handle, at, pointer)
            else _NOWHERE
            for at in positions
        ]
        return list(map(self.upright, boxes)) if self._turns else boxes

    def upright(self, box: Box) -> Box:
        for _ in range(self._turns):
            box = box[2], box[3], -box[1], -box[0]
        return box


def _is_justified(firsts: list[Box], lasts: list[Box], at: int, before: Run, run: Run) -> bool:
    """A line that was stretched to the margin has wide gaps too, but equal ones."""
    gap = firsts[at][0] - lasts[at - 1][1]
    if not 0 < gap < 2.5 * run.size or abs(firsts[at][3] - lasts[at - 1][3]) > 4:
        return False
    near = range(max(at - 5, 1), min(at + 6, len(firsts)))
    gaps = [firsts[n][0] - lasts[n - 1][1] for n in near if abs(firsts[n][3] - firsts[at][3]) < 4]
    in_sentence = run.text[0].islower() or before.text.rpartition(" ")[2].islower()
    return (
        in_sentence
        and not is_figure(run.text)
        and sum(0.72 * gap < other < 1.1 * gap for other in gaps) >= 4
    )


def _joint(run: Run, word: Run) -> str | None:
    """What goes between a run and the next, if that continues it."""
    size = max(run.size, word.size)
    gap = max(word.left - run.right, run.left - word.right)
    if (
        word.size < 0.85 * size
        and gap < 0.3 * size
        and run.top < word.bottom < run.bottom - size / 4
    ):
        return "^"
    if abs(word.middle - run.middle) > 0.45 * size or run.text.endswith(HYPHEN):
        return None
    if _MARKER.fullmatch(run.text) and (run.text in CURRENCIES or not is_figure(word.text)):
        return "" if run.text in CURRENCIES else " "
    if gap > size:
        return None
    last_word, first_word = run.text.rpartition(" ")[2], word.text.partition(" ")[0]
    if first_word in (")", "%", ")%", "%)") and is_figure(last_word):
        return ""
    figures = is_figure(last_word) and (is_figure(first_word) or first_word in CURRENCIES)
    return " " if gap < (NARROW if figures or is_figure(word.text) else WIDE) * size else None
