"""Checks a claim against its evidence, with no model.

A veto is for what a faithful sentence cannot change: numbers, dates, quoted words and addresses.
Names and ordinary words can be fairly paraphrased, so missing ones are only a doubt.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import PurePosixPath

from agentrt.agents.research.citations import figures, formulas
from agentrt.agents.research.citations.evidence import Evidence
from agentrt.agents.research.citations.figures import Fault
from agentrt.sources import dates, locales
from agentrt.sources.passages import Passage
from agentrt.sources.words import STOP_WORDS, plain_digits, plain_years, stems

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
_BARE_ADDRESS = re.compile(
    r"(?<![\w.+-])(?:[\w.+-]{1,64}@[\w-]+(?:\.[a-z][\w-]+)+"
    r"|(?:[\w-]+\.)+(?:com|org|net|gov|edu)\b(?:/[\w/-]*\w(?![\w.]*\w))?)",
    re.ASCII,
)
# With several scales, as in 79조 1,000억. These are read as the Chinese numerals that they are.
_KOREAN_AMOUNT = re.compile(r"\d[십백천만억조](?:(?: ?\d[\d,]{0,5})?[십백천만억조])+")
_KOREAN_SCALES = str.maketrans("십백천만억조", "十百千万億兆", " ")
_SEASON = re.compile(r"\b(1\d|20)(\d\d)[-–/](\d\d)(?![-/\d])")  # 1998-99
_FISCAL = re.compile(r"(?i)\b(?:FY|fiscal(?: year)?) ?['’]?\d{2,4}")
NAME = re.compile(r"`[^`]+`|(?<=[^.!?:] )[A-ZÀ-ÖØ-Þ][\w-]*|\b\w+_\w+|\b[A-Za-z]+\d\w*")


@dataclass(frozen=True)
class Check:
    vetoes: tuple[str, ...] = ()  # any one of these means that the claim fails
    doubts: tuple[str, ...] = ()  # for a critic to weigh


def check_claim(claim: str, passages: Sequence[Passage | str]) -> Check:
    """Compare a claim with the passages that it cites. This cannot see negation or word order."""
    found = list(faults(claim, [passages] if isinstance(passages, str) else passages))
    vetoes = [fault.reason for fault in found if fault.vetoes]
    doubts = [fault.reason for fault in found if not fault.vetoes]
    return Check(tuple(dict.fromkeys(vetoes)), tuple(dict.fromkeys(doubts)))


def faults(claim: str, passages: Sequence[Passage | str]) -> Iterator[Fault]:
    if not passages or not claim.strip():
        yield Fault(True, "it cites no passage" if claim.strip() else "it is empty")
        return
    parts = [("", p) if isinstance(p, str) else (_headings(p), p.text) for p in passages]
    parts = [(_normal(headings), _normal(text)) for headings, text in parts]
    whole = "\n".join(part for pair in parts for part in pair)
    sources = " ".join(p.source for p in passages if isinstance(p, Passage))
    claim = _normal(claim)
    known = {url.rstrip(".,;:/") for url in _ADDRESS.findall(f"{whole} {sources}")}
    for url in _ADDRESS.findall(claim):
        if url.rstrip(".,;:/") not in known:
            yield Fault(True, f"the address {url} is not in its evidence", "quotation")
    claim = _ADDRESS.sub(" ", claim)
    yield from _bare_addresses(claim, f"{whole} {sources}")
    evidence = Evidence([(_years(headings), _years(text)) for headings, text in parts])
    translated = any(is_translation(claim, text) for _, text in parts)
    yield from _wording(claim, whole, translated)
    yield from _quotations(claim, whole, translated)
    fiscal = set(re.findall(r"\d{4}", " ".join(map(_years, _FISCAL.findall(claim)))))
    own = translated or len(evidence.languages) > 1  # a short claim is the easier to mistake
    language = locales.language(claim) if own else min(evidence.languages)

    def of_figures(text: str) -> list[Fault]:
        return list(figures.faults(_years(text), language, evidence, fiscal))

    stated, of_formulas = formulas.split(claim, language, of_figures)
    yield from (*of_formulas, *of_figures(stated))


def _bare_addresses(claim: str, evidence: str) -> Iterator[Fault]:
    """Amazon.com and java.net are names, which may be put in other words."""

    def is_given(text: str) -> bool:
        return bool(re.search(rf"(?ia)(?<![\w-]){re.escape(text)}(?![\w-])", evidence))

    for address in filterfalse(is_given, _BARE_ADDRESS.findall(claim)):
        is_name = not re.search("[@/]", address) and all(map(is_given, address.split(".")[:-1]))
        yield Fault(not is_name, f"the address {address} is not in its evidence", "quotation")


def _headings(passage: Passage) -> str:
    """A file's name often gives the only year that its tables do not."""
    name = "" if "://" in passage.source else PurePosixPath(passage.source).stem
    # 2010-11 would be read as two years, or as a year and a number.
    date = re.sub(
        r"^(\d{4})-(\d\d)$", lambda m: f"{dates.MONTHS[int(m[2]) - 1]} {m[1]}", passage.date
    )
    about = f"{passage.publisher}\n{date}"
    return f"{about}\n{passage.title}\n{name.replace('_', ' ')}\n{passage.heading}"


