"""Passages: the unit of evidence. A model cites their ids, and code looks up the words."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from agentrt.core.messages import Excerpt
from agentrt.core.text import one_line, valid
from agentrt.sources.words import excerpt, stems

PASSAGE = 800  # characters, or about 130 words: one point, and quick to check by eye
LONGEST_ROW = 3 * PASSAGE  # a table's row is cut only beyond this
PART = 12  # passages that a model reads at a time
UNSURE = "Earlier on the page: "  # before a heading that may not be meant for the passage
_BREAKS = (r"\n", r"(?<=[.!?])\s|(?<=[。！？])", r"\s")
_PLACES = {
    "page=": "page",
    "row=": "row",
    "slide=": "slide",
    "cell=": "cell",
    "L": "line",
    "t=": "at",
}
_UNSEEN = re.compile("[\u00ad\u200b\u2060\ufeff]")  # soft hyphens and breaks of no width
_GLYPHS = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]+")  # ligatures and Arabic letter shapes


@dataclass(frozen=True)
class Passage:
    id: str
    source: str  # a URL or a path
    title: str
    heading: str
    text: str
    anchor: str = ""  # a fragment that leads to it: an element's id, page=4, L10 or row=2
    anchors: tuple[tuple[int, str], ...] = ()  # those of later lines, by their offset in `text`
    rows_from: int = 0  # in a table, the offset after its caption and header
    code: tuple[tuple[int, int], ...] = ()  # the spans of `text` that are code
    date: str = ""  # as its document states it: 2024-03-05, 2024-03 or 2024
    publisher: str = ""
    newer: str = ""  # the name and date of a later version of its document, if one was seen

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Passage":
        stored |= {name: tuple(map(tuple, stored.get(name, ()))) for name in ("anchors", "code")}
        return cls(**stored)

    @property
    def origin(self) -> str:
        """The name of its site, or of its file."""
        if "://" in self.source:
            return urlsplit(self.source).hostname or ""
        return PurePosixPath(self.source).name

    @property
    def trail(self) -> list[str]:
        """Its document's title, and its headings."""
        return list(dict.fromkeys(filter(None, [self.title, *self.heading.split(" › ")])))

    @property
    def position(self) -> tuple[str, str]:
        """Such as ("page", "4"), or nothing twice."""
        numbered = re.fullmatch(rf"({'|'.join(_PLACES)})(\d[\d:]*)", self.anchor)
        return (_PLACES[numbered[1]], numbered[2]) if numbered else ("", "")

    @property
    def place(self) -> str:
        """Where it is, in words."""
        return " › ".join(filter(None, [*self.trail, " ".join(self.position).strip()]))

    @property
    def context(self) -> str:
        """Everything that a claim may rest on. A page's number is not something it says."""
        return f"{self.title}\n{self.heading}\n{self.text}"

    def quote(self, about: str, limit: int) -> str:
        """About `limit` words on a subject. Rows are quoted whole, and under their header."""
        if not self.rows_from:
            return excerpt(self.text, about, limit)
        header, rows = self.text[: self.rows_from], []
        for _, row in self._best_lines(about):
            rows.append(row)
            if len(" ".join([header, *rows]).replace("|", "").split()) >= limit:
                break
        return header + "\n".join(rows)

    def at(self, about: str) -> "Passage":
        """With the anchor of the row or line that has most of `about`."""
        offset = self._best_lines(about)[0][0] if self.anchors else 0
        earlier = [anchor for start, anchor in self.anchors if start <= offset]
        return replace(self, anchor=earlier[-1]) if earlier else self

    def _best_lines(self, about: str) -> list[tuple[int, str]]:
        wanted = stems(about).keys()
        lines = list(re.compile(".+").finditer(self.text, self.rows_from))
        hits = [len(wanted & stems(line[0]).keys()) for line in lines]
        most = max(hits)
        return [(line.start(), line[0]) for line, n in zip(lines, hits, strict=True) if n == most]

    def link(self, words: str = "") -> str:
        """An address that opens the source at this place, with `words` highlighted in a browser."""
        web = self.source.startswith(("http://", "https://"))
        address = quote(self.source, safe="%/:?&=+,;@~") if web else "file://" + quote(self.source)
        fragment = quote(self.anchor, safe="=")
        is_page = web or PurePosixPath(self.source).suffix.lower() in (".html", ".htm", ".xhtml")
        words = (words or self.text).removeprefix(self.text[: self.rows_from])
        first = words.strip("…| ").split("\n")[0].split(" | ")[0].split()[:8]
        if is_page and first and not self.anchor.startswith("page="):
            fragment += ":~:text=" + quote(" ".join(first)[:120], safe="").replace("-", "%2D")
        return f"{address}#{fragment}" if fragment else address


class Block(NamedTuple):
    """A paragraph, row or run of lines, with the headings above it."""

    headings: tuple[str, ...]
    text: str
    anchor: str = ""
    header: str = ""  # of a row: its table's caption and header, which every passage repeats
    code: bool = False


@dataclass(frozen=True)
class Link:
    url: str
    label: str = ""
    snippet: str = ""


