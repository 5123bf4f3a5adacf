"""A report as one HTML page with no script, and as a PDF of that page."""

import logging
import threading
from html import escape
from importlib.resources import files

from agentrt.core.errors import AgentrtError, needs_extra
from agentrt.views.markdown import ReportParser
from agentrt.views.reports.document import Document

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
    body = parser.renderer.render(document.tokens, parser.options, {})
    # In a box of its own, a wide table scrolls without moving the page.
    body = body.replace("<table>", '<div class="wide" tabindex="0"><table>')
    return _PAGE.format(
        language=escape(document.language),
        direction=document.direction,
        title=escape(document.title),
        css=files("agentrt.views").joinpath("templates", "report.css").read_text("utf-8"),
        body=body.replace("</table>", "</table></div>"),
    ).encode()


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
