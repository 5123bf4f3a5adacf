"""Passages: the unit of evidence. A model cites their ids, and code looks up the words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from agentrt.core.text import one_line, valid

PASSAGE = 800  # characters, or about 130 words: one point, and quick to check by eye
PART = 12  # passages that a model reads at a time
_BREAKS = (r"\n", r"(?<=[.!?])\s|(?<=[。！？])", r"\s")


@dataclass(frozen=True)
class Passage:
    id: str
    source: str  # a URL or a path
    title: str
    heading: str
    text: str
    anchor: str = ""  # a fragment that leads to it: an element's id, page=4, L10 or row=2

    @property
    def place(self) -> str:
        """Where it is, in words."""
        numbered = re.fullmatch(r"(page=|row=|L)(\d+)", self.anchor)
        number = f"{numbered[1].rstrip('=').replace('L', 'line')} {numbered[2]}" if numbered else ""
        parts = [self.title, *self.heading.split(" › "), number]
        return " › ".join(dict.fromkeys(filter(None, parts)))

    @property
    def context(self) -> str:
        """Everything that a claim may rest on. A page's number is not something it says."""
        return f"{self.title}\n{self.heading}\n{self.text}"

    def link(self, words: str = "") -> str:
        """An address that opens the source at this place, with `words` highlighted in a browser."""
        web = self.source.startswith(("http://", "https://"))
        address = quote(self.source, safe="%/:?&=+,;@~") if web else "file://" + quote(self.source)
        fragment = quote(self.anchor, safe="=")
        is_page = web or PurePosixPath(self.source).suffix.lower() in (".html", ".htm", ".xhtml")
        first = (words or self.text).strip("… ").split("\n")[0].split(" | ")[0].split()[:8]
        if is_page and first and not self.anchor.startswith("page="):
            fragment += ":~:text=" + quote(" ".join(first)[:120], safe="").replace("-", "%2D")
        return f"{address}#{fragment}" if fragment else address


class Block(NamedTuple):
    """A paragraph, row or run of lines, with the headings above it."""

    headings: tuple[str, ...]
    text: str
    anchor: str = ""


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


@dataclass(frozen=True)
class Reading:
    """A tool result that a loop understands: its passages may be cited, and its links opened."""

    note: str = ""
    passages: tuple[Passage, ...] = ()
    links: tuple[Link, ...] = ()

    def __str__(self) -> str:
        parts = [self.note, show(self.passages)]
        parts += [
            "\n".join(f"- {link.label} <{link.url}> {link.snippet}".strip() for link in self.links)
        ]
        return "\n\n".join(filter(None, parts))


def show(passages: Iterable[Passage]) -> str:
    """Passages as a model sees them. No text can close its own tag and pose as another."""
    return "\n".join(
        f'<passage id="{p.id}" source="{_inert(p.source)}">\n{_inert(p.place)}\n'
        f"{_inert(p.text)}\n</passage>"
        for p in passages
    )


def _inert(text: str) -> str:
    return re.sub(r"(?i)<(?=/?passage)", "&lt;", text)


def cut(source: str, title: str, blocks: Iterable[Block]) -> Document:
    """Join short blocks and split long ones. No passage crosses a heading or a page."""
    source, title = valid(source), one_line(valid(title), 200)
    passages: dict[str, Passage] = {}
    for (headings, _), section in groupby(
        blocks, lambda b: (b.headings, b.anchor.startswith("page=") and b.anchor)
    ):
        heading = " › ".join(one_line(valid(text), 160) for text in headings[-3:])
        for anchor, text in _joined(section):
            name = "p" + sha256(f"{source}\n{heading}\n{text}".encode()).hexdigest()[:8]
            passages.setdefault(name, Passage(name, source, title, heading, text, valid(anchor)))
    return Document(source, title, tuple(passages.values()))


def _joined(blocks: Iterable[Block]) -> Iterator[tuple[str, str]]:
    anchor = text = ""
    for block in blocks:
        for piece in _pieces(valid(block.text).strip("\n").rstrip()):
            if text and len(text) + len(piece) >= PASSAGE:
                yield anchor, text
                text = ""
            anchor, text = (anchor, f"{text}\n{piece}") if text else (block.anchor, piece)
    if text:
        yield anchor, text


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > PASSAGE:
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