@dataclass(frozen=True)
class Document:
    source: str
    title: str
    passages: tuple[Passage, ...]
    links: tuple[Link, ...] = ()
    warning: str = ""  # about a part that could not be read
    is_our_report: bool = False  # one that agentrt wrote

    def text(self) -> str:
        """The whole, with each heading and each table's header once."""
        lines = [f"(Not read: {self.warning}.)"] if self.warning else []
        for heading, section in groupby(self.passages, lambda passage: passage.heading):
            lines += [f"# {heading}"] if heading else []
            for header, same in groupby(section, lambda p: p.text[: p.rows_from]):
                lines.append(header + "\n".join(p.text[p.rows_from :] for p in same))
        return "\n".join(lines)


@dataclass(frozen=True)
class Reading(Excerpt):
    """What a search or a page gave. Its passages may be cited, and its links opened."""

    note: str = ""
    passages: tuple[Passage, ...] = ()
    links: tuple[Link, ...] = ()
    absent: tuple[str, ...] = ()  # words of the search that are nowhere in what was searched

    @property
    def addresses(self) -> list[str]:
        return [link.url for link in self.links] + [passage.source for passage in self.passages]

    def __str__(self) -> str:
        absent = self.absent and f"These words are not there at all: {', '.join(self.absent)}."
        parts = [self.note, absent or "", show(self.passages)]
        parts += [
            "\n".join(f"- {link.label} <{link.url}> {link.snippet}".strip() for link in self.links)
        ]
        return "\n\n".join(filter(None, parts))


def show(passages: Iterable[Passage]) -> str:
    """Passages as a model sees them. No text can close its own tag and pose as another."""
    return "\n".join(
        f'<passage id="{p.id}" source="{_inert(p.source)}">\n{_inert(p.place + _about(p))}\n'
        f"{_inert(p.text)}\n</passage>"
        for p in passages
    )


def _about(passage: Passage) -> str:
    facts = {"by": passage.publisher, "dated": passage.date, "a newer version is": passage.newer}
    stated = "; ".join(f"{label} {value}" for label, value in facts.items() if value)
    return stated and f" ({stated})"


def _inert(text: str) -> str:
    return re.sub(r"(?i)<(?=/?passage)", "&lt;", text)


def cut(
    source: str, title: str, blocks: Iterable[Block], date: str = "", publisher: str = ""
) -> Document:
    """Join short blocks and split long ones. No passage crosses a heading, a page or a table."""
    source, title = valid(source), one_line(_as_seen(title), 200)
    publisher = one_line(_as_seen(publisher), 80)
    passages: dict[str, Passage] = {}
    for (headings, header, _), section in groupby(
        blocks,
        lambda b: (b.headings, b.header, b.anchor.startswith(("page=", "slide=")) and b.anchor),
    ):
        heading = " › ".join(one_line(_as_seen(text), 160) for text in headings[-3:])
        header = header and _as_seen(header) + "\n"
        for text, ((_, anchor), *later), code in _joined(section, header):
            name = "p" + sha256(f"{source}\n{heading}\n{text}".encode()).hexdigest()[:8]
            layout = anchor, tuple(later), len(header), tuple(code)
            passages.setdefault(
                name, Passage(name, source, title, heading, text, *layout, date, publisher)
            )
    return Document(source, title, tuple(passages.values()))


def _as_seen(text: str) -> str:
    if not text.isascii():
        text = _GLYPHS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), _UNSEEN.sub("", text))
    return valid(text)


def _joined(
    blocks: Iterable[Block], header: str
) -> Iterator[tuple[str, list[tuple[int, str]], list[tuple[int, int]]]]:
    """Each passage's text, its anchors by offset, and its spans of code."""
    room = max(PASSAGE, len(header) + PASSAGE * 2 // 3)
    text = ""
    anchors: list[tuple[int, str]] = []
    code: list[tuple[int, int]] = []
    for block in blocks:
        whole = _as_seen(block.text).strip("\n").rstrip()
        for piece in _pieces(whole, LONGEST_ROW if header or " | " in whole else PASSAGE):
            if text and len(text) + len(piece) >= room:
                yield text, anchors, code
                text, anchors, code = "", [], []
            text = f"{text}\n" if text else header
            if not anchors or anchors[-1][1] != block.anchor:
                anchors.append((len(text), valid(block.anchor)))
            if block.code:
                follows_code = code and code[-1][1] == len(text) - 1
                code.append((code.pop()[0] if follows_code else len(text), len(text) + len(piece)))
            text += piece
    if text:
        yield text, anchors, code


def _pieces(text: str, whole_up_to: int) -> Iterator[str]:
    start = 0
    while len(text) > whole_up_to and len(text) - start > PASSAGE:
        window = text[start : start + PASSAGE]
        ends = (
            found.end()
            for pattern in _BREAKS
            for found in reversed(list(re.finditer(pattern, window)))
        )
        end = next((end for end in ends if end > PASSAGE // 3), PASSAGE)
        if window[:end].strip():
            yield window[:end].rstrip()
        start += end
    if text[start:].strip():
        yield text[start:]


def parts(passages: int) -> int:
    return max(1, -(-passages // PART))
