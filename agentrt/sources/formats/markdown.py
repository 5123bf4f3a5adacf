"""Markdown, and Jupyter notebooks, which are written in it."""

import json
import re
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt

from agentrt.sources.formats import dating
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.html import read_fragment
from agentrt.sources.formats.tables import Table
from agentrt.sources.formats.text import uncoloured

# \0 stands for a mark of emphasis, and \1 and \2 go around what is struck out.
_SPECIAL = {
    "softbreak": " ", "hardbreak": "\n", "em_open": "\0", "em_close": "\0",
    "s_open": "\1", "s_close": "\2",
}  # fmt: skip
_TAGS = {
    "br": "\n", "sup": "^", "/sup": "", "del": "\1", "/del": "\2", "s": "\1", "/s": "\2",
}  # fmt: skip
# A report may have been printed and piped to a file, so it is known by how it lists its sources.
_OF_OUR_REPORTS = [
    re.compile(r"(?m)^1\. \[.*\]\[1\] \("),
    re.compile(r"(?m)^\[1\]: (file://|https?://\S*#\S*(:~:text|page)=)"),
]


def read_markdown(text: str, out: Builder) -> None:
    if front_matter := re.match(r"---\n(\w+:.*?)\n---\n", text[:5000], re.DOTALL):
        out.text(front_matter[1])  # it would be taken for an underlined heading
        text = text[front_matter.end() :]
    _read(text, out)
    out.title = out.first_heading()
    out.is_our_report = "[[1]]" in text and all(sign.search(text) for sign in _OF_OUR_REPORTS)
    if front_matter:  # which may be longer than the lines in which a date is looked for
        fields = re.sub("[\"']", "", front_matter[1]).split("\n")
        stated = dating.labelled(fields)
        out.date = stated and max(stated, dating.of_text(out.blocks, ""))


def read_notebook(text: str, out: Builder) -> None:
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        anchor, source = f"cell={number}", "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            _read(source, out, anchor)
        else:
            out.text(source, anchor, code=True)
        for output in cell.get("outputs", ()):
            forms = {kind: "".join(map(str, form)) for kind, form in output.get("data", {}).items()}
            if any(kind.startswith("image/") for kind in forms):
                out.unread["picture"] += 1
            elif "text/html" in forms:
                read_fragment(forms["text/html"], out, anchor)
            elif "text/markdown" in forms:
                _read(forms["text/markdown"], out, anchor)
            elif "ename" in output:
                out.text(f"{output['ename']}: {uncoloured(output['evalue'])}", anchor)
            else:
                out.text(
                    uncoloured("".join(output.get("text", forms.get("text/plain", "")))), anchor
                )
    out.title = out.first_heading()


def _read(text: str, out: Builder, fixed_anchor: str = "") -> None:
    anchor = fixed_anchor
    rows: list[list[str]] = []
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for before, token in pairwise([None, *parser.parse(text)]):
        assert token
        words = _inline_text(token) if token.type == "inline" else token.content
        if before and before.type == "heading_open":
            anchor = fixed_anchor or re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            out.heading(int(before.tag[1]), words, anchor)
        elif token.type == "tr_open":
            rows.append([])
        elif before and before.type in ("th_open", "td_open"):
            rows[-1].append(words)
        elif token.type == "table_close":
            out.table(Table.of(((anchor, row) for row in rows), marked=int(any(rows[0]))))
            rows = []
        elif token.type == "html_block":
            read_fragment(words, out, anchor)
        else:
            out.text(words, anchor, code=token.type in ("fence", "code_block"))
        for at, child in enumerate(token.children or ()):
            if child.type == "link_open" and token.children:
                out.link(str(child.attrs["href"]), token.children[at + 1].content)


def _inline_text(token: Any) -> str:
    text = "".join(_SPECIAL.get(child.type) or _shown(child) for child in token.children)
    text = re.sub("\1[^\1\2]*\2|[\1\2]", "", text)
    return re.sub(r"(?<=\d)\0(?=\d)", "*", text).replace("\0", "")  # 2*3*4 is not 234


def _shown(child: Any) -> str:
    """A tag that is not known stays, since it may be a type's argument, as in List<String>."""
    if child.type != "html_inline":
        return str(child.content)
    tag = re.sub(r"[ /]*>$|^<", "", child.content).lower()
    return "" if tag.startswith("!--") else _TAGS.get(tag, child.content)
