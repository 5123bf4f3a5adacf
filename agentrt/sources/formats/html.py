"""HTML, with the headings above each block and the anchor that leads to it."""

from typing import Any

from lxml import etree

from agentrt.sources.formats import markup
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.markup import BLOCKS, HEADINGS, text_of
from agentrt.sources.formats.tables import Cell, Table, grid

MOSTLY_LINKS = 0.8  # of a block's text; such a block is a menu or a table of contents
BOLD_LINE, TERM = 7, 8  # as levels of headings


def read_html(text: str, out: Builder, article: markup.Article | None = None) -> None:
    root, title, (out.date, out.publisher) = markup.parse(text)
    _Reader(out, article).read(root)
    out.title = title or out.first_heading()
    for link in root.iterfind(".//a[@href]"):
        out.link(link.get("href"), "".join(link.itertext()))


def read_page(text: str, out: Builder) -> None:
    """A page of the web, of which only the main content is kept, if it has any."""
    read_html(text, out, markup.Article(text))
    if not out.blocks:
        read_html(text, out)


def read_fragment(text: str, out: Builder, anchor: str) -> None:
    _Reader(out, None, anchor).read(markup.parse(text)[0])


class _Anchors:
    """An id leads to what its element holds. A heading's, or a bare marker's, leads to what follows
    until the next. None leads further, or a menu's id would become every passage's."""

    def __init__(self) -> None:
        self._scopes: list[tuple[Any, str]] = []
        self._section = ""
        self._fresh = ""  # one that no text has followed yet
        self._is_marker = False

    def open(self, element: Any) -> None:
        if name := element.get("id") or (element.tag == "a" and element.get("name")):
            self._fresh, self._is_marker = name, not (element.text or len(element))
        if name or element.tag == "dl":  # the anchors of a list's terms end with it
            self._scopes.append((element, self._section if element.tag == "dl" else name))

    def close(self, element: Any) -> None:
        if self._scopes and self._scopes[-1][0] is element:
            name = self._scopes.pop()[1]
            self._fresh = self._fresh if self._is_marker else ""
            self._section = name if element.tag == "dl" else self._section

    def begin_section(self, heading: Any) -> None:
        own = heading.xpath("(.//@id | .//a/@name)[1]")
        # Two terms in a row share one definition.
        shared = (
            self._section if heading.xpath("self::dt and preceding-sibling::*[1]/self::dt") else ""
        )
        self._section = str(own[0]) if own else self._fresh or shared
        self._scopes = [(holder, name) for holder, name in self._scopes if holder.tag == "dl"]
        self._fresh = ""

    def current(self) -> str:
        holder, name = self._scopes[-1] if self._scopes else (None, "")
        return self._fresh or (name if holder is not None and holder.tag != "dl" else self._section)

    def follow(self, *, kept: bool) -> None:
        """Text has come, which may have been a menu."""
        if kept and self._fresh and self._is_marker:
            self._section = self._fresh
        self._fresh = ""


