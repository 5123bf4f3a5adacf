"""Plain text, logs, source code, JSON and subtitles."""

import html
import json
import re
from contextlib import suppress
from itertools import groupby

import chardet

from agentrt.core.errors import ToolError
from agentrt.sources.formats.builder import Builder

_TERMINAL_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))"
_DEFINITION = re.compile(
    r"((export|pub|public|async|static) )*(def|class|fn|func|function|struct|impl|interface) "
)
_CUE = re.compile(r"(?m)^ *((?:\d+:)?\d+:\d+)[.,]\d+ *-->.*\n((?:.+\n?)*)")


def encoding_of(data: bytes) -> str:
    data = re.sub(_TERMINAL_CODE.encode(), b"", data)
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise ToolError("it is not text")
    return encoding


def decode(data: bytes, charset: str = "") -> str:
    text = data.decode(charset or encoding_of(data), "replace") if data else ""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def uncoloured(text: str) -> str:
    return re.sub(_TERMINAL_CODE, "", text)


def read_text(text: str, out: Builder) -> None:
    numbered = enumerate(uncoloured(text).split("\n"), 1)
    for filled, group in groupby(numbered, lambda line: bool(line[1].strip())):
        numbers, lines = zip(*group, strict=True)
        if 2 <= len(lines) <= 3 and re.fullmatch(r"([=~*#^-])\1{2,}", lines[-1].strip()):
            out.text(lines[0] if lines[2:] and re.search(r"\w", lines[0]) else "", f"L{numbers[0]}")
            out.heading(1, lines[-2], f"L{numbers[-2]}")
        elif filled and len(lines) <= 20:
            out.text("\n".join(lines), f"L{numbers[0]}")
        elif filled:  # a log or a list, in which each line is cited by its own number
            for number, line in zip(numbers, lines, strict=True):
                out.text(line, f"L{number}")


def read_code(text: str, out: Builder) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        if _DEFINITION.match(line):
            out.heading(1, line.rstrip("{: "))
        out.text(line, f"L{number}", code=True)


def read_json(text: str, out: Builder) -> None:
    """Strings are decoded in place, so that lines and the spelling of numbers stay."""

    def decoded(string: re.Match[str]) -> str:
        with suppress(ValueError):
            if "\\" in string[0]:
                return '"' + uncoloured(json.loads(string[0], strict=False)) + '"'
        return string[0]

    for number, line in enumerate(text.split("\n"), 1):
        out.text(re.sub(r'"(?:[^"\\]++|\\.)*+"?', decoded, line), f"L{number}", code=True)


def read_subtitles(text: str, out: Builder) -> None:
    shown: list[str] = []
    for start, cue in _CUE.findall(text):
        cue = re.sub(
            r"</?[\w.:]+( [^<>]*)?>|{\\[^{}]*}", "", re.sub(r"<v\S* ([^<>]+)>", r"\1: ", cue)
        )
        lines = [line.strip() for line in html.unescape(cue).split("\n") if line.strip()]
        # Automatic captions scroll: each cue begins with the last line of the one before.
        out.text(" ".join(lines[1:] if lines[:1] == shown[-1:] else lines), f"t={start}")
        shown = lines
