"""What the formats share: the report's tokens, with its citations and each block's direction."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

from markdown_it.token import Token

from agentrt.core.text import printable
from agentrt.history.snapshot import Snapshot
from agentrt.sources import locales
from agentrt.views.markdown import ReportParser

SHORTEST_SENTENCE = 3  # words. Fewer in another script, such as a name, keep the report's direction


@dataclass(frozen=True)
class Document:
    title: str
    language: str
    direction: str  # ltr or rtl
    tokens: list[Token]


def of_run(run: Snapshot, markdown: str = "") -> Document:
    """Of its report, or of another `markdown` for it."""
    markdown = markdown or run.result["output"]
    language = str(run.result.get("language") or locales.language(run.goal))
    tokens = ReportParser().parse(re.sub("[\ufffe\uffff]", "\ufffd", printable(markdown)))
    texts = [_text(token) for token in tokens if token.type == "inline"]
    direction, in_sources = _direction(language), False
    for opening, token in pairwise(tokens):
        in_sources |= token.type == "ordered_list_open"  # the report has no other
        if in_sources and token.type == "list_item_open":
            token.attrSet("id", f"source-{token.info}")
        if token.type == "inline":
            (_unlink_files if in_sources else _link_citations)(token.children or [])
            is_cell = opening.type in ("td_open", "th_open")
            if own := _own_direction(_text(token), direction, 1 if is_cell else SHORTEST_SENTENCE):
                opening.attrSet("dir", own)
                opening.hidden = False
    return Document(texts[0] if texts else "", language, direction, tokens)


def is_right_to_left(letter: str) -> bool:
    return unicodedata.bidirectional(letter) in ("R", "AL")


def _text(inline: Token) -> str:
    return "".join(child.content for child in inline.children or ())


def _direction(language: str) -> str:
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(language).text_direction
    except (UnknownLocaleError, ValueError):
        return "ltr"


def _own_direction(text: str, usual: str, least_words: int) -> str:
    """Of a block that runs the other way, as a quotation may."""
    words = re.findall(r"[^\W\d_]+", text)
    leftward = sum(is_right_to_left(word[0]) for word in words)
    if usual == "rtl":
        return "ltr" if not leftward and len(words) >= least_words else ""
    return "rtl" if leftward > len(words) / 2 else ""


def _link_citations(children: list[Token]) -> None:
    """Each leads to its quotation in the list of sources, and takes its brackets with it."""
    for at, link in enumerate(children):
        if link.type == "link_open" and 0 < at < len(children) - 3:
            before, label, after = children[at - 1], children[at + 1], children[at + 3]
            link.attrs = {"href": f"#source-{label.content}", "class": "cite"}
            before.content = before.content.removesuffix("[").rstrip()
            label.content, after.content = f"[{label.content}]", after.content.removeprefix("]")


def _unlink_files(children: list[Token]) -> None:
    """A path would not open for another reader, and would tell them about this machine."""
    for at, link in enumerate(children):
        if link.type == "link_open" and str(link.attrs["href"]).lower().startswith("file:"):
            closing = next(one for one in children[at:] if one.type == "link_close")
            link.attrs, link.tag, closing.tag = {}, "span", "span"
