"""Splitting text into the words that search and the citation check compare."""

import re
import unicodedata

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\u0e00-\u0e7f"
_UNSPACED = re.compile(f"[{_CJK}]+")
# Inner dots, underscores and hyphens stay, so that 3.11 and work_mem are one term each.
_WORD = re.compile(r"[^\W_](?:[\w\u0300-\u036f\u0900-\u0dff]|[.\-](?=\w))*")
STOP_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before
    being below between both but by can could did do does doing down during each few for
    from further had has have having he her here hers him his how i if in into is it its
    itself just many me more most much my no nor not of off on once only or other our out
    over own s same she should since so some such t than that the their theirs them then
    there these they this those through to too under until up very was we were what when
    where which while who whom whose why will with would you your""".split()
)


def spaced(text: str) -> str:
    """Scripts without spaces, as overlapping pairs of characters. That needs no dictionary."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    return _UNSPACED.sub(lambda run: " " + " ".join(_pairs(run[0])) + " ", text)


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(max(1, len(run) - 1))]


def words(text: str) -> list[str]:
    return _WORD.findall(spaced(text).casefold())


def stem(word: str) -> str:
    """A rough stem, enough to see that "limits" and "limited" are one word."""
    word = "".join(c for c in unicodedata.normalize("NFD", word) if not "\u0300" <= c <= "\u036f")
    return (
        re.sub(r"(?<=\w{3})(ing|ed|es|s|ly|e)$", "", word)[:6]
        if word.isalpha() and word.isascii()
        else word
    )


def stems(text: str) -> dict[str, str]:
    """The stem of each content word, and of each part of a compound, mapped to the word."""
    found = (part for word in words(text) for part in re.split(r"[_\-]|\.(?!\d)", word))
    return {stem(word): word for word in found if word and word not in STOP_WORDS}


def excerpt(text: str, about: str, limit: int) -> str:
    """The run of whole sentences, of at most about `limit` words, that has most of `about`."""
    ends = [found.end() for found in re.finditer(r"[.!?]\s+|[。！？\n]", text)]
    sentences = [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]
    wanted = stems(about).keys()
    hits = [wanted & stems(sentence).keys() for sentence in sentences]
    lengths = [len(sentence.split()) for sentence in sentences]
    best = (-1, 0, 0, 0)
    for first in range(len(sentences)):
        last = first + 1
        while last < len(sentences) and sum(lengths[first : last + 1]) <= limit:
            last += 1
        score = len(set().union(*hits[first:last])), sum(map(len, hits[first:last]))
        best = max(best, (*score, -first, last))
    chosen = "".join(sentences[-best[2] : best[3]]).strip()
    overlong = re.match(rf"(?:\S+\s+){{{limit}}}", chosen)
    return overlong[0].rstrip() if overlong else chosen