def is_translation(claim: str, text: str) -> bool:
    """A language is sometimes mistaken, so the two must also have few words in common."""
    if locales.language(claim) == locales.language(text):
        return False
    ordinary = re.findall(r"\b(?![A-Z])[^\W\d]{2,}", _QUOTED.sub(" ", claim))
    return _shared(" ".join(ordinary), text) <= 0.3


def _shared(words: str, text: str) -> float:
    own = stems(words).keys()
    return len(own & stems(text).keys()) / max(len(own), 1)


def _normal(text: str) -> str:
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>", text)  # or 2³¹ would become 231
    text = re.sub(
        r"(\d*) ?([¼½¾])", lambda m: f" {m[1] or 0}{str(unicodedata.numeric(m[2]))[1:]}", text
    )
    text = unicodedata.normalize("NFKC", text).translate({0x66B: ".", 0x66C: ",", 0x66A: "%"})
    text = _KOREAN_AMOUNT.sub(lambda amount: amount[0].translate(_KOREAN_SCALES), text)
    return re.sub(r"[^\S\n]+", " ", plain_digits(text))


def _years(text: str) -> str:
    """FY23 is 2023, and 2018-19 ends in 2019."""
    text = re.sub(r"(?<=\d) (?=[-–/]\d)", "", plain_years(text))
    return _SEASON.sub(lambda m: f"{m[0][:4]} to {m[1]}{m[3]}" if m[3] > m[2] else m[0], text)


def _quotations(claim: str, evidence: str, translated: bool) -> Iterator[Fault]:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))

    quotations = list(_QUOTED.finditer(claim))
    source = letters(evidence) if quotations else ""
    for found in quotations:
        words = next(filter(None, found.groups()))
        if all(letters(piece) in source for piece in re.split(r"\.\.\.|\[[^\]]*\]", words)):
            continue
        if _is_title(words) and not _SPEECH.search(claim[: found.start()][-60:]):
            yield Fault(False, f'the title "{words}" is not in its evidence', "quotation")
        elif translated and not _is_in_language_of(words, evidence, claim):
            yield Fault(False, f'the quotation "{words}" can only be a translation', "quotation")
        else:
            yield Fault(True, f'the quotation "{words}" is not in its evidence', "quotation")


def _is_in_language_of(words: str, evidence: str, claim: str) -> bool:
    """Then a quotation claims to be the source's own words. Short ones all pass for English."""
    own = locales.language(words)
    unlike_claim = locales.language(claim) == locales.ENGLISH or own == locales.language(evidence)
    return _shared(words, evidence) > 0.5 or (own != locales.ENGLISH and unlike_claim)


def _is_title(words: str) -> bool:
    """Quotation marks also go around the name of a work, which is a name and not a quotation."""
    content = [word for word in words.split() if len(word) > 3 and word not in STOP_WORDS]
    return (
        words[0].isupper()
        and not words.isupper()
        and not any(word[0].islower() for word in content)
    )


def _wording(claim: str, evidence: str, translated: bool) -> Iterator[Fault]:
    if translated:
        yield Fault(
            False, "its evidence is in another language, so code could not compare words", "wording"
        )
        return
    known = stems(evidence).keys()
    names = [name for name in NAME.findall(dates.dates(claim)[1]) if stems(name).keys() - known]
    if names:
        yield Fault(
            False,
            f"names that are not in its evidence: {', '.join(dict.fromkeys(names))}",
            "wording",
        )
    words = {stem: word for stem, word in stems(claim).items() if not word[0].isdigit()}
    absent = [word for stem, word in words.items() if stem not in known]
    if len(absent) > (1 - LEAST_COVERAGE) * len(words):
        yield Fault(False, f"words that are not in its evidence: {', '.join(absent)}", "wording")
