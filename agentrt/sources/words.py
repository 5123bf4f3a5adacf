"""Splitting text into the words that search and the citation check compare."""

import re
import unicodedata
from functools import lru_cache

from snowballstemmer import stemmer

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\u0e00-\u0e7f"
_UNSPACED = re.compile(f"[{_CJK}]+")
_MARKS = "\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e"  # vowel signs, which \w does not match
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u0652]")
# Inner dots, underscores and hyphens stay, so that 3.11 and work_mem are one term each.
_WORD = re.compile(rf"[^\W_](?:[\w\u0300-\u036f\u064b-\u0652{_MARKS}]|[.\-&](?=\w))*")
_TOKEN = re.compile(rf"(?:[^\W\d_]|[{_MARKS}])+|\d+")
_FISCAL_YEAR = re.compile(r"(?i)(?<![a-z])[fc]y ?['’]?(?:(19|20)(\d\d)|(\d\d))(?!\d)")
# 3Q23, 1H'23 and Q4'23. With a space, as in Q3 23, only where that is a whole cell.
_QUARTER = re.compile(
    r"(?m)\b(?:([1-4])([QTHS])|([QTH])([1-4])(?!\d))"
    r"(?:['’-]?| (?=\d\d(?: \||:|$)))(\d\d)(?![\d%]|[.,]\d)"
)
STOP_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before
    being below between both but by can could did do does doing down during each few for
    from further had has have having he her here hers him his how i if in into is it its
    itself just many me more most much my no nor not of off on once only or other our out
    over own s same she should since so some such t than that the their theirs them then
    there these they this those through to too under until up very was we were what when
    where which while who whom whose why will with would you your""".split()
)
_ASKING = frozenset(  # English's are stop words
    "多少 什么 什麼 哪里 哪些 哪个 如何 怎么 怎样 是否 何时 كم ما ماذا هل متى أين كيف لماذا".split()
)


def spaced(text: str) -> str:
    """Scripts without spaces, as overlapping pairs of characters. That needs no dictionary."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    return _UNSPACED.sub(lambda run: " " + " ".join(_pairs(run[0])) + " ", text)


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(max(1, len(run) - 1))]


def plain_digits(text: str) -> str:
    """٢٠٢٤ as 2024, and so for any script."""
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def plain_years(text: str) -> str:
    """FY2018 and FY18 as 2018, and 3Q18 as Q3 2018."""
    text = _QUARTER.sub(lambda q: f"{q[2] or q[3]}{q[1] or q[4]} 20{q[5]} ", text)
    return _FISCAL_YEAR.sub(lambda year: f" {year[1] or 20}{year[2] or year[3]} ", text)


def words(text: str) -> list[str]:
    return _WORD.findall(spaced(plain_years(text)).casefold())


def tokens(text: str) -> list[str]:
    """The stems of its runs of letters, and its runs of digits. Search and the check both use
    these, so that what one takes for the same word, the other does too."""
    text = plain_years(text).casefold()
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFD", spaced(text).casefold()))
        text = unicodedata.normalize("NFC", bare)
    return list(map(_stem_of_token, _TOKEN.findall(text)))


@lru_cache(2**16)
def _stem_of_token(token: str) -> str:
    return str(stemmer("english").stemWord(token))  # one must not serve two threads


@lru_cache(2**14)
def stem(word: str) -> str:
    return " ".join(tokens(word))


def stems(text: str) -> dict[str, str]:
    """The stem of each content word, and of each part of a compound, mapped to the word."""
    found = (part for word in words(text) for part in re.split(r"[_\-]|\.(?!\d)", word))
    return {stem(word): word for word in found if word and word not in STOP_WORDS}


def missing(found: dict[str, bool]) -> tuple[str, ...]:
    """Those of a question's words that were not found, less those that no answer would have: one
    that only asks, and a pair of characters that straddles two words."""
    words = ["", *found, ""]
    known = {"", *_ASKING, *filter(found.get, found)}
    return tuple(
        word
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
        if word not in known
        and not (_UNSPACED.match(word) and before[-1:] == word[0] and {before, after} <= known)
    )


def excerpt(text: str, about: str, limit: int) -> str:
    """The run of whole sentences, of at most about `limit` words, that has most of `about`.
    Its figures count first, since they are what a reader checks."""
    ends = [found.end() for found in re.finditer(r"[.!?]\s+|[。！？\n]", text)]
    sentences = [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]
    wanted = stems(about).keys()
    hits = [wanted & stems(sentence).keys() for sentence in sentences]
    lengths = [len(sentence.split()) for sentence in sentences]
    best = (-1, 0, 0, 0, 0)
    for first in range(len(sentences)):
        last = first + 1
        while last < len(sentences) and sum(lengths[first : last + 1]) <= limit:
            last += 1
        found = set[str]().union(*hits[first:last])
        score = sum(one[:1].isdigit() for one in found), len(found), sum(map(len, hits[first:last]))
        best = max(best, (*score, -first, last))
    chosen = "".join(sentences[-best[3] : best[4]]).strip()
    overlong = re.match(rf"(?:\S+\s+){{{limit}}}", chosen)
    return overlong[0].rstrip() if overlong else chosen
