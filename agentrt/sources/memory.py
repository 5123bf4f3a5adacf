"""What outlives a run: the user's notes, earlier findings, and fetched pages."""

import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from agentrt.core.errors import StoreError, UsageError
from agentrt.core.secrets import mask
from agentrt.database import Layout, open_database
from agentrt.sources.ranking import rank

PAGE_SECONDS = 24 * 3600
LONGEST_NOTE = 2000
RECALLED = 8
# A note on how to work shares no word with the question, so these words are looked for as well.
_ABOUT_MANNER = (
    "always never prefer avoid style tone format language spelling write answer report cite source"
)
_Statement = tuple[str, list[Any]]
_FILE = ".memory.db"
_LAYOUT = Layout(creation=("auto_vacuum=FULL",))
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS note ("
    "id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT UNIQUE, always INTEGER, date TEXT)",
    "CREATE TABLE IF NOT EXISTS lead (run TEXT, scope TEXT, question TEXT, text TEXT, "
    "source TEXT, date TEXT, UNIQUE (run, text, source))",
    "CREATE TABLE IF NOT EXISTS page (key TEXT PRIMARY KEY, run TEXT, fetched REAL, document TEXT)",
    "CREATE INDEX IF NOT EXISTS page_fetched ON page (fetched)",
)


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


def _transact(runs_dir: Path, *statements: _Statement, purge: bool = False) -> list[Any]:
    """Gives the rows of the last statement."""

    def work(db: sqlite3.Connection) -> list[Any]:
        for sql in _SCHEMA:
            db.execute(sql)
        return [db.execute(*statement).fetchall() for statement in statements][-1]

    try:
        database = open_database(runs_dir / _FILE, _LAYOUT)
        rows = database.write(work)
        if purge:
            database.purge()
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"The memory in {runs_dir / _FILE} could not be used: {error}.") from None
    return rows


def add_note(runs_dir: Path, text: str, *, always: bool = False) -> int:
    if not 0 < len(text.strip()) <= LONGEST_NOTE:
        raise UsageError(f"A note has 1 to {LONGEST_NOTE:,} characters.")
    text = mask(text.strip())
    insert = (
        "INSERT INTO note VALUES (NULL, ?, ?, ?) "
        "ON CONFLICT (text) DO UPDATE SET always = excluded.always"
    )
    ((number,),) = _transact(
        runs_dir,
        (insert, [text, always, str(date.today())]),
        ("SELECT id FROM note WHERE text = ?", [text]),
    )
    return int(number)


def notes(runs_dir: Path) -> list[Note]:
    if not (runs_dir / _FILE).exists():
        return []
    rows = _transact(runs_dir, ("SELECT * FROM note ORDER BY id", []))
    return [Note(number, text, bool(always), day) for number, text, always, day in rows]


def forget_note(runs_dir: Path, number: int) -> None:
    if all(note.id != number for note in notes(runs_dir)):
        raise UsageError(f"There is no note {number}. See: agentrt memory list")
    _transact(runs_dir, ("DELETE FROM note WHERE id = ?", [number]), purge=True)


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
    sql = "INSERT OR IGNORE INTO lead VALUES (?, ?, ?, ?, ?, ?)"
    if rows := [
        [run, scope, *map(mask, (question, lead.text, lead.source)), lead.date] for lead in leads
    ]:
        _transact(runs_dir, *((sql, row) for row in rows))


def recall_leads(runs_dir: Path, scope: str, goal: str) -> list[Lead]:
    sql = "SELECT question, text, source, max(date) FROM lead WHERE scope = ? GROUP BY text, source"
    rows = _transact(runs_dir, (sql, [scope]))
    return [
        Lead(*rows[number][1:])
        for number in rank([(row[0], "", row[1]) for row in rows], goal, 2 * RECALLED)
    ]


def cached_page(runs_dir: Path, key: str, since: float = 0) -> str | None:
    oldest = max(since, time.time() - PAGE_SECONDS)
    sql = "SELECT document FROM page WHERE key = ? AND fetched >= ?"
    return next((page for (page,) in _transact(runs_dir, (sql, [mask(key), oldest]))), None)


def cache_page(runs_dir: Path, run: str, key: str, document: str) -> None:
    _transact(
        runs_dir,
        ("DELETE FROM page WHERE fetched < ?", [time.time() - PAGE_SECONDS]),
        (
            "INSERT OR REPLACE INTO page VALUES (?, ?, ?, ?)",
            [mask(key), run, time.time(), mask(document)],
        ),
    )


def forget_run(runs_dir: Path, run: str) -> None:
    if (runs_dir / _FILE).exists():
        deletes = ((f"DELETE FROM {table} WHERE run = ?", [run]) for table in ("lead", "page"))
        _transact(runs_dir, *deletes, purge=True)
