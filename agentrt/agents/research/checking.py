"""Checks a claim against its evidence, with no model.

A veto is for what a faithful sentence cannot change: numbers, dates, quoted words and addresses.
Names and ordinary words can be fairly paraphrased, so missing ones are only a doubt.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from agentrt.agents.research import figures
from agentrt.sources.passages import Passage
from agentrt.sources.words import STOP_WORDS, stems

LEAST_COVERAGE = 0.6  # of a claim's content words
_QUOTED = re.compile(
    r'(?<!\w)"([^"]+)"|[“„]([^“”]+)[”“]|«([^»]+)»|「([^」]+)」|『([^』]+)』'
    # Single quotes count around two words or more, and an apostrophe does not end them.
    r"|(?<!\w)[‘']((?:[^‘’'\s]+ )+(?:[^‘’']|(?<=\w)[’'](?=\w))+)[’'](?!\w)"
)
_SPEECH = re.compile(
    r"(?i)(\b(said|says?|wrote|writes?|stat(e[sd]|ing)|call(s|ed) \w+|quoted?|"
    r"warn(s|ed)|reads?|as)\b,?|:) ?$"
)
_ADDRESS = re.compile(r"(?i)\b(?:https?://|www\.)[^\s<>\"'`)\]]+")
_NAME = re.compile(r"`[^`]+`|(?<=[^.!?:] )[A-ZÀ-ÖØ-Þ][\w-]*|\b\w+_\w+|\b[A-Za-z]+\d\w*")


@dataclass(frozen=True)
class Check:
    vetoes: tuple[str, ...] = ()  # any one of these means that the claim fails
    doubts: tuple[str, ...] = ()  # for a critic to weigh


def check_claim(claim: str, passages: Sequence[Passage | str]) -> Check:
    """Compare a claim with the passages that it cites. This cannot see negation or word order."""
    passages = [passages] if isinstance(passages, str) else passages
    if not passages or not claim.strip():
        return Check(vetoes=("it cites no passage" if claim.strip() else "it is empty",))
    evidence = _normal("\n".join(p if isinstance(p, str) else p.context for p in passages))
    sources = " ".join(p.source for p in passages if isinstance(p, Passage))
    claim = _normal(claim)
    known = {url.rstrip(".,;:/") for url in _ADDRESS.findall(f"{evidence} {sources}")}
    vetoes = [
        f"the address {url} is not in its evidence"
        for url in _ADDRESS.findall(claim)
        if url.rstrip(".,;:/") not in known
    ]
    claim = _ADDRESS.sub(" ", claim)
    doubts = _wording(claim, evidence)
    for wrong, doubtful in (_quotations(claim, evidence), _figures(claim, evidence)):
        vetoes, doubts = vetoes + wrong, doubts + doubtful
    return Check(tuple(dict.fromkeys(vetoes)), tuple(doubts))


def _normal(text: str) -> str:
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>", text)  # or 2³¹ would become 231
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"[^\S\n]+", " ", re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text))


def _quotations(claim: str, evidence: str) -> tuple[list[str], list[str]]:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))

    vetoes, doubts = [], []
    quotations = list(_QUOTED.finditer(claim))
    source = letters(evidence) if quotations else ""
    for found in quotations:
        words = next(filter(None, found.groups()))
        if any(letters(piece) not in source for piece in re.split(r"\.\.\.|\[[^\]]*\]", words)):
            if _is_title(words) and not _SPEECH.search(claim[: found.start()][-60:]):
                doubts.append(f'the title "{words}" is not in its evidence')
            else:
                vetoes.append(f'the quotation "{words}" is not in its evidence')
    return vetoes, doubts


def _is_title(words: str) -> bool:
    """Quotation marks also go around the name of a work, which is a name and not a quotation."""
    content = [word for word in words.split() if len(word) > 3 and word not in STOP_WORDS]
    return (
        words[0].isupper()
        and not words.isupper()
        and not any(word[0].islower() for word in content)
    )


def _figures(claim: str, evidence: str) -> tuple[list[str], list[str]]:
    vetoes, doubts = [], []
    known_dates, undated = figures.dates(evidence)
    known = figures.stated(undated) | {date.year for date in known_dates}
    days = {day for date in known_dates for day in date.days}
    days |= {(month, 0) for month in figures.months(evidence) | {month for month, _ in days}}
    claimed_dates, claim = figures.dates(claim)
    for date in claimed_dates:
        if not date.days & days or (date.year and date.year not in known):
            vetoes.append(f"the date {date.written} is not in its evidence")
    # A date in another language's words still has its numbers in the claim.
    if not claim.isascii():
        known |= {str(part) for day in days for part in day}
    known |= {str(day) for _, day in days if day and claimed_dates}  # "3 to 5 May"
    units: dict[str, set[str]] = {}
    counted: set[str] = set()
    for number in figures.numbers(undated):
        counted |= number.counts
        for value in number.values:
            units.setdefault(value, set()).add(number.unit)
    for number in figures.numbers(claim):
        if number.in_name or (number.written.lower() in ("one", "zero") and not number.unit):
            continue
        given = {unit for value in number.values for unit in units.get(value, ())}
        if number.values & known and not (number.unit and given and not given & {number.unit, ""}):
            continue
        if number.derived:
            doubts.append(f"{number.written} is marked as derived, so check the arithmetic")
        elif number.values & known:
            vetoes.append(
                f"its evidence has {number.written} in "
                f"{' and '.join(sorted(given))}, not {number.unit}"
            )
        elif number.written.lower() in ("two", "three") and not (
            number.unit or number.counts & counted
        ):
            # "The two designs": a writer's own count, of something that the evidence does not
            # count.
            doubts.append(f"the count '{number.written}' is not in its evidence")
        elif number.hedged and any(
            figures.rounds_to(value, known - {""}) for value in number.values
        ):
            doubts.append(f"{number.written} is rounded")
        else:
            vetoes.append(f"the number {number.written} is not in its evidence")
    return vetoes, doubts


def _wording(claim: str, evidence: str) -> list[str]:
    known = stems(evidence).keys()
    names = dict.fromkeys(
        name for name in _NAME.findall(figures.dates(claim)[1]) if stems(name).keys() - known
    )
    doubts = [f"names that are not in its evidence: {', '.join(names)}"] if names else []
    words = {stem: word for stem, word in stems(claim).items() if not word[0].isdigit()}
    absent = [word for stem, word in words.items() if stem not in known]
    if len(absent) > (1 - LEAST_COVERAGE) * len(words):
        doubts.append(f"words that are not in its evidence: {', '.join(absent)}")
    return doubts
