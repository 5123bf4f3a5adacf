"""Ranks the rows of a full-text table for a question.

BM25 over words and adjacent pairs picks candidates, and those of a document that the question
names are favoured. They are then taken one at a time, and a term counts for less each time it has
been covered, so both halves of "X and Y" get their passages.
"""

import math
import re
import sqlite3
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice, pairwise

from agentrt.database import in_memory
from agentrt.sources import versions
from agentrt.sources.passages import Passage, Reading
from agentrt.sources.words import STOP_WORDS, missing, tokens, words

# The text is stemmed before it gets here.
CREATE = "CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(name, heading, text, tokenize=ascii)"
_SCORE = "-bm25(search, 1.0, 2.0, 1.0)"
_CAMEL_CASE = re.compile(r"[A-Za-z][a-z]+(?:[A-Z][a-z]+)+")
_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
CANDIDATES = 300
MOST_WORDS = 2000  # of a question
MOST_TERMS = 60  # of those words: the rarest
PAIR_WEIGHT = 0.3
COVERED_WEIGHT, LEAST_WEIGHT = 0.7, 1 / 3
SAME_PAGE_WEIGHT = 0.5
LEAST_COVERAGE = 0.25  # of a short question's words; with less, a passage is about something else
ENOUGH_TERMS = 3  # for a long question, which no passage can cover


def _searchable(text: str) -> str:
    spaced = text.encode(errors="replace").translate(_PUNCTUATION).decode()
    return " ".join(map(_indexed, spaced.split()))


@lru_cache(2**16)
def _indexed(word: str) -> str:
    """With the parts of a camelCase name too."""
    humps = re.findall("[A-Z]?[a-z]+", word) if _CAMEL_CASE.fullmatch(word) else []
    return " ".join(tokens(" ".join([word, *humps])))


def add(db: sqlite3.Connection, rows: Iterable[tuple[int, str, str, str]]) -> None:
    sql = "INSERT INTO search (rowid, name, heading, text) VALUES (?, ?, ?, ?)"
    db.executemany(sql, ((number, *map(_searchable, columns)) for number, *columns in rows))


def _phrase(*terms: str) -> str:
    # Tokens hold no quotes, so nothing in a question can be read as query syntax.
    text = " ".join(tokens(" ".join(terms)))
    lone_character = len(text) == 1 and text > "\u3000"  # it is indexed only as part of pairs
    return f'"{text}"' + ("*" if lone_character else "")


