"""Other languages' months, number words, scales and units, from Unicode's locale data (CLDR).

A sentence is too short to tell its language for sure, so words are looked up in every language
at once. Only short words, which mean something else in too many, need the language to be known.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

import chardet

from agentrt.sources.words import STOP_WORDS

T = TypeVar("T")
ENGLISH = "en"
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u064b-\u0652\u0900-\u0963\u0970-\u0eff])"
_ONLY_ENGLISH = STOP_WORDS - {
    *"a all also am an as do has he her i in is me no of on s so t to was".split()
}
_COMMON = STOP_WORDS | {
    *"net per tax new use one two end due non pre may".split(),
    *"km cm mm ft yd kg mg mcg lb lbs oz ton ml ms sec min hr hrs day yr yrs mph bn mn bps".split(),
}
_UNITS = {
    "duration-second": "s", "duration-minute": "min", "duration-hour": "h", "duration-day": "day",
    "duration-week": "week", "duration-month": "month", "duration-year": "year",
    "length-kilometer": "km", "length-meter": "m", "length-mile": "mile", "length-foot": "ft",
    "mass-kilogram": "kg", "concentr-percent": "%",
}  # fmt: skip
_CURRENCIES = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "CHF": "CHF"}


@lru_cache(1024)
def language(text: str) -> str:
    """English unless there is a sign of another, since a wrong guess turns vetoes into doubts."""
    words = re.findall(r"[^\W\d_]+", text[:5000])
    english = sum(word.lower() in _ONLY_ENGLISH for word in words)
    # Other languages show in their letters, or in short words such as "de" and "und".
    signs = sum(
        not word.isascii() or (1 < len(word) < 4 and word.islower() and word not in _COMMON)
        for word in words
    )
    if english >= 0.1 * len(words) or signs < min(0.12 * len(words), 2 + 2 * english):
        return ENGLISH
    return chardet.detect(" ".join(words).encode())["language"] or ENGLISH


@lru_cache(2**14)
def fold(word: str) -> str:
    return unicodedata.normalize(
        "NFC",
        re.sub(
            "[\u0300-\u036f\u00ad\u064b-\u0652]", "", unicodedata.normalize("NFKD", word.casefold())
        ),
    ).strip(" .")


class Terms(Generic[T]):
    """Words or phrases, each with all that it may mean."""

    def __init__(self, pairs: Iterable[tuple[str, T]]) -> None:
        self._meanings: dict[str, set[T]] = defaultdict(set)
        for written, meaning in pairs:
            self._meanings[fold(written).replace("-", " ")].add(meaning)
        self._meanings.pop("", None)
        self._openings = {term[:3] for term in self._meanings}

    def at_start(self, text: str) -> tuple[int, set[T]]:
        """The length of the longest term that the text begins with, and its meanings."""
        opening = fold(text[:6]).replace("-", " ")
        if self._openings.isdisjoint((opening[:1], opening[:2], opening[:3])):
            return 0, set()
        if not (phrase := re.match(rf"{LETTER}+(?:[ -](?:{LETTER}+|\d\d?\b)){{0,3}}", text[:50])):
            return 0, set()
        ends = [found.start() for found in re.finditer(rf"[ -]|$|(?<=[{UNSPACED}])", phrase[0])]
        for end in reversed(ends):
            word = fold(text[:end]).replace("-", " ")
            # The data has a long word in only a few of its grammatical cases.
            for form in (word, *(word[:-cut] for cut in (1, 2, 3) if len(word) - cut > 5)):
                if form in self._meanings and " " not in word[len(form) :]:
                    return end, self._meanings[form]
        return 0, set()

    def found_in(self, text: str) -> Iterator[tuple[int, int, set[T]]]:
        done = 0
        for word in re.finditer(rf"[{UNSPACED}]|{LETTER}+", text):
            if (
                word.start() >= done
                and (found := self.at_start(text[word.start() : word.start() + 50]))[0]
            ):
                done = word.start() + found[0]
                yield word.start(), done, found[1]


@cache
def _locales() -> list[Any]:
    from babel import Locale
    from unicode_rbnf import RbnfEngine

    names = [name for name in RbnfEngine.get_supported_languages() if "_" not in name]
    return [Locale.parse(name) for name in (*names, "en_IN", "zh_Hant", "ar_SY", "ar_MA")]


def _is_long(word: str, letters: int) -> bool:
    return len(word) >= letters or bool(re.match(f"[{UNSPACED}]", word))


@cache
def months(width: str = "wide") -> Terms[int]:
    return Terms(
        (name, number)
        for locale in _locales()
        for use in ("format", "stand-alone")
        for number, name in locale.months[use][width].items()
        for name in [re.sub(r"^d(e |’)", "", name)]
        if _is_long(name.strip("."), 3)
    )


@cache
def scales() -> Terms[int]:
    """With the power of ten that each stands for."""
    return Terms(
        (word, len(size) - pattern.pattern.partition(";")[0].count("0"))
        for locale in _locales()
        for width in ("long", "short")
        for patterns in locale.compact_decimal_formats[width].values()
        for size, pattern in patterns.items()
        if "0" in pattern.pattern
        if _is_long(
            word := re.sub("[0'\u200e\u200f]", "", pattern.pattern.partition(";")[0]).strip(), 3
        )
    )


@cache
def units() -> Terms[str]:
    from babel.units import format_unit

    measures = (
        (re.sub(r"\d", "", format_unit(amount, unit, locale=locale)).strip(), short)
        for locale in _locales()
        for unit, short in _UNITS.items()
        for amount in (1, 3, 7, 25)
    )
    money = (
        (locale.currencies.get(code, code), sign)
        for locale in _locales()
        for code, sign in _CURRENCIES.items()
    )
    return Terms((word, short) for word, short in (*measures, *money) if _is_long(word, 3))


@cache
def number_words(code: str) -> Terms[int]:
    """Those of one language up to a thousand, and the longer small ones of all the others."""
    own = _spelled(code, (*range(101), *range(200, 1001, 100)))
    return Terms([*own, *_of_any_language()])


@cache
def _of_any_language() -> list[tuple[str, int]]:
    spelled = (pair for locale in _locales() for pair in _spelled(locale.language, range(2, 13)))
    return [(word, value) for word, value in spelled if len(word) > 3]


def _spelled(code: str, values: Iterable[int]) -> Iterator[tuple[str, int]]:
    from unicode_rbnf import FormatPurpose, RbnfEngine
    from unicode_rbnf.engine import RbnfError

    with suppress(ValueError):  # a language that has no data
        engine = RbnfEngine.for_language(code)
        for value in values:
            for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
                with suppress(RbnfError, ValueError):
                    forms = engine.format_number(value, purpose).text_by_ruleset.values()
                    yield from ((form, value) for form in forms)
