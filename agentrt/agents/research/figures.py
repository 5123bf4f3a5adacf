"""Finds the numbers and dates in a text, in a form that does not depend on their spelling."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from agentrt.sources.words import stems

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_CARDINALS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
# These give evidence for a number. In a claim they are mostly just words.
_IMPLIED = {word: n for n, word in enumerate(_ORDINALS.split(), 1)} | {
    "single": 1, "once": 1, "both": 2, "pair": 2, "twice": 2, "double": 2, "couple": 2, "trio": 3,
    "triple": 3, "decade": 10, "dozen": 12, "half": 50, "century": 100, "hundred": 100,
    "thousand": 1000,
}  # fmt: skip
_SCALES = {
    "hundred": 2, "thousand": 3, "k": 3, "千": 3, "万": 4, "萬": 4, "million": 6, "m": 6, "mn": 6,
    "亿": 8, "億": 8, "billion": 9, "bn": 9, "b": 9, "trillion": 12,
}  # fmt: skip
_UNITS = {
    "B": "byte", "kB": "kb kib kilobyte kibibyte", "MB": "mb mib megabyte mebibyte",
    "GB": "gb gib gigabyte gibibyte", "TB": "tb tib terabyte tebibyte", "ms": "ms millisecond",
    "s": "sec second", "min": "min minute", "h": "hr hour", "day": "day", "week": "week",
    "month": "month", "year": "yr year", "km": "km kilometre kilometer", "mile": "mile",
    "kg": "kg kilogram", "mg": "mg milligram", "g": "g gram", "µg": "mcg microgram",
    "lb": "lb", "ml": "ml millilitre milliliter", "l": "litre liter", "m": "metre meter",
    "cm": "cm centimetre centimeter", "mm": "mm millimetre millimeter", "ft": "ft foot feet",
    "%": "% percent", "$": "$ dollar usd", "€": "€ euro eur", "£": "£ gbp",
}  # fmt: skip
_UNIT_OF = {
    word + plural: unit
    for unit, words in _UNITS.items()
    for word in words.split()
    for plural in ("", "s")
}
_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_MONTH = (
    "|".join(f"{m.title()}|{m.upper()}|{m[:3].title()}|{m[:3].upper()}" for m in _MONTHS) + "|Sept"
)
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\d.])(?P<year>\d{4})[-/](?P<month>[01]?\d)[-/](?P<day>[0-3]?\d)(?!\d)",
        r"(?<!\d)(?P<month>[01]?\d) ?月(?: ?(?P<day>[0-3]?\d) ?日)?",
        r"(?<![\d.])(?P<day>[0-3]?\d)/(?P<month>[0-3]?\d)/(?P<year>\d{4}|\d\d)(?!\d)",
        rf"(?<![\d.]){_DAY}[ -](?:of )?(?P<month>{_MONTH})\b",
        rf"\b(?P<month>{_MONTH})\.? {_DAY}(?!\d|[,.]\d{{3}}\b)",
        rf"\b(?P<month>{_MONTH})\b\.?(?=,? (?:of )?\d{{4}})",
    )
]
_SEASON = re.compile(r"\b(1\d|20)(\d\d)[-–/](\d\d)(?![-/\d])")  # 1998-99
_WORD = "|".join(sorted(_CARDINALS, key=len, reverse=True))
_NUMBER = re.compile(
    r"(?P<digits>\d{1,3}(?:[ '’_]\d{3})+(?![\d])(?:[.,]\d+)?|\d+(?:[.,]\d+)*)"
    rf"|(?i:\b(?P<words>(?:{_WORD})(?:(?: hundred(?: and)?)?[- ](?:{_WORD})){{0,2}})\b)"
)
_AFTER = re.compile(
    r"(?i)(?: ?(?:-|–|to|and|or) ?[$€£]?[\d.,]+)?[ -]?(?P<word>[a-z]+|[%千万萬亿億])"
)
_HEDGE = re.compile(
    r"(?i)(about|around|roughly|approximately|nearly|almost|over|under|than|some|~) ?[$€£]?$"
)
_DERIVED = re.compile(r"(?i)[^\d(（]{0,30}[(（]derived[)）]")


@dataclass(frozen=True)
class Number:
    written: str
    values: frozenset[str]  # what it may mean: 2.000 is two, or two thousand
    unit: str
    counts: frozenset[str]  # the stems of the next words
    in_name: bool  # as in FTS5
    hedged: bool
    derived: bool


@dataclass(frozen=True)
class Date:
    written: str
    days: frozenset[tuple[int, int]]  # (month, day or 0); 3/4/2020 may be either of two
    year: str


def dates(text: str) -> tuple[list[Date], str]:
    """The dates, and the text with their days and months blanked out."""
    found = []
    text = _SEASON.sub(lambda m: f"{m[1]}{m[2]} to {m[1]}{m[3]}" if m[3] > m[2] else m[0], text)
    for pattern in _DATES:
        for match in pattern.finditer(text):
            parts = match.groupdict()
            name, day = parts["month"], int(parts.get("day") or 0)
            month = (
                int(name)
                if name.isdigit()
                else [m[:3] for m in _MONTHS].index(name[:3].lower()) + 1
            )
            either = {(day, month)} if re.match(r"\d\d?/", match[0]) else set()
            found.append(
                Date(match[0], frozenset({(month, day), *either}), parts.get("year") or "")
            )
        text = pattern.sub(" ; ", text)
    return found, text


def months(text: str) -> set[int]:
    """The months that a text names, with or without a date."""
    return {
        number for number, name in enumerate(_MONTHS, 1) if re.search(rf"\w {name.title()}\b", text)
    }


def numbers(text: str) -> Iterator[Number]:
    for match in _NUMBER.finditer(text):
        before, after = (
            text[max(0, match.start() - 20) : match.start()],
            text[match.end() : match.end() + 60],
        )
        values = (
            _digit_values(match["digits"]) if match["digits"] else {_word_value(match["words"])}
        )
        word = ((following := _AFTER.match(after)) and following["word"].lower()) or ""
        if word in _SCALES and (len(word) > 2 or not after.startswith(" ")):
            scaled = {_plain(Decimal(v).scaleb(_SCALES[word])) for v in values if v.count(".") < 2}
            values = scaled | (
                values if word.isascii() and len(word) == 1 else set()
            )  # 5m: metres?
        if word in ("%", "percent") or before.endswith(("$", "€", "£")):
            values |= {_plain(Decimal(v)) for v in values if v.count(".") == 1}
        yield Number(
            match[0],
            frozenset(values),
            _UNIT_OF.get(before[-1:], "")
            if before.endswith(("$", "€", "£"))
            else _UNIT_OF.get(word, ""),
            frozenset(stems(" ".join(re.split("[,.;:]", after)[0].split()[:2]))),
            in_name=bool(
                match["digits"]
                and re.search(r"[A-Za-z_]$", before)
                and not re.search(r"(?i)\b(v|usd|eur|gbp)$", before)
            ),
            hedged=bool(_HEDGE.search(before)),
            derived=bool(_DERIVED.match(after)),
        )


def stated(text: str) -> set[str]:
    """Every value that a text can be said to give, read generously."""
    values = {value for number in numbers(text) for value in number.values}
    for version in [value for value in values if value.count(".") > 1]:
        parts = version.split(".")
        values |= {_without_zeros(".".join(parts[:length])) for length in range(2, len(parts))}
    # "in 2019 200 people" is two numbers, and "1,2,3" is three.
    for run in re.findall(r"\d+(?: \d+)+|\d+(?:,\d{1,2}\b|,\d{4,})+", text):
        values |= {str(int(part[:40])) for part in re.split("[ ,]", run)}

    return values | {
        str(_IMPLIED[word]) for word in re.findall(r"[a-z]+", text.lower()) if word in _IMPLIED
    }


def rounds_to(value: str, known: set[str]) -> bool:
    """Whether some known value, rounded either way, gives this one."""
    if value.count(".") > 1:
        return False
    target = Decimal(value)
    step = Decimal(1).scaleb(int(target.normalize().as_tuple().exponent))
    return any(
        abs(Decimal(other) - target) < min(step, target / 5)
        for other in known
        if other.count(".") < 2
    )


def _digit_values(digits: str) -> set[str]:
    digits = re.sub("[ '’_]", "", digits)[:40].rstrip(".,")
    values = set()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?", digits):
        values.add(digits.replace(",", ""))
    elif re.fullmatch(r"\d+,\d+", digits):
        values.add(digits.replace(",", "."))
    elif "," not in digits:
        values.add(digits)
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", digits):
        values.add(digits.replace(".", "").replace(",", "."))
    return {_without_zeros(value) for value in values or re.split(",", digits)}


def _without_zeros(value: str) -> str:
    # 5.0 is 5 and 3.35.0 is 3.35, but 3.10 is not 3.1.
    return re.sub(r"^0+(?=\d)|(\.0+)+$", "", value)


def _word_value(words: str) -> str:
    total = 0
    for word in re.findall("[a-z]+", words.lower()):
        total = total * 100 if word == "hundred" else total + _CARDINALS.get(word, 0)
    return str(total)


def _plain(value: Decimal) -> str:
    return f"{value.normalize():f}"
