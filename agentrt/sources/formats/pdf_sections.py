"""Puts a PDF's lines under their headings, as paragraphs and tables with the scale of each."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

from agentrt.sources.formats import pdf_layout, pdf_tables
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.pdf_layout import Line
from agentrt.sources.formats.pdf_text import HYPHEN
from agentrt.sources.formats.tables import CURRENCIES, Table, has_amounts, is_figure
from agentrt.sources.passages import UNSURE

# The levels of headings that are not in the outline: known by their type, or by standing alone.
BY_TYPE, BY_PLACE = 100, 101
NOTE = re.compile(r"[(\[](?!\d+[)\]])[^()]{4,150}[)\]]")
_OF_SCALE = re.compile(r"(?i)mill|billion|thousand|000")
_BARE_NOTE = re.compile(r"(?i)[^\d.]{0,20}\bin (mill|billion|thousand)[^\d.]{0,70}")
_INTRODUCTION = re.compile(r"(?i)\((?:[^()\d]{0,40}in )(?:mill|billion|thousand)[^()]{0,100}\)")
_AMOUNT = re.compile(rf"[{CURRENCIES}] ?\d[\d.,]* ?([a-z]{{6,}})?")


class Sections:
    def __init__(self, out: Builder, pages: list[list[Line]]) -> None:
        self._out = out
        sizes: Counter[int] = Counter()
        for run in (line[0] for page in pages for line in page):
            sizes[round(run.size)] += len(run.text)
        self._body = max(sizes, key=lambda size: sizes[size])
        self._anchor = ""
        self._note = ""  # of the scale, on this page
        self._lasting_note = ""  # one that stood above prose, as in the notes to accounts
        self._introduction = ""  # a scale in the last paragraph, for the tables that it announces
        self._has_table = False  # since that note
        self._header: list[list[str]] = []  # of the first table since that note
        self._note_is_remote = False  # a table, and then a heading, have followed it
        self._open_table: Table | None = None  # one that nothing has followed yet

    def page(self, anchor: str, lines: list[Line], outline: list[tuple[int, str]]) -> None:
        self._anchor, self._note, self._has_table = anchor, "", False
        start = 0
        for level, title in outline:
            at = next((n for n in range(start, len(lines)) if _is_line_of(title, lines[n])), None)
            if at is not None:
                self._section(lines[start:at])
                title, start = _text(lines[at]), at + 1
            self._out.heading(level, title, anchor)
            self._note_is_remote = self._has_table
            self._open_table = None
        self._section(lines[start:])

    def _section(self, lines: list[Line]) -> None:
        for is_table, part in pdf_tables.parts(lines):
            if is_table:
                self._table(part)
                continue
            for is_heading, group in groupby(_paragraphs(part, self._is_heading), lambda p: p[0]):
                texts = [text for _, text in group]
                self._open_table = None
                if is_heading and len(" ".join(texts)) <= 160:
                    self._out.heading(BY_TYPE, " ".join(texts), self._anchor)
                    self._note_is_remote = self._has_table
                    self._introduction = "" if self._has_table else self._introduction
                    continue
                for text, following in zip(texts, [*texts[1:], ""], strict=True):
                    if _is_title(text, following):
                        self._out.heading(BY_PLACE, text, self._anchor)
                    else:
                        self._out.text(text, self._anchor, note=self._scale_of(text))

    def _scale_of(self, text: str) -> str:
        """Accounts say "in millions" once, and then write $1,257 for fifty pages."""
        if NOTE.fullmatch(text) and _OF_SCALE.search(text):
            self._note, self._has_table, self._note_is_remote = text, False, False
            return ""
        if scales := _INTRODUCTION.findall(text):
            self._introduction = scales[-1]
        elif _BARE_NOTE.fullmatch(text):
            self._introduction = text
        elif len(text) > 100:
            self._introduction = ""
        if self._note and not self._has_table and len(text) > 200:
            self._lasting_note = self._note
        amounts = _AMOUNT.findall(text)
        if any(word in self._lasting_note.lower() for word in amounts if _OF_SCALE.match(word)):
            self._lasting_note = ""  # they are written out again
        return self._lasting_note if amounts else ""

    def _is_heading(self, line: Line) -> bool:
        run = line[-1]
        return (
            (len(line) == 1 or (len(line) == 2 and len(line[0].text) < 12 and line[0].bold))
            and (run.bold or run.size > 1.2 * self._body)
            and len(run.text) < 100
            and not (
                run.text.endswith((".", ",", ":")) or run.text[0] == "(" or is_figure(run.text)
            )
        )

    def _note_for(self, table: Table) -> str:
        """A statement's parts have headings too, but share its header."""
        if self._note and self._note != self._lasting_note:
            is_another = self._note_is_remote and table.header not in ([], self._header)
            return UNSURE + self._note if is_another else self._note
        return self._lasting_note

    def _table(self, lines: list[Line]) -> None:
        rows = ([cell.replace(HYPHEN, "") for cell in row] for row in pdf_tables.cells(lines))
        table, before = Table.of((self._anchor, row) for row in rows), self._open_table
        widths = [max(len(row) for _, row in one.rows) for one in (table, before or table)]
        if before and before.rows[-1][0] != self._anchor and widths[0] == widths[1]:
            # It goes on from the page before, with or without its header.
            table.caption = before.caption
            has_years = any(is_figure(cell) for row in table.header for cell in row)
            if before.header and table.header != before.header and not has_years:
                table.rows[:0] = [(self._anchor, row) for row in table.header]
                table.header = before.header
        else:
            table.caption = self._out.caption(self._anchor)
        needs_note = any(has_amounts(row) for _, row in table.rows)
        if not needs_note or _OF_SCALE.search(f"{table.caption} {table.header}"):
            self._out.table(table)
        else:
            self._out.table(table, self._introduction or self._note_for(table))
        self._header = self._header if self._has_table else table.header
        self._open_table, self._has_table = table, True


def _text(line: Line) -> str:
    if len(line) == 1:
        return line[0].text
    return " | ".join(run.text for run in line) if len(line) > 2 else " ".join(r.text for r in line)


def _is_line_of(title: str, line: Line) -> bool:
    """The page may give a heading a number, which the outline leaves out."""
    before, found, after = _text(line).partition(title.strip() or "\0")
    return bool(found) and len(before) <= 12 and not any(map(str.isalnum, after))


def _paragraphs(
    lines: list[Line], is_heading: Callable[[Line], bool]
) -> Iterator[tuple[bool, str]]:
    """Each with whether it is a heading."""
    texts: list[str] = []
    widest = max((line[-1].right - line[0].left for line in lines), default=0)
    headings = list(map(is_heading, lines))
    for at, (line, after) in enumerate(zip(lines, [*lines[1:], None], strict=False)):
        texts.append(_text(line))
        run = line[-1]
        if (
            after is None
            or headings[at] != headings[at + 1]
            or after[0].top - run.bottom > 0.5 * run.size
            or len(line) + len(after) > 2
            or (run.right - run.left < 0.6 * widest and not run.text.endswith(HYPHEN))
            or NOTE.fullmatch(after[0].text)
            or NOTE.fullmatch(run.text)
        ):
            yield headings[at], pdf_layout.joined(texts).replace(HYPHEN, "")
            texts = []


def _is_title(text: str, following: str) -> bool:
    """A few words that are no sentence, and come before one."""
    return (
        bool(re.fullmatch(r"[^\W\d_][^\d:|.]{2,60}[^\W\d]", text))
        and text[0].isupper()
        and len(text.split()) <= 7
        and len(following.split()) > 8
    )
