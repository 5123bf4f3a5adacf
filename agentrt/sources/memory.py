"""What outlives a run: the user's notes, earlier findings, and fetched pages."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from agentrt.core.errors import StoreError, UsageError
from agentrt.core.secrets import mask
from agentrt.database import Layout, open_database, tables_of
from agentrt.sources.ranking import rank

if TYPE_CHECKING:
    from sqlite_utils import Database

PAGE_SECONDS = 24 * 3600
LONGEST_NOTE = 2000
RECALLED = 8
# A note on how to work shares no word with the question, so these words are looked for as well.
_ABOUT_MANNER = (
    "always never prefer avoid style tone format language spelling write answer report cite source"
)
_FILE = ".memory.db"
_LAYOUT = Layout(creation=("auto_vacuum=FULL",))
T = TypeVar("T")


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


def _transact(runs_dir: Path, work: Callable[["Database"], T], *, purge: bool = False) -> T:
    def with_tables(connection: sqlite3.Connection) -> T:
        db = tables_of(connection)
        if not db.table("page").exists():
            _create(db)
        return work(db)

    try:
        database = open_database(runs_dir / _FILE, _LAYOUT)
        result = database.write(with_tables)
        if purge:
            database.purge()
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"The memory in {runs_dir / _FILE} could not be used: {error}.") from None
    return result


def _create(db: "Database") -> None:
    # AUTOINCREMENT, so that a forgotten note's number is not given to another.
    note = db.create_table_sql("note", {"id": int, "text": str, "always": int, "date": str}, "id")
    db.execute(note.replace("PRIMARY KEY", "PRIMARY KEY AUTOINCREMENT"))
    lead = dict.fromkeys(("run", "scope", "question", "text", "source", "date"), str)
    db.table("lead").create(lead, pk=("run", "text", "source"))
    page = {"key": str, "run": str, "fetched": float, "document": str}
    db.table("page").create(page, pk="key").create_index(["fetched"])


def add_note(runs_dir: Path, text: str, *, always: bool = False) -> int:
    if not 0 < len(text.strip()) <= LONGEST_NOTE:
        raise UsageError(f"A note has 1 to {LONGEST_NOTE:,} characters.")
    note = {"text": mask(text.strip()), "always": always}

    def add(db: "Database") -> int:
        for same in db.table("note").rows_where("text = :text", note):
            db.table("note").update(same["id"], note)
            return int(same["id"])
        return int(db.table("note").insert(note | {"date": str(date.today())}).last_rowid or 0)

    return _transact(runs_dir, add)


def notes(runs_dir: Path) -> list[Note]:
    if not (runs_dir / _FILE).exists():
        return []
    rows = _transact(runs_dir, lambda db: list(db.table("note").rows_where(order_by="id")))
    return [Note(row["id"], row["text"], bool(row["always"]), row["date"]) for row in rows]


def forget_note(runs_dir: Path, number: int) -> None:
    if all(note.id != number for note in notes(runs_dir)):
        raise UsageError(f"There is no note {number}. See: agentrt memory list")
    _transact(runs_dir, lambda db: db.table("note").delete(number), purge=True)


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
    common = {"run": run, "scope": scope, "question": mask(question)}
    if rows := [
        common | {"text": mask(lead.text), "source": mask(lead.source), "date": lead.date}
        for lead in leads
    ]:
        _transact(runs_dir, lambda db: db.table("lead").insert_all(rows, ignore=True))


def recall_leads(runs_dir: Path, scope: str, goal: str) -> list[Lead]:
    sql = (
        "SELECT question, text, source, max(date) AS date FROM lead WHERE scope = ? "
        "GROUP BY text, source"
    )
    rows = _transact(runs_dir, lambda db: list(db.query(sql, [scope])))
    best = rank([(row.pop("question"), "", row["text"]) for row in rows], goal, 2 * RECALLED)
    return [Lead(**rows[number]) for number in best]


def cached_page(runs_dir: Path, key: str, since: float = 0) -> str | None:
    wanted = "key = ? AND fetched >= ?", [mask(key), max(since, time.time() - PAGE_SECONDS)]
    pages = _transact(runs_dir, lambda db: list(db.table("page").rows_where(*wanted)))
    return pages[0]["document"] if pages else None


def cache_page(runs_dir: Path, run: str, key: str, document: str) -> None:
    page = {"key": mask(key), "run": run, "fetched": time.time(), "document": mask(document)}

    def keep(db: "Database") -> None:
        db.table("page").delete_where("fetched < ?", [time.time() - PAGE_SECONDS])
        db.table("page").insert(page, replace=True)

    _transact(runs_dir, keep)


def forget_runs(runs_dir: Path, runs: list[str]) -> None:
    def forget(db: "Database") -> None:
        for table in ("lead", "page"):
            db.table(table).delete_where(
                "run IN (SELECT value FROM json_each(?))", [json.dumps(runs)]
            )

    if (runs_dir / _FILE).exists():
        _transact(runs_dir, forget, purge=True)
