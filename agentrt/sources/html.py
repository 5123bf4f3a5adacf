"""Reads HTML into blocks that keep their headings and anchors."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urldefrag, urljoin

import lxml.html
from lxml import etree

from agentrt.core.text import one_line
from agentrt.sources.passages import Block, Document, Link, cut

_SKIPPED = {
    *"head script style nav noscript template svg select button input iframe del s strike".split()
}
_BLOCKS = {
    *(
        "p div li ul ol dl dd pre blockquote table tr section article main header footer aside"
    ).split(),
    *"figure figcaption caption details summary address form body hr".split(),
}
_LEVELS = {"h1": 1, "h2": 2, "h3": 3, "h4": 4, "h5": 5, "h6": 6, "dt": 7}
_HIDDEN = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden|font-size\s*:\s*0(?![.\d])")
MOSTLY_LINKS = 0.8  # of a block's text; such a block is a menu or a table of contents


class _Reader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.links: list[tuple[str, str]] = []
        self._headings: list[tuple[int, str]] = []
        self._text: list[str] = []
        self._linked = 0
        self._anchor = ""
        self._inside: list[str] = []  # the open elements that change how text is read

    def read(self, root: Any) -> None:
        walk = etree.iterwalk(root, events=("start", "end"))
        skipped = None
        for event, element in walk:
            if event == "start" and _invisible(element):
                walk.skip_subtree()
                skipped = element
            elif event == "start":
                self._open(element)
                self._add(element.text)
            else:
                if element is not skipped:
                    self._close(element)
                self._add(element.tail)
        self._flush()

    @property
    def _has_text(self) -> bool:
        return any(not piece.isspace() for piece in self._text)

    def _open(self, element: Any) -> None:
        tag = element.tag
        if tag in _BLOCKS or tag in _LEVELS:
            self._break()
        elif tag in ("td", "th") and self._has_text:
            self._text.append(" | ")
        elif tag in ("br", "sup"):
            self._text.append("\n" if tag == "br" else "^")  # or 2<sup>31</sup> would read as 231
        if (
            _is_bold_line(element)
            and not self._inside
            and all(level < 7 for level, _ in self._headings)
        ):
            above = [heading for heading in self._headings if heading[0] < 6]
            self._headings = [*above, (6, " ".join(element.text_content().split()))]
        name = element.get("id") or (tag == "a" and element.get("name"))
        if name and (tag in _LEVELS or not (self._inside or self._has_text)):
            self._anchor = name
        if (
            tag in _LEVELS
            or tag == "pre"
            or (tag == "a" and element.get("href"))
            or _is_data_row(element)
        ):
            self._inside.append(tag)
        if tag == "dl":
            self._headings.append((7, ""))

    def _close(self, element: Any) -> None:
        tag = element.tag
        if self._inside and self._inside[-1] == tag:
            if tag == "pre":
                self._flush()
            self._inside.pop()
            if tag == "a":
                self.links.append((element.get("href", ""), element.text_content()))
        if tag in _LEVELS and not self._inside:
            self._heading(_LEVELS[tag])
        elif tag in _BLOCKS:
            self._break()
        if tag == "dl" and self._headings and self._headings[-1][0] == 7:
            self._headings.pop()

    def _heading(self, level: int) -> None:
        text = " ".join("".join(self._text).split()).rstrip("¶#§ ")
        linked, self._text, self._linked = self._linked, [], 0
        if level == 7:
            # A defined term heads its definition, and is often the fact itself: a signature.
            if linked < MOSTLY_LINKS * len(text):
                self._headings[-1:] = [*(h for h in self._headings[-1:] if h[0] < 7), (7, text)]
                self._text = [text]
                self._flush()
        elif text:
            self._headings = [*(h for h in self._headings if h[0] < level), (level, text)]

    def _add(self, text: str | None) -> None:
        if text:
            self._text.append(text if "pre" in self._inside else re.sub(r"\s+", " ", text))
            self._linked += len(text.strip()) if "a" in self._inside else 0

    def _break(self) -> None:
        if any(tag in _LEVELS or tag == "tr" for tag in self._inside):
            self._text.append(" ")
        else:
            self._flush()

    def _flush(self) -> None:
        text = "".join(self._text)
        if "pre" not in self._inside:
            text = re.sub(r" *\n *", "\n", re.sub(" +", " ", text)).strip()
        if text.strip() and self._linked < MOSTLY_LINKS * len(text):
            self.blocks.append(Block(tuple(h for _, h in self._headings if h), text, self._anchor))
        self._text, self._linked = [], 0


def _invisible(element: Any) -> bool:
    get = element.get
    return bool(
        element.tag in _SKIPPED
        or get("hidden") not in (None, "until-found")
        or get("role") in ("navigation", "search")
        or _HIDDEN.search(get("style", ""))
    )


def _is_bold_line(element: Any) -> bool:
    """A short paragraph all in bold is how many pages write a heading."""
    if element.tag != "p" or len(element) != 1 or element[0].tag not in ("b", "strong"):
        return False
    words = element.text_content().split()
    return (
        0 < len(words) <= 12
        and words == element[0].text_content().split()
        and not words[-1].endswith((".", ":"))
    )


def _is_data_row(element: Any) -> bool:
    """A row is read as one line, unless the table only lays out the page."""
    return element.tag == "tr" and next(element.iter("h1", "h2", "h3", "table"), None) is None


def read_html(source: str, html: str, name: str, *, main_content: bool = False) -> Document:
    """`main_content` has trafilatura decide what is article and what is clutter. Its own output
    loses most headings of a manual, so it only chooses among our blocks."""
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    root = etree.fromstring(html.encode(errors="replace"), parser) if html.strip() else None
    if root is None:
        return Document(source, name, ())
    reader = _Reader()
    reader.read(root)
    blocks = _main_content(html, reader.blocks) if main_content else reader.blocks
    headings = (block.headings[0] for block in blocks if block.headings)
    title = (root.findtext(".//title") or "").strip() or next(headings, name)
    links = {
        url: Link(url, one_line(label, 80))
        for href, label in reader.links
        if (url := _absolute(source, href))
    }
    return replace(cut(source, title, blocks), links=tuple(links.values()))


def _main_content(html: str, blocks: list[Block]) -> list[Block]:
    import trafilatura

    kept = set(
        _shingles(trafilatura.extract(html, favor_recall=True, include_comments=False) or "")
    )
    main = [len(own := _shingles(block.text)) < 2 * sum(s in kept for s in own) for block in blocks]
    # A section stays or goes whole, or its short rows and lines of code would fall out.
    sections = {
        block.headings
        for block, is_main in zip(blocks, main, strict=True)
        if is_main and block.headings
    }
    return [
        b for b, is_main in zip(blocks, main, strict=True) if is_main or b.headings in sections
    ] or blocks


def _shingles(text: str) -> list[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", text)
    return [tuple(words[at : at + 3]) for at in range(len(words) - 2)]


def _absolute(source: str, href: str) -> str:
    try:
        url = urldefrag(urljoin(source, href.strip())).url
    except ValueError:
        return ""
    return (
        url if url.startswith(("http://", "https://")) and url != source and len(url) < 2000 else ""
    )
