"""Every figure that some passages can be said to give, read generously."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from agentrt.agents.research.citations.numbers import (
    Number,
    currencies,
    numbers,
    plain,
    scaled_by,
    without_zeros,
)
from agentrt.agents.research.citations.scales import Scope, scoped
from agentrt.sources import dates, locales

_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
# These give evidence for a number. In a claim they are mostly just words.
_IMPLIED = {
    "single": 1, "once": 1, "both": 2, "pair": 2, "twice": 2, "double": 2, "couple": 2, "trio": 3,
    "triple": 3, "decade": 10, "dozen": 12, "half": 50, "century": 100, "hundred": 100,
    "thousand": 1000, "million": 10**6, "billion": 10**9,
} | {word: n for n, word in enumerate(_ORDINALS.split(), 1)}  # fmt: skip
_CENTS = re.compile(r"\d{1,3}(\.\d\d+|,\d\d)")


@dataclass(frozen=True)
class Figure:
    number: Number
    scope: Scope
    foreign: bool

    @property
    def lacks_scale(self) -> bool:
        """It may have one that stood elsewhere, or in words that code does not know."""
        stated = self.number.scaled or self.scope.scales or self.number.unit == "%"
        return (self.scope.in_table or self.foreign) and not stated

    def scaled_values(self, *, money: bool) -> set[str]:
        return set(
            scaled_by(self.number.digits, self.scope.of_money if money else self.scope.scales)
        )


class Evidence:
    def __init__(self, passages: Sequence[tuple[str, str]]) -> None:
        """Each passage is given as its headings and its text."""
        read = [_read(*passage) for passage in passages]
        self.currencies = currencies(" ".join(part for pair in passages for part in pair))
        self.languages = {one.language for one in read}
        self.figures = [figure for one in read for figure in one.figures]
        self.minutes = {minute for one in read for time in one.times for minute in time.minutes}
        # By month and day, or 0 for the month, the years that it is given with, or "" for none.
        self.days: dict[tuple[int, int], set[str]] = {}
        for date in (date for one in read for date in one.dates):
            for day in (*date.days, *((month, 0) for month, _ in date.days)):
                self.days.setdefault(day, set()).update(date.years or [date.beside])
        self._of_dates = Counter(date.beside for one in read for date in one.dates)
        self.implied = {value for one in read for value in one.implied}  # with no unit or scale
        self.values = self.implied.union(*(figure.number.values for figure in self.figures))

    def has_date(self, date: dates.Date) -> bool:
        """A year that stands alone may go with any day, as in "December 31, 2023 and 2022"."""
        years = {year for day in date.days for year in self.days.get(day, ())}
        if not years or (date.years and not date.years & self.values):
            return False
        if "" in years or not (claimed := date.years or {date.beside} - {""}):
            return True
        alone = Counter(v for figure in self.figures for v in figure.number.values) - self._of_dates
        # A year that is nowhere in it is a fault of its own, unless it is a count.
        return bool(claimed & years.union(alone)) or not claimed & self.values


class _Passage:
    def __init__(self, headings: str, text: str) -> None:
        self.language = locales.language(text)
        foreign = self.language != locales.ENGLISH
        self.figures: list[Figure] = []
        self.times: list[dates.Time] = []
        self.dates = dates.possible_dates(f"{headings}\n{text}", foreign=foreign)
        self.implied: set[str] = set()
        has_exceptions = bool(re.search(r"(?i)except|unless|per.share", f"{headings} {text}"))
        # A table has too few words to tell its language by, so its notes may be in any.
        pieces = scoped(headings, text, foreign=foreign or not text.isascii())
        for piece, scope in [(headings, Scope()), *pieces]:
            found, piece = dates.dates(piece, foreign=foreign)
            self.dates += found
            self.times += dates.times(piece)[0]
            read = list(numbers(piece, self.language))
            self.implied.update(_implied(piece, read))
            for number in read:
                own = scope
                if number.scaled or number.unit == "%" or number.in_words:
                    own = Scope()
                elif has_exceptions and _CENTS.fullmatch(number.written):
                    own = scope._replace(binding=False)  # "in millions, except per share"
                self.figures.append(Figure(number, own, foreign))
        self.implied.update(*(date.years for date in self.dates), *(t.parts for t in self.times))


_read = lru_cache(1024)(_Passage)  # each is checked against many claims


def _implied(text: str, read: Sequence[Number]) -> Iterator[str]:
    for version in re.findall(r"\d+(?:\.\d+){2,}", text):
        parts = version.split(".")
        yield from (without_zeros(".".join(parts[:length])) for length in range(2, len(parts)))
    # "in 2019 200 people" is two numbers, and "1,2,3" is three.
    for run in re.findall(r"\d+(?: \d+)+|\d+(?:,\d{1,2}\b|,\d{4,})+", text):
        yield from (str(int(part[:40])) for part in re.split("[ ,]", run))
    # "5 million" is no evidence for 1 million.
    scales = Counter(w for n in read if n.scaled for w in re.findall("[a-z]+", n.after.lower())[:1])
    words = Counter(re.findall(r"[a-z]+", text.lower())) - scales
    yield from (str(_IMPLIED[word]) for word in words if word in _IMPLIED)
    for whole, top, bottom in re.findall(r"(?:\b(\d{1,6})[ -])?(\d)[/⁄]([1-9]\d?)\b", text):
        yield plain(int(whole or 0) + Decimal(top) / int(bottom))
    for hundredths in re.findall(r"(\d+(?:\.\d+)?) ?(?:bps?|basis points?|cents?|¢)(?!\w)", text):
        yield plain(Decimal(hundredths) / 100)
    # Languages name decades and centuries differently: the 1990s, the 90s, 20世纪90年代, siglo XX.
    for century, decade in re.findall(r"\b(1\d|20)(\d0)(?:['’]?s|er)", text):
        yield from (str(int(decade)), str(int(century) + 1))
    for century, decade in re.findall(r"(\d\d) ?世[纪紀] ?(\d0)?", text):
        yield f"{int(century) - 1}{decade or '00'}"
    for tens, nine, five, ones in re.findall(
        r"\b(?=[IVX]{2})(X{0,3})(?:(I[VX])|(V?)(I{0,3}))\b", text
    ):
        yield str(10 * len(tens) + {"IV": 4, "IX": 9}.get(nine, 5 * len(five) + len(ones)))