class _Reader:
    def __init__(self, out: Builder, article: markup.Article | None, anchor: str = "") -> None:
        self._out, self._article, self._fixed_anchor = out, article, anchor
        self._text: list[str] = []
        self._linked = self._links = self._lists = 0
        self._anchors = _Anchors()

    def read(self, root: Any) -> None:
        walk = etree.iterwalk(root, events=("start", "end"))
        for event, element in walk:
            if event == "end":
                self._close(element)
                self._add(element.tail)
            elif self._open(element):
                walk.skip_subtree()
            else:
                self._add(element.text)
        self._flush()

    def _open(self, element: Any) -> bool:
        """Whether that has read the whole element."""
        tag = element.tag
        if tag in BLOCKS:
            self._flush()
        if not self._text:
            self._anchors.open(element)
        if tag in HEADINGS or tag == "dt":
            self._heading(element, HEADINGS.get(tag, TERM + self._lists))
            return True
        self._links += tag == "a" and "href" in element.attrib
        self._lists += tag == "dl"
        if tag == "br":
            self._text += ["\n"] if self._text else []
        elif tag == "hr":
            self._out.heading(BOLD_LINE, "")
        elif tag == "pre":
            self._block(text_of(element, preformatted=True), code=True)
            return True
        elif tag == "table" and _holds_data(element):
            self._table(element)
            return True
        elif not self._lists and _is_bold_line(element):
            self._heading(element, BOLD_LINE)
            self._block(text_of(element))  # it may as well be a fact that the page stresses
            return True
        return False

    def _close(self, element: Any) -> None:
        tag = element.tag
        if tag in BLOCKS:
            self._flush()
        self._links -= tag == "a" and "href" in element.attrib
        if tag == "dl":
            self._out.heading(TERM + self._lists, "")
            self._lists -= 1
        self._anchors.close(element)

    def _anchor(self) -> str:
        return self._fixed_anchor or self._anchors.current()

    def _heading(self, element: Any, level: int) -> None:
        text = text_of(element).rstrip("¶#§ ")
        if not text:
            return
        self._anchors.begin_section(element)
        if level < TERM:
            self._out.heading(level, text, self._anchor(), keep=not self._article)
        elif not _is_menu(element):
            # A defined term heads its definition, and is often the fact itself: a signature.
            self._out.heading(level, text, keep=False)
            self._block(text)

    def _table(self, element: Any) -> None:
        rows = [row for row in element.iter("tr") if not _is_row_of_links(row)]
        cells = grid(map(_cells, rows))
        marked = 0
        while marked < len(rows) and rows[marked].xpath(
            "parent::thead or not(td[normalize-space()])"
        ):
            marked += 1
        anchors = [self._fixed_anchor or row.get("id") or self._anchor() for row in rows]
        caption = " ".join(map(text_of, element.iterfind("caption")))
        if not self._article or self._article.has(" ".join(map(" ".join, cells)), whole=False):
            marked = sum(map(any, cells[:marked]))
            self._out.table(Table.of(zip(anchors, cells, strict=True), marked, caption))
        self._anchors.follow(kept=bool(rows))

    def _add(self, text: str | None) -> None:
        if text and (self._text or not text.isspace()):
            self._text.append(text.replace("\n", " "))
            self._linked += len(text.strip()) if self._links else 0

    def _flush(self) -> None:
        if self._text:
            text = markup.tidy("".join(self._text))
            self._block(text if self._linked < MOSTLY_LINKS * len(text) else "")
            self._text, self._linked = [], 0

    def _block(self, text: str, *, code: bool = False) -> None:
        if text and (not self._article or self._article.has(text)):
            self._out.text(text, self._anchor(), code=code)
        self._anchors.follow(kept=bool(text))


def _cells(row: Any) -> list[Cell]:
    def span(cell: Any, name: str) -> int:
        given = cell.get(name, "").strip()[:6]
        return int(given) if given.isdecimal() else 1

    # A rowspan of 0 reaches the end of the table.
    return [
        Cell(text_of(cell), span(cell, "colspan"), span(cell, "rowspan") or 10**6)
        for cell in row.iter("td", "th")
    ]


def _is_menu(element: Any) -> bool:
    linked = element.xpath(".//a[@href]//text()")
    if not linked:
        return False
    other = "".join("".join(element.xpath(".//text()[not(ancestor::a[@href])]")).split())
    length = len("".join("".join(linked).split()))
    return length >= MOSTLY_LINKS * (length + len(other)) and not any(map(str.isdigit, other))


def _is_row_of_links(row: Any) -> bool:
    """A name that is a link does not make one, if another cell says something of it."""
    return _is_menu(row) and row.xpath("td and not(td[normalize-space()][not(.//a[@href])])")


def _is_bold_line(element: Any) -> bool:
    """A short paragraph all in bold is how many pages write a heading."""
    if element.tag != "p" or len(element) != 1 or element[0].tag not in ("b", "strong"):
        return False
    words = text_of(element).split()
    return (
        0 < len(words) <= 12
        and words == text_of(element[0]).split()
        and not words[-1].endswith((".", ":", ")"))
    )


def _holds_data(table: Any) -> bool:
    """As opposed to laying out the page."""
    return (
        table.xpath(
            "not(.//h1 | .//h2 | .//h3 | .//table | .//td[count(p | pre) > 3])"
            " and .//tr[count(td | th) > 1]"
        )
        is True
    )
