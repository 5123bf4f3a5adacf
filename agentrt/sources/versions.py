"""Passages that are copies of one text, or versions of it from different dates."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import filterfalse, groupby, pairwise
from typing import NamedTuple

from agentrt.sources.dates import MONTHS
from agentrt.sources.formats.dating import without_date
from agentrt.sources.passages import Passage
from agentrt.sources.words import tokens

VERSION = 0.6  # of their pairs of words that two versions share, with the figures left out
LEAST_SHARED = 12  # pairs of words: two writers may state a fact in the same few
_EDITION = re.compile(  # what the titles and file names of one document's versions differ in
    r"(?i)\.[a-z]{2,5}$|\(\d+\)|\d{4}(?:-\d\d){1,2}|\b(?:v|version|rev|revision)\.? ?[\d.]+"
    rf"|\b(?:old|new|final|draft|copy|revised|updated|current|edition|{'|'.join(MONTHS)})\b"
)
_NUMBERING = re.compile(rf"\d+|[a-z]|[ivx]+|{'|'.join(month[:3].lower() for month in MONTHS)}")
_OF_ITS_AGE = set(tokens("archive previous prior superseded obsolete backup latest"))


class _Shape(NamedTuple):
    """Of a text, without a line that gives its date."""

    pairs: set[tuple[str, str]]  # of neighbouring words
    figures: dict[tuple[str, str], set[str]]  # by the words on either side


@lru_cache(2048)
def _shape(text: str) -> _Shape:
    parts = tokens(without_date(text))
    runs = [[""], *(list(run) for _, run in groupby(parts, str.isdigit)), [""]]
    figures = defaultdict(set)
    for before, run, after in zip(runs, runs[1:], runs[2:], strict=False):
        if run[0].isdigit():
            figures[before[-1], after[0]].add(" ".join(run))
    return _Shape(set(pairwise(["", *filterfalse(str.isdigit, parts)])), figures)


@lru_cache(2048)
def _words(text: str) -> list[str]:
    """With their signs."""
    return [word.rstrip(".,;:") for word in text.casefold().split()]


def _share(one: set[tuple[str, str]], other: set[tuple[str, str]]) -> float:
    return len(one & other) / max(len(one | other), 1)


def is_copy(one: Passage, other: Passage) -> bool:
    """Word for word, since one word more may be a "not"."""
    return _words(one.text) == _words(other.text)


def is_reprint(one: Passage, other: Passage) -> bool:
    """Sites cut a text that they share at different places, so most of the shorter must do."""
    ours, theirs = _shape(one.text), _shape(other.text)
    places = ours.figures.keys() & theirs.figures.keys()
    agree = all(ours.figures[place] & theirs.figures[place] for place in places)
    least = max(VERSION * min(len(ours.pairs), len(theirs.pairs)), LEAST_SHARED)
    return agree and len(ours.pairs & theirs.pairs) >= least


def is_later(one: Passage, other: Passage) -> bool:
    """2024-03 is not known to be later than 2024."""
    known = min(len(one.date), len(other.date))
    return one.date[:known] > other.date[:known]


def supersedes(one: Passage, other: Passage) -> bool:
    """Two customers' contracts are worded alike too, so the titles must also agree, and so must
    the sections and the folders, which may be all that tells Germany's policy from France's."""
    return (
        is_later(one, other)
        and _subject(one.title, one.date[:4]) == _subject(other.title, other.date[:4])
        and _are_alike(*(" ".join(passage.trail[1:][-1:]) for passage in (one, other)))
        and _are_alike(_folder(one), _folder(other))
        and _share(_shape(one.text).pairs, _shape(other.text).pairs) >= VERSION
    )


def _folder(passage: Passage) -> str:
    return "" if "://" in passage.source else passage.source.rpartition("/")[0]


def _are_alike(*names: str) -> bool:
    """One may have more words than the other. Numbers and letters of sections change."""
    one, other = ({w for w in _subject(name, "0") if not _NUMBERING.fullmatch(w)} for name in names)
    return one <= other or other <= one or bool((one ^ other) & _OF_ITS_AGE)


@lru_cache(2048)
def _subject(title: str, year: str) -> list[str]:
    """A number is taken for a year only near the document's own: "Invoice 2041" has none."""
    years = {str(int(year) + offset) for offset in (-1, 0, 1)}
    return [one for one in tokens(_EDITION.sub(" ", title.replace("_", " "))) if one not in years]


def with_newer(passages: Sequence[Passage], among: Sequence[Passage] = ()) -> tuple[Passage, ...]:
    """Each one that a later version words differently is marked with that version's name."""
    dated = sorted(
        (one for one in among or passages if one.date), key=lambda one: one.date, reverse=True
    )

    def marked(passage: Passage) -> Passage:
        newer = next((one for one in dated if supersedes(one, passage)), None)
        if not newer or _words(without_date(newer.text)) == _words(without_date(passage.text)):
            return passage
        return replace(passage, newer=f"{newer.origin}, {newer.date}")

    return tuple(map(marked, passages))


def newest_first(passages: Sequence[Passage]) -> list[Passage]:
    """In their order, except that a later version takes the place of an earlier one."""
    ordered = list(passages)
    for early in range(len(ordered)):
        for late in range(early + 1, len(ordered)):
            if supersedes(ordered[late], ordered[early]):
                ordered[early], ordered[late] = ordered[late], ordered[early]
    return ordered
