"""The Markdown parser for reports: no HTML, no images, and only links that open a document."""

import re

from markdown_it import MarkdownIt

openable = re.compile(r"(?i)https?://|file:///").match


class ReportParser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False})
        self.disable("image").enable("table")

    def validateLink(self, url: str) -> bool:
        return bool(openable(url))
