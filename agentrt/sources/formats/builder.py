"""Collects what a reader finds, in reading order, under its headings."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urldefrag, urljoin

from agentrt.core.text import addresses_in, count, one_line
from agentrt.sources.formats import dating
from agentrt.sources.formats.tables import Table
from agentrt.sources.passages import Block, Document, Link, cut

CAPTION = 200  # characters
_SCALE_BELOW = re.compile(
    r"(?i)[^\d(][^\d]{0,50}(\bin\b[^\d]{0,12}(thousand|[mb]illion)s|000)\D{0,50}"
)


class Builder:
    def __init__(self, source: str) -> None:
        self.source, self.title = source, ""
        self.date = self.publisher = ""  # from the format's own fields for them
        self.is_collection = False  # of documents that each have their own date
        self.is_our_report = False
        self._on_web = source.startswith(("http://", "https://"))
        self.blocks: list[Block] = []
        self.links: dict[str, Link] = {}
        self.warnings: list[str] = []
        self.unread: Counter[str] = Counter()  # such as pictures, by their name
        self._levels: dict[int, str] = {}
        self._headings: tuple[str, ...] = ()
        self._bare: tuple[int, Block] | None = None  # a heading with nothing under it yet
        self._prose_from = 0  # the first block after the last table or heading

    def heading(self, level: int, text: str, anchor: str = "", *, keep: bool = True) -> None:
        """An empty one only ends the sections of its level. For `keep`, see `_keep_bare`."""
        self._attach_scale_below()
        if self._bare and self._bare[0] >= level:
            self._keep_bare()
        text = " ".join(text.split())
        self._levels = {above: name for above, name in self._levels.items() if above < level}
        if text:
            self._bare = (
                (level, Block(tuple(self._levels.values()), text, anchor)) if keep else None
            )
            self._levels[level] = text
        self._headings, self._prose_from = tuple(self._levels.values()), len(self.blocks)

    def _keep_bare(self) -> None:
        """Passages are what is searched and quoted, so a heading of no passage becomes text."""
        if self._bare:
            self.blocks.append(self._bare[1])
        self._bare = None

    def text(
        self, text: str, anchor: str = "", header: str = "", note: str = "", *, code: bool = False
    ) -> None:
        """A `note` applies to this text alone, and is shown as a last heading."""
        if text.strip():
            headings = self._headings + (note,) * bool(note)
            self.blocks.append(Block(headings, text, anchor, header, code))
            self._bare = None
        if self._on_web and "://" in text:  # as in JSON and plain text, which have no other links
            for written in re.findall(r"https?://[^\s<>\"`]+", text):
                self.link(url := min(addresses_in(written), key=len, default=""), url)

    def link(self, address: str, label: str) -> None:
        if not (self._on_web or "://" in address):
            return
        with suppress(ValueError):
            url = urldefrag(urljoin(self.source, address.strip())).url
            if url.startswith(("http://", "https://")) and url != self.source and len(url) < 2000:
                self.links[url] = Link(url, one_line(label, 80))

    def table(self, table: Table, note: str = "") -> None:
        header, rows = table.lines()
        if not rows:
            self.text("\n".join(filter(None, [table.caption, *header])))
            return
        lead = "\n".join(filter(None, [self.caption(rows[0][0]), table.caption, *header]))
        for anchor, row in rows:
            self.text(row, anchor, lead, note)
        self._prose_from = len(self.blocks)

    def _attach_scale_below(self) -> None:
        """A section that ends in a table and "All figures in thousands" means that table."""
        blocks, end = self.blocks, self._prose_from
        last = blocks[end - 1] if 0 < end >= len(blocks) - 3 else None
        notes = (n for n in range(end, len(blocks)) if _SCALE_BELOW.fullmatch(blocks[n].text))
        if last and last.header and last.headings == self._headings and (at := next(notes, 0)):
            header = f"{blocks.pop(at).text}\n{last.header}"
            while end and blocks[end - 1].header is last.header:
                end -= 1
                blocks[end] = blocks[end]._replace(header=header)

    def caption(self, anchor: str) -> str:
        """A table's name and scale are usually in the lines just above it. Short ones are moved
        into the table, and of a paragraph the last sentence is copied."""
        lines: list[str] = []
        while len(self.blocks) > self._prose_from and len(lines) < 3:
            above = self.blocks[-1]
            if anchor.startswith(("page=", "slide=")) and above.anchor != anchor:
                break
            if len(above.text) + sum(map(len, lines)) > CAPTION or "\n" in above.text:
                last = re.split(r"(?<=[.!?。])\s+(?![(a-z])|\n", above.text[-3 * CAPTION :])[-1]
                if not lines and last.rstrip(". ").endswith((":", ")", "：", "）")):
                    lines.append(last if len(last) < CAPTION else last[-CAPTION:].partition(" ")[2])
                break
            if lines and above.text.endswith(".") and not lines[0].startswith("("):
                break
            lines.insert(0, self.blocks.pop().text.strip())
            if lines[0].endswith((".", ":")):
                break
        self._prose_from = len(self.blocks)
        return "\n".join(lines)

    def include(self, inner: "Builder", *headings: str) -> None:
        """A document inside this one, such as an attachment."""
        inner._attach_scale_below()
        inner._keep_bare()
        above = (*self._headings, *headings)
        self.blocks += [b._replace(headings=above + b.headings) for b in inner.blocks]
        self.warnings += [": ".join([*headings, warning]) for warning in inner.warnings]
        self.unread += inner.unread
        self._prose_from = len(self.blocks)
        self._bare = None if inner.blocks else self._bare

    def first_heading(self) -> str:
        return next((block.headings[0] for block in self.blocks if block.headings), "")

    def document(self, name: str) -> Document:
        self._attach_scale_below()
        self._keep_bare()
        unread = ", ".join(count(number, kind) for kind, number in self.unread.items() if number)
        date = "" if self.is_collection else self.date or dating.of_text(self.blocks, name)
        return replace(
            cut(self.source, self.title.strip() or name, self.blocks, date, self.publisher),
            links=tuple(self.links.values()),
            is_our_report=self.is_our_report,
            warning="; ".join(filter(None, [*self.warnings, unread and f"{unread} in it"])),
        )
