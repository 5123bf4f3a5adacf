"""Text, tables and quotations as Markdown that shows exactly their words."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from agentrt.core.text import printable
from agentrt.sources.passages import Passage

WIDEST_TABLE = 12  # columns
# Bare addresses are shown as code, since many viewers would turn them into links.
_ADDRESS = (
    r"((?:\b[a-z][a-z0-9+.-]{1,20}://|\bwww\.|\bmailto:|\b[\w.+-]{1,64}@(?=[\w-]+\.))[^\s`]*[\w/])"
)
_CODE_OR_ADDRESS = re.compile(f"(?i)`([^`]+)`|{_ADDRESS}")
_ONLY_ADDRESS = re.compile(f"(?i){_ADDRESS}")
_SPECIAL = re.compile(r"[\\`*\[\]<~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def as_text(text: str, *, quoted: bool = False) -> str:
    """One line of Markdown that shows as exactly this text. A writer's backticks make code, but
    those of a `quoted` source are its own words."""
    verbatim = _ONLY_ADDRESS if quoted else _CODE_OR_ADDRESS
    pieces = verbatim.split(" ".join(printable(text).split()))
    line = ""
    for position, piece in enumerate(pieces):
        if piece and position % (verbatim.groups + 1):
            line += f"{' ' if line.endswith('`') else ''}`{piece}`"
        elif piece:
            line += _SPECIAL.sub(r"\\\g<0>", piece)
    return re.sub(r"^(\d{1,9}(?=[.)](?: |$))|(?=[#>+=|-]))", r"\1\\", line)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Of cells that are Markdown already."""
    width = max(map(len, [header, *rows]))

    def line(cells: Sequence[str]) -> str:
        padded = [*cells, *[""] * (width - len(cells))]
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in padded) + " |"

    return "\n".join([line(header), "|" + "---|" * width, *map(line, rows)])


def quotation(passage: Passage, words: str) -> str:
    """Some of a passage's lines, in the form that they had: as prose, as code or as a table."""
    blocks = _with_table(passage, words) if passage.rows_from else _with_code(passage, words)
    lines = "\n\n".join(filter(None, blocks)).split("\n")
    return "\n".join(f"> {line}" if line else ">" for line in lines)


def _lines(lines: Sequence[str]) -> str:
    return "  \n".join(filter(None, (as_text(line, quoted=True) for line in lines)))


def _with_table(passage: Passage, words: str) -> Iterator[str]:
    lines = words.split("\n")
    cells = [[as_text(cell, quoted=True) for cell in f" {line} ".split(" | ")] for line in lines]
    above = passage.text.count("\n", 0, passage.rows_from)
    first = next((at for at, row in enumerate(cells[:above]) if len(row) > 1), None)
    if first is None or max(map(len, cells)) > WIDEST_TABLE:
        yield _lines(lines)
    else:
        yield from (_lines(lines[:first]), table(cells[first], cells[first + 1 :]))


def _with_code(passage: Passage, words: str) -> Iterator[str]:
    offset = max(passage.text.find(words), 0)

    def is_code(line: re.Match[str]) -> bool:
        return any(start <= offset + line.start() < end for start, end in passage.code)

    for code, group in groupby(re.finditer(r"(?m)^.*$", words), is_code):
        lines = [line[0] for line in group]
        text = printable("\n".join(lines))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield f"{fence}\n{text}\n{fence}" if code else _lines(lines)
