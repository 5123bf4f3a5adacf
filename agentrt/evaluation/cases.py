"""Reads cases from JSON Lines or CSV."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentrt.core.errors import ToolError, UsageError
from agentrt.sources.formats.delimited import Delimited
from agentrt.sources.formats.text import decode
from agentrt.sources.limits import LARGEST_FILE

MOST_CASES = 100_000


@dataclass(frozen=True)
class Case:
    question: str
    expect: tuple[tuple[str, ...], ...]  # facts, all required, each with its accepted spellings
    docs: str = ""
    id: Any = field(default=None, compare=False)  # its own, or else its place in the file


def load(path: Path, *, scored: bool = True) -> list[Case]:
    """Cases that are not `scored` here, as a benchmark's are not, need nothing to expect."""
    if path.stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {LARGEST_FILE / 1e6:.0f} MB.")
    try:
        text = decode(path.read_bytes())
    except ToolError as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None
    rows = _json_rows(path, text) if re.search(r'(?m)^\s*\[?\s*\{\s*"', text) else _csv_rows(text)
    cases = [_case(path, line, row, number, scored) for number, (line, row) in enumerate(rows, 1)]
    if not 0 < len(cases) <= MOST_CASES:
        raise UsageError(
            f"{path} must have 1 to {MOST_CASES:,} cases, each with a question and what to expect."
        )
    return cases


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    with suppress(ValueError, RecursionError):
        if isinstance(whole := json.loads(text), list):  # one array of all the cases
            yield from enumerate(whole, 1)
            return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError):
            raise UsageError(
                f"{path}, line {number}: this is not JSON. Put one whole case on each line."
            ) from None


def _csv_rows(text: str) -> Iterator[tuple[int, Any]]:
    table = Delimited(text)
    return (
        (number, dict(zip(table.columns, row, strict=False)))
        for number, row in table.rows
        if row != table.columns
    )


def _case(path: Path, line: int, row: Any, number: int, scored: bool) -> Case:
    fields = (
        {name.strip().lower(): value for name, value in row.items()}
        if isinstance(row, dict)
        else {}
    )
    question = fields.get("question", fields.get("prompt"))
    expect = fields.get("expect", fields.get("expected", []))
    if isinstance(expect, str):
        expect = [fact.split("|") for fact in expect.split(";") if fact.strip()]
    facts = tuple(_spellings(fact) for fact in (expect if isinstance(expect, list) else [expect]))
    if not (
        isinstance(question, str) and question.strip() and (facts or not scored) and all(facts)
    ):
        raise UsageError(
            f'{path}, line {line}: a case needs a "question", and at least one fact in "expect".'
            + " For DeepResearch Bench's questions, pass --submission." * ("prompt" in fields)
        )
    docs = fields.get("docs")
    folder = str(path.parent / Path(str(docs)).expanduser()) if docs else ""
    # The benchmark's scripts find an article by its prompt, so that must stay exactly as it is.
    return Case(question.strip() if scored else question, facts, folder, fields.get("id", number))


def _spellings(fact: Any) -> tuple[str, ...]:
    listed = fact if isinstance(fact, list) else [fact]
    return tuple(
        text
        for item in listed
        if isinstance(item, str | int | float) and (text := str(item).strip())
    )
