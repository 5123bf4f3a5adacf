"""Replies and reports as HTML inside a page. What they hold stays text."""

from functools import lru_cache
from typing import Any

from markdown_it.token import Token
from markupsafe import Markup

from agentrt.core.text import printable
from agentrt.history.snapshot import Snapshot
from agentrt.views.markdown import ReportParser
from agentrt.views.reports import document

_DIRECTED = (
    "paragraph_open",
    "heading_open",
    "bullet_list_open",
    "ordered_list_open",
    "table_open",
)


@lru_cache(256)
def reply(text: str) -> Markup:
    tokens = ReportParser().parse(printable(text))
    for token in tokens:
        if token.type in _DIRECTED:
            token.attrSet("dir", "auto")
    return _html(tokens)


def report(run: Snapshot, base: str | None) -> tuple[Markup, str]:
    """With its direction. A citation opens its passage, as does a document of the user's."""
    parsed = document.of_run(run)
    uid, number = run.record.uid, ""
    for token in parsed.tokens:
        if "id" in token.attrs:
            number = str(token.attrs.pop("id")).removeprefix("source-")
        for child in token.children or ():
            if child.attrs.get("class") == "cite":
                cited = str(child.attrs["href"]).removeprefix("#source-")
                child.attrs |= {
                    "href": f"#passage-{uid}-{cited}",
                    "aria-label": f"Show passage {cited}",
                }
            elif child.tag == "span" and base is not None:
                child.tag = "a"
                if child.nesting > 0:
                    child.attrSet("href", f"{base}/runs/{run.id}/sources/{number}#cited")
    return _html(parsed.tokens), parsed.direction


def passages(run: Snapshot) -> dict[Any, list[dict[str, Any]]]:
    cited: dict[Any, list[dict[str, Any]]] = {}
    for citation in run.citations:
        cited.setdefault(citation.get("number"), []).append(citation)
    return cited


def _html(tokens: list[Token]) -> Markup:
    for token in tokens:
        if token.type.startswith("heading_"):  # the page has headings of its own
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        elif token.type in ("table_open", "fence", "code_block"):  # they may have to be scrolled
            token.attrSet("tabindex", "0")
        for child in token.children or ():
            if child.tag == "a" and child.nesting > 0:
                child.attrSet("rel", "noreferrer")
    parser = ReportParser()
    return Markup(parser.renderer.render(tokens, parser.options, {}))
