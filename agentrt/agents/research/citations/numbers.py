"""Finds the numbers in a text, in a form that does not depend on their spelling."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from agentrt.sources import locales
from agentrt.sources.locales import ENGLISH
from agentrt.sources.words import stems

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_CARDINALS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
SCALES = {
    "hundred": 2, "thousand": 3, "k": 3, "lakh": 5, "million": 6, "m": 6, "mm": 6, "mn": 6,
    "mln": 6, "mio": 6, "crore": 7, "billion": 9, "bn": 9, "bln": 9, "b": 9, "trillion": 12,
    "tn": 12,
}  # fmt: skip
_UNITS = {
    "B": "byte", "kB": "kb kib kilobyte kibibyte", "MB": "mb mib megabyte mebibyte",
    "GB": "gb gib gigabyte gibibyte", "TB": "tb tib terabyte tebibyte", "ms": "ms millisecond",
    "s": "sec second", "min": "min minute", "h": "hr hour", "day": "day", "week": "week",
    "month": "month", "year": "yr year", "km": "km kilometre kilometer", "mile": "mile",
    "kg": "kg kilogram", "mg": "mg milligram", "g": "g gram", "µg": "mcg microgram",
    "t": "tonne ton", "oz": "oz ounce", "inch": "inch inches", "yd": "yd yard",
    "lb": "lb", "ml": "ml millilitre milliliter", "l": "litre liter", "m": "metre meter",
    "cm": "cm centimetre centimeter", "mm": "mm millimetre millimeter", "ft": "ft foot feet",
    "%": "% percent", "$": "$ dollar usd", "€": "€ euro eur", "£": "£ gbp", "¥": "¥ yen jpy",
    "₹": "₹ rupee inr", "CHF": "chf", "bps": "bp basis", "cents": "cent ¢",
    "kW": "kw kilowatt", "MW": "mw megawatt", "GW": "gw gigawatt", "kWh": "kwh", "MWh": "mwh",
    "GWh": "gwh", "TWh": "twh", "°C": "°c", "°F": "°f",
}  # fmt: skip
MONEY = ("$", "€", "£", "¥", "₹", "CHF")
CURRENCY = r"(?:(?:US|HK|[ACRS])?\$|[€£¥₹]|USD|EUR|GBP|JPY|INR|CHF)"
_UNIT_OF = {
    word + plural: unit
    for unit, words in _UNITS.items()
    for word in words.split()
    for plural in ("", "s")
}
_ALSO_MONEY = {
    "pound": "£", "sterling": "£", "franc": "CHF", "yuan": "¥", "rmb": "¥", "cny": "¥",
}  # fmt: skip
_WORD = "|".join(sorted(_CARDINALS, key=len, reverse=True))
_CJK_SCALE = "[十百千万萬亿億兆]"
_CJK_PART = rf"(?:\d[\d.,]{{0,20}} ?{_CJK_SCALE}|[〇零一二两兩三四五六七八九]|{_CJK_SCALE})"
_FRACTIONS = {"half": "0.5", "quarter": "0.25", "quarters": "0.75"}
_FRACTION = r"(?<!-)(?<!and a )(?:half[- ]a|quarter of a|three[- ]quarters of a|(?<=\ba )half)"
_AND_A_HALF = r" and a half(?= (?:million|billion|trillion)\b)"
_NUMBER = re.compile(
    rf"(?P<cjk>{_CJK_PART}{{1,20}}(?:(?<={_CJK_SCALE})\d{{1,4}}(?![\d.,]))?"
    r"(?:点[〇零一二三四五六七八九]++(?![十分]))?)"
    rf"|(?i:\b(?P<and_a_half>\d{{1,3}}|{_WORD}){_AND_A_HALF})"
    r"|(?P<digits>\d{1,3}(?:[ '’_]\d{3})+(?![\d])(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![\w.)])\.\d+)"
    rf"|(?i:\b(?P<fraction>{_FRACTION})(?=[- ](?:million|billion|trillion)\b))"
    rf"|(?i:\b(?P<words>(?:{_WORD})(?:(?: hundred(?: and)?)?[- ](?:{_WORD})){{0,2}})\b)"
)
_MONEY_BEFORE = re.compile(rf"({CURRENCY}) ?[(\-−]?$")
# "1.5 to 2 million": the first number may share the scale and the unit of the second.
_RANGE = re.compile(r" ?(?:[-–~到至和或与]|[^\W\d\u3400-\u9fff]{1,4}) ?[$€£]?\d[\d.,]*")
_HOURS = re.compile(r"(?i)[-‐‑–·/ ]?h(ours?|rs?)?\b")
_HEDGE = re.compile(
    r"(?i)(about|around|roughly|approximately|nearly|almost|over|under|than|some|~|[约約近]为?)"
    r" ?[$€£]?$"
)
_NAME_BEFORE = re.compile(r"[A-Za-z_]$(?<!\b[vV])")
_VERSION_BEFORE = re.compile(
    r"(\b(v|[Vv]ersion|[Rr]elease|in|since|until|before|after)|\w [A-Z]\w+) ?$"
)


@dataclass(frozen=True)
class Number:
    written: str
    digits: frozenset[str]  # what it may mean before any scale: 2.000 is two, or two thousand
    values: frozenset[str]
    scaled: bool  # by a word such as "million"
    unit: str
    counts: frozenset[str]  # the stems of the next words
    in_name: bool  # as in FTS5
    unsure: bool  # it may be a word or a name, like "3M", or Chinese 一
    hedged: bool
    may_be_version: bool
    after: str  # the text that follows it

    @property
    def may_have_scale(self) -> bool:
        """Whether a word follows that was not read, and may be another language's scale. A short
        text passes for English, so that is not known from its language."""
        priced = re.match(rf" ?[^\W\d]{{1,3}}\.? ?{CURRENCY}(?! ?\d)", self.after)
        return not self.scaled and bool(priced or locales.scales().at_start(self.after.lstrip())[0])

    @property
    def is_exact_numeral(self) -> bool:
        """十 and 千万 are also words, and 三百多 is a guess, but 三百 is only a number."""
        is_numeral = re.match(f"[二两兩三四五六七八九]{_CJK_SCALE}", self.written)
        return bool(is_numeral) and not (self.hedged or self.after.startswith(("多", "余")))

    @property
    def in_words(self) -> bool:
        return not re.search(r"\d", self.written)


def currencies(text: str) -> set[str]:
    """All that a text may be naming, with or without an amount."""
    words = re.findall(r"[$€£¥₹]|[a-z]+", text.lower())
    named = {_UNIT_OF.get(word) or _ALSO_MONEY.get(word.removesuffix("s")) for word in words}
    return {unit for unit in MONEY if unit in named}


def numbers(text: str, language: str = ENGLISH) -> Iterator[Number]:
    return (number for _, _, number in located(text, language))


def located(text: str, language: str) -> Iterator[tuple[int, int, Number]]:
    found = [(*match.span(), _digits(match)) for match in _NUMBER.finditer(text)]
    if language != ENGLISH:
        spelled = locales.number_words(language).found_in(re.sub("[\u3400-\u9fff]", " ", text))
        found += [(start, end, set(map(str, values))) for start, end, values in spelled]
    for start, end, digits in found:
        before, after = text[max(0, start - 20) : start], text[end : end + 80]
        yield start, end, _number(before, text[start:end], after, digits, language)


def _number(before: str, written: str, after: str, digits: set[str], language: str) -> Number:
    foreign, money = language != ENGLISH, _MONEY_BEFORE.search(before)
    digits = digits | _other_readings(written, after, digits)
    in_range = _RANGE.match(after)
    rest = after[in_range.end() if in_range else 0 :].removeprefix(")")
    powers, sure, rest = _scale(rest, money=bool(money), foreign=foreign)
    scaled = sure and not in_range
    unit = (
        _UNIT_OF["$" if "$" in money[1] else money[1].lower()]
        if money
        else _unit(before, written, rest, foreign)
    )
    if written[0].isdigit():
        unsure = not unit and bool(re.match(r"-?[A-Z]\b", after))
    else:  # "over half a million" is no exact figure
        is_vague = written.endswith(" a") and bool(_HEDGE.search(before))
        unsure = foreign or not written.isascii() or is_vague
    return Number(
        written,
        frozenset(digits),
        frozenset({*scaled_by(digits, powers), *(() if scaled else digits)}),
        scaled or bool(re.search(rf"\d ?{_CJK_SCALE}", written)),
        unit,
        counts=frozenset(stems(" ".join(re.split("[,.;:|]", after)[0].split()[:2]))),
        in_name=written[0].isdigit() and not money and bool(_NAME_BEFORE.search(before)),
        unsure=unsure,
        hedged=bool(_HEDGE.search(before)),
        may_be_version=not (unit or powers) and bool(_VERSION_BEFORE.search(before)),
        after=after[:30],
    )


def _other_readings(written: str, after: str, digits: set[str]) -> set[str]:
    if re.fullmatch(r"(1\d|20)\d0", written) and re.match(r"['’]?s\b", after):
        return {written[2:]}  # the 1990s are the 90s
    if written.endswith("千") and after.startswith(("克", "米", "瓦")):
        return set(scaled_by(digits, [-3]))  # 千 is also the "kilo" of a unit
    if re.match("(?i) and a half", after) and len(digits) == 1 and min(digits).isdigit():
        return {f"{min(digits)}.5"}  # which others give as 2.5, or as 2 years and 6 months
    if clipped := re.search("([百千万萬])[一二三四五六七八九]$", written):  # 三万五 is 三万五千
        return {_cjk_value(written + "十百千千"["百千万萬".index(clipped[1])])}
    return set()


def _scale(text: str, *, money: bool, foreign: bool) -> tuple[set[int], bool, str]:
    """The scale that follows a number, whether it surely is one, and the text with its unit."""
    rest = text.lstrip(" -")
    length, powers = scale_at_start(rest, foreign=foreign)
    word, priced = rest[:length].lower(), money or re.match(rf"\.? ?{CURRENCY}", rest[length:])
    if powers and (priced or length > 3 or word in ("bn", "mn") or not word.isascii()):
        return powers, True, rest[length:]
    # "5 m" is a length, and "5m" may be.
    return powers if length > 2 or rest == text else set(), False, rest


def scale_at_start(text: str, *, foreign: bool) -> tuple[int, set[int]]:
    """The length of a scale such as "million", and the powers of ten that it may stand for."""
    length, powers = locales.scales().at_start(text) if foreign else (0, set())
    word = re.match(r"(?i)([a-z]{5,}?)s\b|([a-z]+)(?![^\W\d])", text)
    if word and word.end() >= length and (english := SCALES.get((word[1] or word[2]).lower())):
        length, powers = word.end(), powers | {english}
    if powers and max(powers) <= 3:
        more, further = scale_at_start(text[length + 1 :], foreign=foreign)
        if more > 3:  # "hundred thousand"
            return length + 1 + more, {a + b for a in powers for b in further}
    return length, powers


def _unit(before: str, written: str, text: str, foreign: bool) -> str:
    if before.endswith(("百分之", " %")) and foreign:
        return "%"
    text = re.sub(r"^\.? (?:de |d')?(?![A-Z][a-z]+ [a-z])", "", text)  # as after "Mio."
    word = re.match(r"[^\W\d]+|%|°[CF]|[$€£](?! ?\d)", text)
    unit = _UNIT_OF.get(word[0].lower(), "") if word else ""
    if word and unit in ("kW", "MW", "GW") and _HOURS.match(text, word.end()):
        return f"{unit}h"
    if not unit and foreign and len(meanings := locales.units().at_start(text)[1]) == 1:
        (unit,) = meanings
    return "" if unit == "year" and re.fullmatch(r"\d{4}", written) else unit  # as in 2023年


def scaled_by(values: Iterable[str], powers: Iterable[int]) -> Iterator[str]:
    return (plain(Decimal(v).scaleb(power)) for power in powers for v in values if v.count(".") < 2)


def plain(value: Decimal) -> str:
    return f"{value.normalize():f}"


def _digits(match: re.Match[str]) -> set[str]:
    if match["digits"]:
        return _digit_values(match["digits"])
    if whole := match["and_a_half"]:
        return {f"{int(whole) if whole.isdigit() else _word_value(whole)}.5"}
    if fraction := match["fraction"]:
        return {_FRACTIONS.get(word, "") for word in re.split("[- ]", fraction.lower())} - {""}
    return {_cjk_value(match["cjk"]) if match["cjk"] else _word_value(match["words"])}


def _digit_values(digits: str) -> set[str]:
    digits = re.sub(r"^\.", "0.", re.sub("[ '’_]", "", digits)[:40].rstrip(".,"))
    values = set()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?", digits):
        values.add(digits.replace(",", ""))
    elif re.fullmatch(r"\d+,\d+", digits):
        values.add(digits.replace(",", "."))
    elif "," not in digits:
        values.add(digits)
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", digits):
        values.add(digits.replace(".", "").replace(",", "."))
    return {without_zeros(value) for value in values or re.split(",", digits)}


def without_zeros(value: str) -> str:
    # 5.0 is 5 and 3.35.0 is 3.35, but whether 3.10 is 3.1 depends on the words around it.
    return re.sub(r"^0+(?=\d)|(\.0+)+$", "", value)


def _word_value(words: str) -> str:
    total = 0
    for word in re.findall("[a-z]+", words.lower()):
        total = total * 100 if word == "hundred" else total + _CARDINALS.get(word, 0)
    return str(total)


def _cjk_value(written: str) -> str:
    """三百二十 is 320, 1亿2000万 is 120,000,000, and 二〇二三 is 2023."""
    written, _, decimals = written.partition("点")
    fraction = Decimal("0." + "".join(str(int(unicodedata.numeric(one))) for one in decimals))
    terms: list[Decimal] = []  # in falling order, each already scaled
    pending = last_size = Decimal(0)
    for token in re.findall(r"\d[\d.,]*|\S", written):
        if token[0].isascii():
            pending = Decimal(re.sub(r",|\.(?=.*\.)", "", token))
        elif (size := Decimal(unicodedata.numeric(token, 2))) < 10:  # Unicode gives 两 no value
            pending = 10 * pending + size
        elif not pending and terms and last_size < size <= terms[-1]:  # 4,210百万
            terms[-1], last_size = terms[-1] * size, size
        else:
            last_size = size
            smaller = sum(term for term in terms if term < size)
            terms = [term for term in terms if term >= size] + [((smaller + pending) or 1) * size]
            pending = Decimal(0)
    return plain(sum(terms, pending + fraction))
