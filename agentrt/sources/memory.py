"""What outlives a run: the user's notes, earlier findings, and fetched pages."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from agentrt import private
from agentrt.core.errors import StoreError, UsageError
from agentrt.core.secrets import scrub
from agentrt.sources.ranking import rank

PAGE_SECONDS = 24 * 3600
LONGEST_NOTE = 2000
RECALLED = 8
# A note on how to work shares no word with the question, so these words are looked for as well.
_ABOUT_MANNER = (
    "always never prefer avoid style tone format language spelling write answer report cite source"
)
_FILE = ".memory.db"
_SCHEMA = """
PRAGMA secure_delete=ON;
CREATE TABLE IF NOT EXISTS note (
    id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT UNIQUE, always INTEGER, date TEXT);
CREATE TABLE IF NOT EXISTS lead (
    run TEXT, scope TEXT, question TEXT, text TEXT, source TEXT, date TEXT,
    UNIQUE (run, text, source));
CREATE TABLE IF NOT EXISTS page (key TEXT PRIMARY KEY, run TEXT, fetched REAL, document TEXT);
CREATE INDEX IF NOT EXISTS page_fetched ON page (fetched);
"""


@dataclass(frozen=True)
class Note:
    id: int
    text: str
    always: bool
    date: str


@dataclass(frozen=True)
class Lead:
    """A checked finding of an earlier run, or a source that failed it."""

    text: str
    source: str
    date: str


@contextmanager
def _database(runs_dir: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(private.connect(runs_dir / _FILE)) as db, db:
            db.executescript(f"PRAGMA auto_vacuum=FULL; BEGIN IMMEDIATE; {_SCHEMA}")
            yield db
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"The memory in {runs_dir / _FILE} could not be used: {error}.") from None


def add_note(runs_dir: Path, text: str, *, always: bool = False) -> int:
    if not 0 < len(text.strip()) <= LONGEST_NOTE:
        raise UsageError(f"A note has 1 to {LONGEST_NOTE:,} characters.")
    with _database(runs_dir) as db:
        sql = (
            "INSERT INTO note VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET always = "
            "excluded.always RETURNING id"
        )
        return int(
            db.execute(sql, [scrub(text.strip()), always, str(date.today())]).fetchall()[0][0]
        )


def notes(runs_dir: Path) -> list[Note]:
    if not (runs_dir / _FILE).exists():
        return []
    with _database(runs_dir) as db:
        return [
            Note(n, text, bool(always), day)
            for n, text, always, day in db.execute("SELECT * FROM note ORDER BY id")
        ]


def forget_note(runs_dir: Path, number: int) -> None:
    if all(note.id != number for note in notes(runs_dir)):
        raise UsageError(f"There is no note {number}. See: agentrt memory list")
    with _database(runs_dir) as db:
        db.execute("DELETE FROM note WHERE id = ?", [number])


def recall_notes(runs_dir: Path, goal: str) -> list[str]:
    kept = notes(runs_dir)
    rows = [("", "", note.text) for note in kept]
    relevant = {
        *rank(rows, goal, RECALLED, coverage=0),
        *rank(rows, _ABOUT_MANNER, RECALLED, coverage=0),
    }
    return [note.text for number, note in enumerate(kept) if note.always or number in relevant]


def keep_leads(runs_dir: Path, run: str, scope: str, question: str, leads: Iterable[Lead]) -> None:
    """`scope` names the sources that the run could see. Only runs with the same may recall
    these."""
    with _database(runs_dir) as db:
        rows = [(run, scope, question, lead.text, lead.source, lead.date) for lead in leads]
        db.executemany("INSERT OR IGNORE INTO lead VALUES (?, ?, ?, ?, ?, ?)", rows)


def recall_leads(runs_dir: Path, scope: str, goal: str) -> list[Lead]:
    with _database(runs_dir) as db:
        sql = (
            "SELECT question, text, source, max(date) FROM lead WHERE scope = "
            "? GROUP BY text, source"
        )
        rows = db.execute(sql, [scope]).fetchall()
    return [
        Lead(*rows[number][1:])
        for number in rank([(row[0], "", row[1]) for row in rows], goal, 2 * RECALLED)
    ]


def cached_page(runs_dir: Path, key: str, since: float = 0) -> str | None:
    with _database(runs_dir) as db:
        oldest = max(since, time.time() - PAGE_SECONDS)
        row = db.execute(
            "SELECT document FROM page WHERE key = ? AND fetched >= ?", [key, oldest]
        ).fetchone()
    return row and str(row[0])


def cache_page(runs_dir: Path, run: str, key: str, document: str) -> None:
    with _database(runs_dir) as db:
        db.execute("DELETE FROM page WHERE fetched < ?", [time.time() - PAGE_SECONDS])
        db.execute(
            "INSERT OR REPLACE INTO page VALUES (?, ?, ?, ?)", [key, run, time.time(), document]
        )


def forget_run(runs_dir: Path, run: str) -> None:
    if (runs_dir / _FILE).exists():
        with _database(runs_dir) as db:
            db.execute("DELETE FROM lead WHERE run = ?", [run])
            db.execute("DELETE FROM page WHERE run = ?", [run])
