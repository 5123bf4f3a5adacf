"""A table states its scale once. This finds the notes that apply to each of its cells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentrt.agents.research.citations.numbers import CURRENCY, numbers, scale_at_start
from agentrt.sources.locales import LETTER, UNSPACED, language
from agentrt.sources.passages import UNSURE

_IN_BRACKETS = re.compile(r"[(（\[]([^()（）\[\]\d]{1,24})[)）\]]")
_SCALE = r"(?i:(?:thousand|million|billion|trillion)s?|bn|mn)"
# At the end of a name, only what can be nothing else: "2023, $ billion" and "Sales in %", but not
# "Sales in second half", a row called "USD", or "EUR/USD".
_AT_THE_END = re.compile(
    rf"(?<= )(?<!per )(?<!and )((?:in )?(?:%|(?:{CURRENCY} ?)?{_SCALE}"
    rf"(?: of (?:dollars|euros|{CURRENCY}))?"
    rf"|{CURRENCY} ?[kmMbB]|[$€£¥₹])|in {CURRENCY})(?=,|$)"
)
_SHORT = re.compile(  # $m, kEUR, TEUR, £'000, 000s
    rf"(?<![\w.,])(?<!\d )(?:{CURRENCY} ?(?P<after>[kKmMbB]|mm|MM|mn|bn)"
    rf"|(?P<before>[kKTM]) ?{CURRENCY}(?! ?\d)"
    rf"|(?:{CURRENCY} ?['’]?|['’]|(?<=in )|(?<=\()|(?=000['’]?s))000(?:['’]?s)?)(?![\w,])"
)
_COUNTED = re.compile(
    r"(?i)(\d|\b(a|one|two|three|four|five|six|seven|eight|nine|ten|hundred|several|few))[ -]?$"
)
_ENDS_A_NOTE = re.compile(
    rf"(?i) ?($|[,.;:()|]|except|unless|{CURRENCY}"
    rf"|of (\S+ )?(dollars|euros|pounds|francs|yen|shares|{CURRENCY}))"
)
_PER_ITEM = re.compile(r"(?i)\bper\b|\bprice\b|\bEPS\b|\bpar\b|/ ?share|\b(je|pro|por) ")
_OF_COUNTS = re.compile(rf"(?i)(?!.*({CURRENCY}|dollar|amount|except)).*\b(shares|units|options)\b")
_AMOUNT = re.compile(r"\W*(?!(19|20)\d\d\W*$|000)\d[\d.,' ]*\W*")


class Scope(NamedTuple):
    """What is stated for a cell or a line. A scale is a power of ten."""

    scales: frozenset[int] = frozenset()
    of_money: frozenset[int] = frozenset()  # without those that are only for shares
    binding: bool = False  # an amount of money cannot be meant as it stands
    in_table: bool = False


def stated_scales(text: str, *, foreign: bool) -> set[int]:
    """Of notes such as "in millions" and "$000", but not of "5 million" or "millions of people"."""
    text, powers = text.strip(), set()
    for short in _SHORT.finditer(text):
        word = (short["after"] or short["before"] or "k").replace("T", "k")
        powers |= scale_at_start(word, foreign=False)[1]
    end = 0
    for word_start in re.finditer(rf"[{UNSPACED}]|{LETTER}{{3,}}", text):
        start = word_start.start()
        length, found = scale_at_start(text[start : start + 50], foreign=foreign)
        if start >= end and found and min(found) >= 3:
            end = start + length
            if start and (before := text[start - 1]) in "十百千십백천":  # 百万 is a million
                found = {power + "十百千십백천".index(before) % 3 + 1 for power in found}
            powers |= found if _is_note(text, start, end, foreign) else set()
    return powers


def unit_notes(label: str) -> list[str]:
    """Such as that of "Revenue ($ million)", but not that of "Acme (US)"."""
    return list(filter(_is_unit, _IN_BRACKETS.findall(label))) or _AT_THE_END.findall(label)


def without_unit_notes(label: str) -> str:
    bare = _IN_BRACKETS.sub(lambda note: "" if _is_unit(note[1]) else note[0], label)
    return bare if bare != label else _AT_THE_END.sub("", label)


def _is_unit(note: str) -> bool:
    amount = next(numbers(f"2 {note.removeprefix('in ')}", language(note)))
    return bool(amount.unit or re.search(CURRENCY, note) or stated_scales(note, foreign=True))


def _is_note(text: str, start: int, end: int, foreign: bool) -> bool:
    before, word = text[max(start - 120, 0) : start], text[start:end]
    abbreviated = text[end : end + 1] == "." or re.search(CURRENCY, text)
    if _COUNTED.search(before) or (len(word) <= 3 and word.isascii() and not abbreviated):
        return False
    ends = bool(_ENDS_A_NOTE.match(text, end))
    if before.rfind("(") > before.rfind(")") or (
        len(text) < 80 and not re.search("[a-z]{4}[.]$|。", text)
    ):
        return ends or foreign
    return ends and bool(re.search(r"(?i)\b[ie]n (\S+ )?$", before))


def scoped(headings: str, text: str, *, foreign: bool) -> Iterator[tuple[str, Scope]]:
    """Each cell or line of a passage, with what its row, its column or else its table states."""
    rows = [re.split(r"(?:^| )\|(?= |$)", line) for line in text.split("\n")]
    headers = [cells for cells in rows if not any(map(_AMOUNT.fullmatch, cells[1:]))]
    notes = [cells[0] for cells in headers]
    above = [part for part in re.split("\n| › ", headings) if not part.startswith(UNSURE)]
    every, money = _of_notes([*above, *notes], foreign)
    # Prose under a heading with a note may be far from it, and may not be meant by it.
    binds_prose = bool(_of_notes(notes, foreign)[1])
    columns: dict[int, set[int]] = {}
    per_item = set()
    for column, cell in (pair for cells in headers for pair in enumerate(cells) if pair[0]):
        columns.setdefault(column, set()).update(stated_scales(cell, foreign=foreign))
        per_item |= {column} if _is_per_item(cell) else set()
    # A note that is centred over the table may stand in any one of its columns.
    centred = [cell for cells in headers for cell in cells[1:] if re.search(r"(?i)\(in ", cell)]
    of_columns = _of_notes(centred, foreign)[0]
    for label, *cells in rows:
        binding = not cells and binds_prose and not _is_per_item(label)
        yield label, Scope(every or of_columns, money or of_columns, binding, bool(cells))
        # A row's scale is in its label, or else in a column of units.
        named = [label, *(cell for cell in cells[:2] if not re.search(r"[1-9]", cell))]
        of_row = {n for one in named if cells for n in stated_scales(one, foreign=foreign)}
        for column, cell in enumerate(cells, 1):
            name = cell.rpartition(":")[0]  # in a wide table, each cell has its column's name
            own = frozenset(
                stated_scales(name, foreign=foreign) or of_row or columns.get(column) or ()
            )
            binding = not (column in per_item or _is_per_item(f"{label} {name}"))
            yield (
                cell,
                Scope(
                    own or every or of_columns,
                    own or money or of_columns,
                    binding and bool(own or money),
                    True,
                ),
            )


def _of_notes(notes: list[str], foreign: bool) -> tuple[frozenset[int], frozenset[int]]:
    """All their scales, and those of money."""
    money = (re.split("(?i)except", note)[0] for note in notes if not _OF_COUNTS.match(note))
    return (
        frozenset(power for note in notes for power in stated_scales(note, foreign=foreign)),
        frozenset(power for note in money for power in stated_scales(note, foreign=foreign)),
    )


def _is_per_item(text: str) -> bool:
    return bool(_PER_ITEM.search(re.sub(r"(?i)except[^)]*", "", text)))
