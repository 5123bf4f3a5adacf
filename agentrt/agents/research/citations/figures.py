"""Compares a claim's numbers, dates and times with its evidence.

Only what code has understood, and found absent, is vetoed. Where it may have misread a language,
a scale or a name, it raises a doubt.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from agentrt.agents.research.citations.evidence import Evidence, Figure
from agentrt.agents.research.citations.numbers import MONEY, Number, numbers, plain, scaled_by
from agentrt.agents.research.citations.scales import stated_scales
from agentrt.sources import dates
from agentrt.sources.locales import ENGLISH

LARGEST_WORD = 12  # a number up to this may be in a foreign text as a form of a word that we lack
_SCALE_NAMES = {3: "thousands", 6: "millions", 9: "billions"}


class Fault(NamedTuple):
    vetoes: bool  # or else it is a doubt
    reason: str
    about: Literal["figure", "date", "quotation", "wording"] = "figure"


def faults(claim: str, language: str, evidence: Evidence, fiscal: set[str]) -> Iterator[Fault]:
    """`fiscal` has the years that the claim calls fiscal ones."""
    foreign = language != ENGLISH
    all_english = evidence.languages | {language} == {ENGLISH}
    claimed_dates, claim = dates.dates(claim, foreign=foreign)
    for date in claimed_dates:
        if not evidence.has_date(date):
            understood = all_english or bool(evidence.days)
            yield Fault(
                understood,
                f"the date {f'{date.written} {date.beside}'.strip()} is not in its evidence",
                "date",
            )
    # "3 to 5 May" has a day of its own, and so has a date in a language that was not understood.
    implied = set(evidence.implied)
    if foreign or not claim.isascii():
        implied |= {str(part) for day in evidence.days for part in day}
    elif claimed_dates:
        implied |= {str(day) for _, day in evidence.days if day}
    claimed_times, claim = dates.times(claim)
    for time in claimed_times:
        as_numbers = not evidence.minutes and time.parts <= evidence.values
        if time.written and not (time.minutes & evidence.minutes or as_numbers):
            understood = all_english or bool(evidence.minutes)
            yield Fault(understood, f"the time {time.written} is not in its evidence")
    scales = stated_scales(claim, foreign=foreign)
    for number in numbers(claim, language):
        if fault := _Comparison(number, foreign, scales, evidence, implied).fault():
            yield _of_year(fault, number, fiscal, evidence)


def _of_year(fault: Fault, number: Number, fiscal: set[str], evidence: Evidence) -> Fault:
    year = number.written
    if number.unit or not re.fullmatch(r"(1[89]|20)\d\d", year):
        return fault
    if year in fiscal and {str(int(year) - 1), str(int(year) + 1)} & evidence.values:
        return Fault(False, f"check which dates the fiscal year {year} covers", "date")
    return fault._replace(about="date")


def _trimmed(values: Iterable[str]) -> set[str]:
    return {plain(Decimal(value)) if value.count(".") == 1 else value for value in values}


def _decimals(values: Iterable[str]) -> list[Decimal]:
    return [Decimal(value) for value in values if value.count(".") < 2]


def _is_article(number: Number) -> bool:
    return number.in_words and number.values <= {"0", "1"}


class _Comparison:
    """Of one number of a claim. `scales` are those of a note in the claim, as in "in millions"."""

    def __init__(
        self, number: Number, foreign: bool, scales: set[int], evidence: Evidence, implied: set[str]
    ) -> None:
        self._number, self._foreign, self._evidence = number, foreign, evidence
        self._implied, self._money = implied, number.unit in MONEY
        self._values = _trimmed(
            [*number.values, *scaled_by(number.digits, () if number.scaled else scales)]
        )

    def fault(self) -> Fault | None:
        number, written = self._number, self._number.written
        if number.in_name or (_is_article(number) and (number.unsure or not number.unit)):
            return None
        conflicts = [
            self._conflict(figure) for figure in self._evidence.figures if self._equals(figure)
        ]
        if None in conflicts or (not conflicts and self._is_implied()):
            return None
        if conflicts:
            return min(filter(None, conflicts))  # a doubt before a veto
        doubt = self._unknown_scale() or self._unknown_word() or self._rounding()
        return Fault(not doubt, doubt or f"the number {written} is not in its evidence")

    def _equals(self, figure: Figure) -> bool:
        values = _trimmed(figure.number.values) | figure.scaled_values(money=self._money)
        return bool(self._values & values)

    def _is_implied(self) -> bool:
        parts = self._number.written.split()  # "5 300-page books"
        return bool(self._values & self._implied) or (
            len(parts) > 1 and {*parts} <= self._evidence.values
        )

    def _conflict(self, figure: Figure) -> Fault | None:
        """How a figure of the same value says something else."""
        ours, theirs, scope = self._number, figure.number, figure.scope
        if ours.unit and theirs.unit and ours.unit != theirs.unit:
            # Across languages, a word may have been taken for a unit that it is not.
            sure = self._foreign == figure.foreign or {ours.unit, theirs.unit} <= {*MONEY}
            return Fault(
                sure and not ours.unsure,
                f"its evidence has {ours.written} in {theirs.unit}, not {ours.unit}",
            )
        named = self._evidence.currencies
        if self._money and not theirs.unit and ours.unit not in named and (named or figure.foreign):
            sure = scope.in_table and bool(named) and not (self._foreign or figure.foreign)
            return Fault(sure, f"its evidence does not give {ours.written} in {ours.unit}")
        if self._values & figure.scaled_values(money=self._money):
            return None
        if ours.may_be_version and not ours.values & theirs.values:
            return Fault(True, f"its evidence has {theirs.written}, not {ours.written}")
        # In a table, what no scale binds is a price or an amount per share.
        if (
            self._money
            and scope.of_money
            and not ours.scaled
            and (scope.binding or not scope.in_table)
        ):
            names = " or ".join(_SCALE_NAMES.get(n, f"10^{n}") for n in sorted(scope.of_money))
            return Fault(scope.binding, f"its evidence gives {ours.written} in {names}")
        return None

    def _unknown_scale(self) -> str:
        ours = self._number
        unread = self._foreign and not (ours.scaled or ours.unit)
        for figure in self._evidence.figures:
            theirs = figure.number
            if _trimmed(ours.digits) & _trimmed(theirs.digits):
                unsure = (
                    unread or figure.lacks_scale or ours.may_have_scale or theirs.may_have_scale
                )
            else:
                unsure = bool(self._values & {*scaled_by(theirs.digits, _SCALE_NAMES)})
                unsure = unsure and theirs.may_have_scale
            if unsure:
                return f"code could not tell the scale of {ours.written}"
        return ""

    def _unknown_word(self) -> str:
        """The evidence may have it as a word, unless it counts the same thing differently."""
        number, in_foreign = self._number, self._evidence.languages != {ENGLISH}
        others = [f.number for f in self._evidence.figures if not _is_article(f.number)]
        same_unit = bool(number.unit) and any(other.unit == number.unit for other in others)
        smallest = min(_decimals(self._values), default=LARGEST_WORD + 1)
        same_thing = any(other.counts & number.counts for other in others)
        if number.unsure:
            possible = not (in_foreign and (same_unit or (same_thing and number.is_exact_numeral)))
        elif same_unit or same_thing:
            possible = False
        elif in_foreign:
            possible = number.in_words or smallest <= LARGEST_WORD
        else:  # "the two designs" is a writer's own count
            own_count = number.written.lower() in ("two", "three") and not number.unit
            possible = own_count or (self._foreign and smallest <= 2)
        return f"the count '{number.written}' is not in its evidence" if possible else ""

    def _rounding(self) -> str:
        """$4.2 billion is a fair way to say 4,210 million. "About 50" may be anything near it."""
        number = self._number
        known = _decimals(value for f in self._evidence.figures for value in self._readings(f))
        fraction = re.search(r"[.,](\d\d?)$", number.written)
        precise = (number.scaled or fraction) and not number.may_be_version
        last_place = Decimal(1).scaleb(-len(fraction[1]) if fraction else 0)
        for value in _decimals(self._values):
            margins = [Decimal(0)]
            if number.hedged:
                step = Decimal(1).scaleb(int(value.normalize().as_tuple().exponent))
                margins.append(min(step, value / 5) * Decimal("0.999"))
            for digits in filter(None, _decimals(number.digits if precise else ())):
                margins.append(min(value / digits * last_place / 2, value / 10))
            if any(abs(other - value) <= max(margins) for other in known):
                return f"{number.written} is rounded"
        return ""

    def _readings(self, figure: Figure) -> set[str]:
        if self._number.unit and figure.number.unit not in ("", self._number.unit):
            return set()
        guessed = _SCALE_NAMES if figure.lacks_scale and self._number.scaled else ()
        as_written = () if figure.scope.binding and self._money else figure.number.values
        return {
            *as_written,
            *figure.scaled_values(money=self._money),
            *scaled_by(figure.number.digits, guessed),
        }