class Query:
    def __init__(self, db: sqlite3.Connection, question: str, only: str = "") -> None:
        """`only` is a further condition on the rows."""
        self._db, self._only = db, only
        # As one phrase, "default-max-columns" would match nothing. Its pairs still count below.
        everything = words(re.sub(r"(?<=[^\W\d]{2})-(?=[^\W\d]{2})", " ", question))[:MOST_WORDS]
        content = [word for word in everything if word not in STOP_WORDS] or everything
        self._asked = {_phrase(word): word for word in content}
        counts = {term: self._count(term) for term in self._asked}
        self.absent = missing({word: counts[term] > 0 for term, word in self._asked.items()})
        self._terms = sorted(filter(counts.get, counts), key=lambda term: counts[term])[:MOST_TERMS]
        pairs = [pair for pair in pairwise(everything) if not STOP_WORDS.intersection(pair)]
        chosen = [pair for pair in pairs if {*map(_phrase, pair)} <= {*self._terms}][:MOST_TERMS]
        self._weights = {_phrase(*pair): PAIR_WEIGHT for pair in chosen}
        self._weights |= dict.fromkeys(self._terms, 1.0)
        # A file's name often runs words together, as in "BestBuy" or "annualreport".
        self._names = [*counts, *(_phrase(a + b) for a, b in pairs[: 5 * MOST_TERMS])]

    def _count(self, query: str) -> int:
        sql = "SELECT count(*) FROM search WHERE search MATCH ?"
        return int(self._db.execute(sql, [query]).fetchone()[0])

    def _scores(self, query: str, rest: str) -> list[tuple[int, float]]:
        sql = f"SELECT rowid, {_SCORE} AS score FROM search WHERE search MATCH ? {rest}"
        return self._db.execute(sql, [query]).fetchall()

    def _naming(self) -> dict[str, float]:
        """How well each term picks out documents. "Boeing" is in few files' names and seldom
        elsewhere, while "default" may be in one name and in every text."""
        rows = self._db.execute("SELECT count(*) FROM search_docsize").fetchone()[0]
        strengths = {
            f"name: {term}": math.log(rows / named) * named / self._count(term)
            for term in self._names
            if 0 < (named := self._count(f"name: {term}")) < rows
        }
        return dict(sorted(strengths.items(), key=lambda pair: -pair[1])[:MOST_TERMS])

    def ranked(
        self, coverage: float = LEAST_COVERAGE, page_of: Callable[[int], object] = int
    ) -> Iterator[int]:
        if not self._terms:
            return
        naming, anything = self._naming(), f"({' OR '.join(self._weights)})"
        queries = [anything, *(f"{anything} AND {name}" for name in islice(naming, 3))]
        top = f"{self._only} ORDER BY score DESC LIMIT {CANDIDATES}"
        scores: dict[int, dict[str, float]] = {
            row: {} for query in queries for row, _ in self._scores(query, top)
        }
        among = f"AND +rowid IN ({','.join(map(str, scores))})"
        for term in self._weights:
            for row, score in self._scores(term, among):
                scores[row][term] = score
        favour = dict.fromkeys(scores, 1.0)
        for name, strength in naming.items():
            for row, _ in self._scores(name, among):
                favour[row] += strength
        covers = {row: sum(term in found for term in self._terms) for row, found in scores.items()}
        least = min(coverage * len(self._asked), ENOUGH_TERMS)
        pages = {row: page_of(row) for row in scores if covers[row] >= least}
        weights, taken = dict(self._weights), Counter[object]()

        def worth(row: int) -> float:
            matched = sum(weights[term] * score for term, score in scores[row].items())
            return covers[row] * favour[row] * matched * SAME_PAGE_WEIGHT ** taken[pages[row]]

        while pages:
            yield (best := max(pages, key=worth))
            taken[pages.pop(best)] += 1
            for term in scores[best]:
                weights[term] = max(
                    weights[term] * COVERED_WEIGHT, LEAST_WEIGHT * self._weights[term]
                )


def found(
    db: sqlite3.Connection,
    question: str,
    limit: int,
    passage: Callable[[int], Passage],
    only: str = "",
) -> Reading:
    def page_of(number: int) -> object:
        one = passage(number)
        return (one.source, one.anchor) if one.anchor.startswith("page=") else number

    query = Query(db, question, only)
    best = _distinct(map(passage, query.ranked(page_of=page_of)), limit)
    if not any(one.date[:4] in question for one in best if one.date):  # or it asks for that year's
        best = versions.newest_first(best)
    return Reading(passages=versions.with_newer(best), absent=query.absent)


def _distinct(passages: Iterable[Passage], limit: int) -> list[Passage]:
    """Folders hold copies of a document, of which the latest is kept."""
    kept: list[Passage] = []
    for passage in passages:
        twin = next((at for at, one in enumerate(kept) if versions.is_copy(one, passage)), None)
        if twin is None and len(kept) == limit:
            break
        if twin is None:
            kept.append(passage)
        elif versions.is_later(passage, kept[twin]):
            kept[twin] = passage
    return kept


@contextmanager
def _in_memory(rows: Iterable[tuple[str, str, str]]) -> Iterator[sqlite3.Connection]:
    with in_memory() as db:
        db.execute(CREATE)
        add(db, ((number, *row) for number, row in enumerate(rows)))
        yield db


def rank(
    rows: Sequence[tuple[str, str, str]],
    question: str,
    limit: int,
    coverage: float = LEAST_COVERAGE,
) -> list[int]:
    """The positions of the best (name, heading, text) rows, for those that are in no index."""
    with _in_memory(rows) as db:
        return list(islice(Query(db, question).ranked(coverage), limit))


def best(passages: Sequence[Passage], question: str, limit: int) -> Reading:
    with _in_memory((passage.title, passage.heading, passage.text) for passage in passages) as db:
        return found(db, question, limit, passages.__getitem__)
