"""Finds dates and times of day, in a form that does not depend on their spelling."""

import re
from dataclasses import dataclass

from agentrt.sources import locales

MONTHS = (
    "January February March April May June July August September October November December".split()
)
_MONTH = "|".join(f"{m}|{m.upper()}|{m[:3]}|{m[:3].upper()}" for m in MONTHS) + "|Sept"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
# It is only looked at, and stays in the text, since it may be a count: "In March, 2000 kg".
_YEAR = r"(?:(?=\.?,? (?:of )?(?P<year>(?:1\d|20)\d\d)\b(?![-–/,.]\d)))?"
_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\d.])(?P<year>\d{4})(?P<by>[-/.])(?P<month>[01]?\d)(?P=by)(?P<day>[0-3]?\d)(?!\d)",
        r"(?<!\d)(?P<month>[01]?\d) ?[月월](?: ?(?P<day>[0-3]?\d) ?[日号일])?",
        r"(?<![\d.])(?P<day>[0-3]?\d)/(?P<month>[0-3]?\d)/(?P<year>\d{4}|\d\d)(?!\d)",
        r"(?<![\d.])(?P<day>[0-3]?\d)(?P<by>\. ?|-)(?P<month>[0-3]?\d)"
        r"(?P=by)(?P<year>[12]\d{3})(?!\d)",
        rf"(?<![\d.,]){_DAY}\.?[ -](?:of )?(?P<month>{_MONTH})\b{_YEAR}",
        rf"\b(?P<month>{_MONTH})\.? {_DAY}(?!\d|[,.]\d{{3}}\b){_YEAR}",
        rf"\b(?P<month>{_MONTH})\b\.?(?=,? (?:of )?\d{{4}}){_YEAR}",
    )
]
# These may as well be a version, or a month and a year may be a fraction.
_PERHAPS_DATES = [
    re.compile(r"(?<![\d.])(?P<day>[0-3]\d)\.(?P<month>[01]\d)\.(?P<year>\d\d)?(?!\d)"),
    re.compile(r"(?<![\d./])(?P<year>[12]\d{3})-(?P<month>[01]\d)(?![\d-])"),
    re.compile(r"(?<![\d./])(?P<month>[01]?\d)[/.](?P<year>[12]\d{3})(?!\d)"),
    re.compile(rf"\b(?P<month>{_MONTH})[-'’ ](?P<year>\d\d)\b"),
]
_DAY_BEFORE = re.compile(r"(?<![\d.,])([0-3]?\d)(?:\.|er|º|°|-?\w{1,2})? ?(?:de |d')?$")
_DAY_AFTER = re.compile(r" ([0-3]?\d)(?!\d|[.,]\d)")
_YEAR_AFTER = re.compile(r"\W{0,2}(?:\S{1,5} ){0,2}\d{4}")
_TIME = re.compile(
    r"(?i)(?<![\d:.,$])(?P<hour>[012]?\d)(?:"
    r"(?:[:.](?P<minute>[0-5]\d))? ?(?P<half>[ap])(?:m\b|\.m\.)"
    r"|(?::|h|\.(?=\d\d Uhr))(?P<clock>[0-5]\d)(?![\d:])| ?(?:Uhr|o'clock|[時时点]))"
)


@dataclass(frozen=True)
class Date:
    written: str
    days: frozenset[tuple[int, int]]  # (month, day or 0); 3/4/2020 may be either of two
    years: frozenset[str] = frozenset()
    beside: str = ""  # a year that follows it, and is no part of `written`


@dataclass(frozen=True)
class Time:
    written: str
    minutes: frozenset[int]  # since midnight; 5:30 may be either of two
    parts: frozenset[str]  # its numbers, for when it is a score or a verse


def dates(text: str, *, foreign: bool = False) -> tuple[list[Date], str]:
    """The dates, and the text with their days and months blanked out."""
    found: list[Date] = []
    for pattern in _DATES:
        found += map(_date, pattern.finditer(text))
        text = pattern.sub(" ; ", text)
    for start, end, months in reversed(list(locales.months().found_in(text))) if foreign else ():
        before, after = (
            _DAY_BEFORE.search(text[max(start - 12, 0) : start]),
            _DAY_AFTER.match(text, end),
        )
        if before:
            day, start = int(before[1]), start - len(before[0])
        elif after:
            day, end = int(after[1]), after.end()
        elif not _YEAR_AFTER.match(text, end):
            continue
        days = frozenset((month, day if before or after else 0) for month in months)
        found.append(Date(text[start:end], days))
        text = f"{text[:start]} ; {text[end:]}"
    return found, text


def possible_dates(text: str, *, foreign: bool) -> list[Date]:
    """What is evidence for a date without being sure to be one, such as a month's name alone."""
    found = [_date(match) for pattern in _PERHAPS_DATES for match in pattern.finditer(text)]
    rest = dates(text)[1]
    named = {n for n, name in enumerate(MONTHS, 1) if re.search(rf"\b{name}\b", rest)}
    found += [Date("", frozenset({(month, 0)})) for month in named]
    for width in ("wide", "abbreviated") if foreign else ():
        for start, _, months in locales.months(width).found_in(text):
            before = _DAY_BEFORE.search(text[max(start - 12, 0) : start])
            if before or width == "wide":
                found.append(
                    Date("", frozenset((m, int(before[1]) if before else 0) for m in months))
                )
    return found


def _date(match: re.Match[str]) -> Date:
    parts = match.groupdict()
    name, day, year = parts["month"], int(parts.get("day") or 0), parts.get("year") or ""
    month = int(name) if name.isdigit() else [m[:3] for m in MONTHS].index(name[:3].title()) + 1
    either = {(day, month)} if re.match(r"\d\d?[-/.] ?\d", match[0]) and day else set()
    years = {year, f"19{year}", f"20{year}"} if len(year) == 2 else {year} - {""}
    days = frozenset({(month, day), *either})
    if year and match.start("year") >= match.end():
        return Date(match[0], days, beside=year)
    return Date(match[0], days, frozenset(years))


def times(text: str) -> tuple[list[Time], str]:
    """The times of day, and the text without them."""
    found = []
    for match in _TIME.finditer(text):
        hour, minute = int(match["hour"]), int(match["minute"] or match["clock"] or 0)
        if match["half"]:
            hours = {hour % 12 + 12 * (match["half"].lower() == "p")}
        else:
            hours = {hour % 24, hour + 12} if hour < 12 and match["hour"][0] != "0" else {hour % 24}
        parts = frozenset({str(hour), *([str(minute)] if minute else [])})
        found.append(Time(match[0], frozenset(60 * h + minute for h in hours), parts))
    for word, hour in (("noon", 12), ("midday", 12), ("midnight", 0)):
        found += [Time("", frozenset({60 * hour}), frozenset())] * (word in text)
    return found, _TIME.sub(" ; ", text)
