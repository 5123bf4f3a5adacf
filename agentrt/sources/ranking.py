"""Ranks the rows of a full-text table for a question.

BM25 over words and adjacent pairs picks candidates. They are then taken one at a time, and a term
counts for less each time it has been covered, so both halves of "X and Y" get their passages.
"""

import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import pairwise

from agentrt.sources.passages import Passage
from agentrt.sources.words import STOP_WORDS, spaced, words

CREATE = (
    "CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(title, heading, text, "
    "tokenize='porter unicode61 remove_diacritics 2')"
)
_SCORE = "-bm25(search, 1.0, 2.0, 1.0)"
_CAMEL_CASE = re.compile(r"\b[A-Za-z][a-z]+(?:[A-Z][a-z]+)+\b")
CANDIDATES = 200
MOST_TERMS = 40
PAIR_WEIGHT = 0.3
COVERED_WEIGHT = 0.7
LEAST_COVERAGE = 0.25  # of the question's words; with less, a passage is about something else


def _searchable(text: str) -> str:
    humps = (
        part for name in _CAMEL_CASE.findall(text) for part in re.findall("[A-Z]?[a-z]+", name)
    )
    return " ".join([spaced(text), *humps])


def add(db: sqlite3.Connection, rows: Iterable[tuple[int, str, str, str]]) -> None:
    sql = "INSERT INTO search (rowid, title, heading, text) VALUES (?, ?, ?, ?)"
    db.executemany(sql, ((number, *map(_searchable, columns)) for number, *columns in rows))


def search(
    db: sqlite3.Connection, question: str, limit: int, coverage: float = LEAST_COVERAGE
) -> list[int]:
    # As one phrase, "default-max-columns" would match nothing. Its pairs still count below.
    everything = words(re.sub(r"(?<=[^\W\d]{2})-(?=[^\W\d]{2})", " ", question))
    terms = list(dict.fromkeys([w for w in everything if w not in STOP_WORDS] or everything))[
        :MOST_TERMS
    ]
    if not terms:
        return []
    pairs = [f"{a} {b}" for a, b in pairwise(everything) if a in terms and b in terms][:MOST_TERMS]
    weights = dict.fromkeys(pairs, PAIR_WEIGHT) | dict.fromkeys(terms, 1.0)
    sql = f"SELECT rowid FROM search WHERE search MATCH ? ORDER BY {_SCORE} DESC LIMIT {CANDIDATES}"
    scores: dict[int, dict[str, float]] = {
        row: {} for (row,) in db.execute(sql, [" OR ".join(map(_phrase, weights))])
    }
    sql = (
        f"SELECT rowid, {_SCORE} FROM search WHERE search MATCH ? AND +rowid IN "
        f"({','.join(map(str, scores))})"
    )
    for term in weights:
        for row, score in db.execute(sql, [_phrase(term)]):
            scores[row][term] = score
    covers = {
        row: sum(term in found for term in terms) / len(terms) for row, found in scores.items()
    }
    remaining = [row for row in scores if covers[row] >= coverage]
    chosen: list[int] = []
    while remaining and len(chosen) < limit:
        best = max(
            remaining,
            key=lambda row: covers[row] * sum(weights[t] * s for t, s in scores[row].items()),
        )
        remaining.remove(best)
        chosen.append(best)
        for term in scores[best]:
            weights[term] *= COVERED_WEIGHT
    return chosen


def _phrase(term: str) -> str:
    # Terms hold no quotes, so nothing in a question can be read as query syntax.
    lone_character = len(term) == 1 and term > "\u3000"  # it is indexed only as part of pairs
    return f'"{term}"' + ("*" if lone_character else "")


def rank(
    rows: Sequence[tuple[str, str, str]],
    question: str,
    limit: int,
    coverage: float = LEAST_COVERAGE,
) -> list[int]:
    """The positions of the best (title, heading, text) rows, for those that are in no index."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(CREATE)
        add(db, ((number, *row) for number, row in enumerate(rows)))
        return search(db, question, limit, coverage)


def best(passages: Sequence[Passage], question: str, limit: int) -> tuple[Passage, ...]:
    rows = [(passage.title, passage.heading, passage.text) for passage in passages]
    return tuple(passages[number] for number in rank(rows, question, limit))
