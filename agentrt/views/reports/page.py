"""A report as one HTML page with no script, and as a PDF of that page."""

import logging
import re
import threading
from html import escape
from importlib.resources import files

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from agentrt.core.errors import AgentrtError, needs_extra
from agentrt.sources.locales import UNSPACED
from agentrt.views.markdown import ReportParser
from agentrt.views.reports.document import Document

PAPER_WIDTH = 48  # in ems of a table's font, inside a quotation on A4
SMALLEST_SCALE = 0.6
# The generator's name comes early, where the index looks for it, so that research never cites this.
_PAGE = """\
<!doctype html>
<html lang="{language}" dir="{direction}">
<head>
<meta charset="utf-8">
<meta name="generator" content="agentrt">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{css}</style>
</head>
<body>
<main>
{body}</main>
</body>
</html>
"""


def html(document: Document) -> bytes:
    parser = ReportParser()
    _fit_tables(document.tokens)
    body = parser.renderer.render(document.tokens, parser.options, {})
    # In a box of its own, a wide table scrolls without moving the page.
    body = body.replace("<table", '<div class="wide" tabindex="0"><table')
    return _PAGE.format(
        language=escape(document.language),
        direction=document.direction,
        title=escape(document.title),
        css=files("agentrt.views").joinpath("templates", "report.css").read_text("utf-8"),
        body=body.replace("</table>", "</table></div>"),
    ).encode()


def _fit_tables(tokens: list[Token]) -> None:
    """Paper cannot scroll, so a table that is too wide for it is printed smaller. Past the smallest
    size that can be read, its words are broken."""
    for table in SyntaxTreeNode(tokens).walk():
        if table.type == "table" and table.nester_tokens:
            rows = [row.children for group in table.children for row in group.children]
            width = sum(max(map(_least_width, cells)) for cells in zip(*rows, strict=True))
            if (scale := PAPER_WIDTH / width) < 1:
                wrap = "anywhere" if scale < SMALLEST_SCALE else "normal"
                style = f"--size: {0.9 * max(scale, SMALLEST_SCALE):.2f}em; --wrap: {wrap}"
                table.nester_tokens.opening.attrSet("style", style)


def _least_width(cell: SyntaxTreeNode) -> float:
    """In ems, of its longest word in a wide font, and its padding."""
    text = "".join(leaf.content for leaf in cell.walk() if not leaf.children)
    words = re.findall(rf"[^\s{UNSPACED}]+", text)
    widths = (0.65 * len(word) - 0.3 * len(re.findall("[.,:;]", word)) for word in words)
    return max(widths, default=1) + 1.4


class _MissingLetters(logging.Handler):
    """WeasyPrint draws an empty box for a letter that no font has, and only logs that."""

    def __init__(self) -> None:
        super().__init__()
        self.letters: dict[str, None] = {}
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and ".notdef" in str(record.msg):
            letters = (one for one in record.args or () if isinstance(one, str) and one.isalpha())
            self.letters |= dict.fromkeys(letters)


def pdf(document: Document) -> bytes:
    try:
        with needs_extra("A PDF report", "pdf"):
            import weasyprint
    except OSError as error:
        raise AgentrtError(
            f"A PDF report needs the system's Pango library ({error}). Install it, as in "
            "`apt install libpangoft2-1.0-0` or `brew install pango`."
        ) from None
    log, missing = logging.getLogger("weasyprint"), _MissingLetters()
    log.addHandler(missing)
    try:
        data: bytes = weasyprint.HTML(string=html(document).decode()).write_pdf()
    finally:
        log.removeHandler(missing)
    if missing.letters:
        raise AgentrtError(
            f"No font on this machine has {' '.join(list(missing.letters)[:10])}. Install one that "
            "does, such as Noto, or write a .docx or .html file, which use the reader's fonts."
        )
    return data
