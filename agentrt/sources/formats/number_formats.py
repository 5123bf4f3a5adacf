"""Shows a value as a spreadsheet does, so that 0.125 is quoted as the 12.5% that was seen."""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction
from functools import cache

_TOKEN = re.compile(r'(?i)"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|([ymdhs])\1*|.')
_CONDITIONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq,
    "<>": operator.ne,
}  # fmt: skip
_DIGITS = ("0", "#", "?")
_DATE_PARTS = {
    "yy": "%y", "yyyy": "%Y", "m": "%-m", "mm": "%m", "mmm": "%b", "mmmm": "%B", "d": "%-d",
    "dd": "%d", "ddd": "%a", "dddd": "%A", "h": "%-H", "hh": "%H", "s": "%-S", "ss": "%S",
    "am/pm": "%p",
}  # fmt: skip
# These stand for "as is usual on the reader's machine".
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}


def displayed(value: object, code: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.15g}"), _sections(code or "General")).strip()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if "s" in code else "")
    if isinstance(value, date | time):
        return _date(value, _sections(_LOCAL_DATES.get(code, code))[0])
    return "" if value is None else str(value)


@cache
def _sections(code: str) -> list[list[str]]:
    """The tokens for positive numbers, then those for negative ones and for zero."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.finditer(code):
        if token[0] == ";":
            sections.append([])
        else:
            sections[-1].append(token[0])
    return sections[:3]


def _literal(token: str) -> str:
    if token[0] == "[":  # a colour, a condition, or a currency with its locale: [$€-407]
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": ""}.get(token[0], token)


def _section(value: Decimal, sections: list[list[str]]) -> tuple[list[str], str]:
    """The one that applies, and the sign that it does not write itself."""
    sign = "-" if value < 0 else ""
    tests = [re.search(r"\[([<>=]+)(-?\d+\.?\d*)\]", "".join(tokens)) for tokens in sections]
    if any(tests):
        for tokens, test in zip(sections, tests, strict=True):
            if not test or _CONDITIONS.get(test[1], operator.eq)(value, Decimal(test[2])):
                own = sign and any(_literal(token) in ("-", "(") for token in tokens)
                return tokens, "" if own else sign
    if value < 0 and len(sections) > 1:
        return sections[1], ""
    return sections[2 if value == 0 and len(sections) > 2 else 0], sign


def _number(value: Decimal, sections: list[list[str]]) -> str:
    tokens, sign = _section(value, sections)
    value = abs(value).scaleb(2 * tokens.count("%"))
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places or (not value and all(tokens[at] == "?" for at in places)):
        shown = dict.fromkeys(("general", "@"), f"{value.normalize():f}") | {"?": ""}
        return sign + "".join(shown.get(token.lower(), _literal(token)) for token in tokens)
    start, end = places[0] - (tokens[places[0] - 1] == "." and places[0] > 0), places[-1] + 1
    if denominator := re.match(r"/?[1-9]\d*", "".join(tokens[end:])):  # as in ?/4
        end += len(denominator[0]) if "/" in [*tokens[start:end], denominator[0][0]] else 0
    while tokens[end : end + 1] == [","]:  # each drops three digits
        value, end = value.scaleb(-3), end + 1
    before, after = ("".join(map(_literal, side)) for side in (tokens[:start], tokens[end:]))
    return (
        sign
        + before
        + _digits(value, "".join(map(_literal, tokens[start:end])).rstrip(","))
        + after
    )


def _digits(value: Decimal, pattern: str) -> str:
    if "/" in pattern:
        top, _, bottom = pattern.partition("/")
        fixed = int(bottom) if bottom.isdecimal() else 0
        if fixed:
            value = Decimal(round(value * fixed)) / fixed
        whole = int(value) if " " in top else 0
        if fixed and value != whole:
            return f"{whole or ''} {round((value - whole) * fixed)}/{fixed}".strip()
        part = Fraction(value - whole).limit_denominator(10 ** len(bottom) - 1)
        return f"{whole or ''} {part or ''}".strip() or "0"
    mantissa, exponent, _ = pattern.upper().partition("E")
    integer, _, fraction = mantissa.partition(".")
    decimals = sum(map(fraction.count, _DIGITS))
    with localcontext(rounding=ROUND_HALF_UP):
        text = f"{value:{',' * (',' in integer)}.{decimals}{'E' if exponent else 'f'}}"
    if exponent:
        return re.sub(r"(?<=E[+-])(?=\d$)", "0", text)
    whole_part, _, rest = text.partition(".")
    rest = rest.rstrip("0").ljust(fraction.count("0"), "0")
    whole_part = whole_part.zfill(integer.count("0"))
    if re.search(r"[^#0?,]", integer) and "," not in integer:  # as in a telephone number
        digits = list(whole_part)
        filled = [(digits.pop() if digits else "") if c in _DIGITS else c for c in integer[::-1]]
        whole_part = "".join(digits + filled[::-1])
    return f"{whole_part}.{rest}" if rest else whole_part


def _date(value: date | time, tokens: list[str]) -> str:
    moment = datetime.combine(date(1900, 1, 1), value) if isinstance(value, time) else value
    names = [token.lower() for token in tokens]
    parts = [name for name in names if name in _DATE_PARTS]
    if not parts:
        return value.isoformat()
    text, seen = "", 0
    for token, name in zip(tokens, names, strict=True):
        if code := _DATE_PARTS.get(name):
            before, after = parts[seen - 1] if seen else "", "".join(parts[seen + 1 : seen + 2])
            if name in ("m", "mm") and (before.startswith("h") or after.startswith("s")):
                code = "%M"
            seen += 1
        text += (
            moment.strftime(code.replace("H", "I" if "am/pm" in parts else "H"))
            if code
            else _literal(token)
        )
    return text
