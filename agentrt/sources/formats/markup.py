"""Parses HTML into a tree that holds only what a browser shows, in words that read the same."""

import re
from collections.abc import Iterable
from typing import Any

from lxml import etree

from agentrt.sources.formats import dating
from agentrt.sources.formats.maths import formula

HEADINGS = {f"h{level}": level for level in range(1, 7)}
BLOCKS = {
    *"p div li ul ol dl dt dd pre blockquote table tr td th section article main header".split(),
    *"footer aside figure figcaption caption details summary address form body hr".split(),
    *HEADINGS,
}
_UNSEEN = (
    "head script style nav noscript template svg select button input iframe del s strike rt rp"
)
_RAISED = re.compile(r"(?i)vertical-align\s*:\s*super|(?<![\w-])top\s*:\s*-")
_LAID_OUT = re.compile(r"(?i)display\s*:\s*(inline-)?(flex|grid)")
_HIDDEN = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden")
_SIZE = re.compile(r"(?i)font-size\s*:\s*([\d.]*)")


def parse(html: str) -> tuple[Any, str, tuple[str, str]]:
    """The tree, the page's title, and its date and publisher."""
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    root = etree.fromstring(html.encode(errors="replace"), parser) if html.strip() else None
    if root is None:
        return etree.Element("html"), "", ("", "")
    title, stated = (root.findtext(".//title") or "").strip(), dating.of_page(root)
    for maths in list(root.iter("math", "mml:math", "m:math")):
        _flatten(maths)
    for element in root.xpath("//body//*[@hidden or @style or @role]"):
        if (
            element.get("hidden") not in (None, "until-found")
            or element.get("role") in ("navigation", "search")
            or _HIDDEN.search(element.get("style", ""))
        ):
            element.tag = "template"
        elif _is_sized(element) is False:
            _hide_unsized(element)
    _mark_raised(root)
    _space_out(root)
    etree.strip_elements(root, *_UNSEEN.split(), with_tail=False)
    for element in root.iter("sup", "sub"):
        # Or 2<sup>31</sup> would read as 231, and 10<sub>2</sub> as 102.
        after_digit = element.xpath("string(preceding-sibling::node()[1])")[-1:].isdigit()
        _set_text(
            element, ("^" if element.tag == "sup" else "_" * after_digit) + (element.text or "")
        )
    return root, title, stated


def _is_sized(element: Any) -> bool | None:
    """Whether its own font size is above nothing, if it sets one."""
    size = _SIZE.search(element.get("style", ""))
    return not re.fullmatch(r"0[0.]*", size[1]) if size else None


def _hide_unsized(element: Any) -> None:
    """Mail sets a size of 0 on its layout to close the gaps, and a size again on its text."""
    pending = [element]
    while pending:
        (one := pending.pop()).text = None
        for child in one:
            child.tail = None
            pending += [child] if _is_sized(child) is None else []


def _mark_raised(root: Any) -> None:
    """Word processors and e-books raise text by its style, and not with <sup>."""
    for span in _styled(root, _RAISED, ("span", "font")):
        if len(span.text or "") < 10:
            span.tag = "sup"


def _space_out(root: Any) -> None:
    """The children of a flex box or a grid stand apart, with no space between them in the text."""
    for box in _styled(root, _LAID_OUT, ("div", "span", "li", "p"), {"flex", "d-flex", "grid"}):
        for child in box:
            child.tail = child.tail or " "


def _styled(
    root: Any, style: re.Pattern[str], tags: tuple[str, ...], known: Iterable[str] = ()
) -> list[Any]:
    """The elements that have a style, themselves or by a class. `known` classes need no rule."""
    rules = re.findall(r"([^{}]*){([^{}]*)}", " ".join(root.xpath("//style/text()")))
    selectors = ",".join(selector for selector, body in rules if style.search(body))
    classes = {*re.findall(r"\.([\w-]+)\s*(?:,|$)", selectors), *known}
    return [
        element
        for element in root.iter(*tags)
        if style.search(element.get("style", "")) or classes & {*element.get("class", "").split()}
    ]


def _set_text(element: Any, text: str) -> None:
    # The parser lets through control characters that may not be assigned.
    element.text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)


def _flatten(maths: Any) -> None:
    """Many sites hide a formula's MathML, and show a picture or a pile of glyphs beside it."""
    text, holder = formula(maths), maths
    parent = maths.getparent()
    if parent is not None and parent.tag != "body" and len(parent) == 1 and not parent.text:
        if parent.tag not in BLOCKS - {"div"} and not maths.tail:
            holder = parent
        for twin in holder.xpath("../*[@aria-hidden = 'true']"):
            twin.tag = "template"
    holder.clear(keep_tail=True)
    holder.tag = "span"
    _set_text(holder, text)


def text_of(element: Any, *, preformatted: bool = False) -> str:
    pieces = []
    for event, inner in etree.iterwalk(element, events=("start", "end")):
        if inner.tag in BLOCKS or (inner.tag == "br" and event == "start"):
            pieces.append("\n")
        pieces.append(
            inner.text if event == "start" else inner.tail if inner is not element else ""
        )
    text = "".join(filter(None, pieces))
    return text.strip("\n") if preformatted else " ".join(text.split())


def tidy(text: str) -> str:
    return "\n".join(" ".join(line.split()) for line in text.split("\n")).strip()


class Article:
    """What trafilatura takes for a page's main content. Its own output loses most headings of a
    manual and the shape of its tables, so it only chooses among our blocks."""

    def __init__(self, html: str) -> None:
        import trafilatura

        text = trafilatura.extract(html, include_comments=False) or ""
        self._lines = {_words(line) for line in re.split(r"\n|\|", text)}
        self._shingles = set(_shingles(_words(text)))

    def has(self, text: str, *, whole: bool = True) -> bool:
        shingles = _shingles(words := _words(text))
        found = sum(shingle in self._shingles for shingle in shingles)
        return words in self._lines or found > (0.6 if whole else 0.3) * len(shingles)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_\u2e80-\uffff]+|[^\W_]", text.replace("\u00ad", "")))


def _shingles(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [words[at : at + 3] for at in range(len(words) - 2)]
