"""Turns the bytes of a file or a download into a `Document`.

What a person sees in a file is read, once and as they see it. What cannot be read is named in the
document's warning. Each reader is imported when it is needed, since some libraries load slowly.
"""

from importlib import import_module

from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.text import decode
from agentrt.sources.passages import Document

# The module of each kind's function `read_KIND`, by whether that takes bytes or text.
_OF_BYTES = {
    "pdf": "pdf", "docx": "word", "xlsx": "workbook", "xls": "workbook", "pptx": "slides",
    "opendocument": "opendocument", "epub": "epub", "mail": "mail", "mbox": "mail",
}  # fmt: skip
_OF_TEXT = {
    "html": "html", "page": "html", "markdown": "markdown", "notebook": "markdown",
    "csv": "delimited", "text": "text", "code": "text", "json": "text", "subtitles": "text",
}  # fmt: skip


def read(source: str, name: str, kind: str, data: bytes, charset: str = "") -> Document:
    out = Builder(source)
    read_into(out, kind, data, charset)
    return out.document(name)


def read_into(out: Builder, kind: str, data: bytes, charset: str = "") -> None:
    module = import_module(f"{__name__}.{(_OF_BYTES | _OF_TEXT)[kind]}")
    getattr(module, f"read_{kind}")(data if kind in _OF_BYTES else decode(data, charset), out)
