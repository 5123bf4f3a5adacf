"""The full-text index of a set of folders. It is a cache: deleting it loses nothing."""

import json
import os
import re
import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from agentrt import private
from agentrt.core.errors import ToolError
from agentrt.core.text import valid
from agentrt.database import Database, Layout, open_database, tables_of
from agentrt.sources import folders, ranking
from agentrt.sources.limits import LARGEST_FILE
from agentrt.sources.passages import Document, Passage, Reading
from agentrt.sources.readers import read_document, stop_idle

VERSION = 6  # raise it when reading or cutting changes, and every index is built afresh
LONGEST_WAIT = 1800  # seconds, for another process that is indexing the same documents
_LAYOUT = Layout(writer=("synchronous=NORMAL",))
_FILE = {"id": int, "path": bytes, "stamp": str, "problem": str}
_TEXTS = "id source title heading text anchor anchors code date publisher"
_PASSAGE = dict.fromkeys(_TEXTS.split(), str) | {"rows_from": int}
_SELECT = f"SELECT {', '.join(_PASSAGE)} FROM passage"
_OURS = re.compile(rb'name="generator" content="agentrt"|^{"format": "agentrt-run"')
FILES_PER_COMMIT = 50  # a kill costs at most these
MOST_WAITING = 2000  # passages that are read and not yet committed


@dataclass(frozen=True)
class Indexed:
    files: int
    passages: int
    read: int  # files that were new or had changed
    problems: tuple[str, ...]  # "path: reason"
    passed_over: str = ""  # how many files there are of each kind that is no document


class Index:
    def __init__(self, runs_dir: Path, roots: Sequence[str]) -> None:
        self._runs_dir, self._roots = runs_dir, sorted(map(Path, roots))
        name = sha256(b"\0".join(map(os.fsencode, self._roots))).hexdigest()[:16]
        self.path = runs_dir / ".cache" / f"index-{VERSION}-{name}.db"

    def update(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Indexed:
        """Read the files that changed, and forget those that are gone."""
        for root in self._roots:
            if not root.exists():
                raise ToolError(f"{root} does not exist on this machine.")
        for older in private.folder(self.path.parent).glob(f"index-[0-{VERSION - 1}]-*"):
            older.unlink(missing_ok=True)
        with private.Exclusive(self.path.with_suffix(".lock"), LONGEST_WAIT):
            try:
                return self._update(progress)
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:
                    raise
                for damaged in self.path.parent.glob(f"{self.path.name}*"):
                    damaged.unlink()
                return self._update(progress)
            finally:
                stop_idle()

    def _update(self, progress: Callable[[int, int], None]) -> Indexed:
        problems: list[str] = []
        others: Counter[str] = Counter()
        present = dict(self._documents(lambda path, why: problems.append(f"{path}: {why}"), others))
        database = self._database()
        changed = database.write(partial(_drop_outdated, present))
        batch: list[tuple[bytes, str, Document]] = []
        for done, (path, document) in enumerate(_read_all(changed), 1):
            batch.append((path, present[path], document))
            waiting = sum(len(document.passages) for _, _, document in batch)
            if done == len(changed) or done % FILES_PER_COMMIT == 0 or waiting > MOST_WAITING:
                database.write(partial(self._insert_all, batch))
                batch.clear()
            progress(done, len(changed))
        unread = self._query("SELECT path, problem FROM file WHERE problem != '' ORDER BY path")
        problems += [f"{os.fsdecode(path)}: {problem}" for path, problem in unread]
        ((files, passages),) = self._query("SELECT count(DISTINCT file), count(*) FROM passage")
        passed_over = ", ".join(f"{number:,} {kind}" for kind, number in others.most_common(20))
        if len(others) > 20:
            passed_over += f", and {sum(n for _, n in others.most_common()[20:]):,} more"
        return Indexed(
            files, passages, len(changed), tuple(map(valid, problems)), valid(passed_over)
        )

    def _insert_all(
        self, batch: list[tuple[bytes, str, Document]], connection: sqlite3.Connection
    ) -> None:
        db = tables_of(connection)
        # Numbered here, so that the rows of all three tables can be added in bulk.
        last_file, last_passage = db.execute(
            "SELECT coalesce(max(id), 0), (SELECT coalesce(max(number), 0) FROM passage) FROM file"
        ).fetchone()
        files, passages, searchable = [], [], []
        for file, (path, stamp, document) in enumerate(batch, last_file + 1):
            problem, name = valid(document.warning), self._name(Path(document.source))
            files.append({"id": file, "path": path, "stamp": stamp, "problem": problem})
            for one in document.passages:
                last_passage += 1
                row = {name: getattr(one, name) for name in _PASSAGE}
                passages.append({"number": last_passage, "file": file} | row)
                searchable.append((last_passage, f"{name} {one.title}", one.heading, one.text))
        db.table("file").insert_all(files)
        db.table("passage").insert_all(passages)
        ranking.add(connection, searchable)

    def _name(self, file: Path) -> str:
        """With its folders from the one that the user named, since their names are searched too."""
        root = next((root for root in self._roots if file.is_relative_to(root)), file)
        return str(file.relative_to(root.parent).with_suffix(""))

    def _documents(
        self, unreadable: Callable[[Path, str], None], others: Counter[str]
    ) -> Iterator[tuple[bytes, str]]:
        for root in self._roots:
            for path in folders.walk(root, self._runs_dir, unreadable):
                if folders.kind_of(path) or (path == root and path.is_file()):
                    try:
                        status = path.stat()
                        yield (
                            os.fsencode(path),
                            f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}",
                        )
                    except OSError as error:
                        unreadable(path, error.strerror or "")
                else:
                    others[path.suffix.lower() or "without an ending"] += 1

    def search(self, question: str, limit: int, earliest: str = "") -> Reading:
        """Without the documents that state a date before `earliest`."""
        limit_date = earliest and date.fromisoformat(earliest)
        too_old = f"SELECT number FROM passage WHERE date < substr('{limit_date}', 1, length(date))"
        only = f"AND +rowid NOT IN ({too_old})" if earliest else ""

        def best(db: sqlite3.Connection) -> Reading:
            def passage(number: int) -> Passage:
                return _passage(db.execute(f"{_SELECT} WHERE number = ?", [number]).fetchone())

            with db:
                db.execute("SAVEPOINT snapshot")  # another process may be indexing
                return ranking.found(db, question, limit, passage, only)

        return self._database().read(best)

    def document(self, source: str) -> Document:
        sql = f"{_SELECT} WHERE file = (SELECT id FROM file WHERE path = ?) ORDER BY number"
        passages = tuple(_passage(row) for row in self._query(sql, os.fsencode(source)))
        if not passages:
            raise ToolError(
                f"{source} is not among the documents. Use a source exactly as a search gave it."
            )
        return Document(source, passages[0].title, passages)

    def _database(self) -> Database:
        return open_database(self.path, _LAYOUT)

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._database().read(lambda db: db.execute(sql, parameters).fetchall())


def _drop_outdated(present: dict[bytes, str], connection: sqlite3.Connection) -> list[bytes]:
    """Forget the files that are gone or have another stamp, and give those that must be read."""
    db = tables_of(connection)
    files, passages = db.table("file"), db.table("passage")
    if not files.exists():
        files.create(_FILE, pk="id").create_index(["path"], unique=True)
        passages.create({"number": int, "file": int} | _PASSAGE, pk="number").create_index(["file"])
        db.execute(ranking.CREATE)
    current = set()
    for file in list(files.rows):
        if present.get(file["path"]) == file["stamp"]:
            current.add(file["path"])
        else:
            of_file = "rowid IN (SELECT number FROM passage WHERE file = ?)"
            db.table("search").delete_where(of_file, [file["id"]])
            passages.delete_where("file = ?", [file["id"]])
            files.delete(file["id"])
    return [path for path in present if path not in current]


def _passage(row: Any) -> Passage:
    stored = dict(zip(_PASSAGE, row, strict=True))
    return Passage.load(stored | {n: json.loads(stored[n] or "[]") for n in ("anchors", "code")})


def _read_all(paths: list[bytes]) -> Iterator[tuple[bytes, Document]]:
    """In order, and only a few ahead of the caller, so that memory stays flat."""
    workers = min(os.cpu_count() or 1, 8)
    ahead: deque[tuple[bytes, Future[Document]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for position, path in enumerate(paths, 1):
            ahead.append((path, pool.submit(_read, Path(os.fsdecode(path)))))
            while ahead and (len(ahead) > 2 * workers or position == len(paths)):
                oldest, future = ahead.popleft()
                yield oldest, future.result()


def _read(path: Path) -> Document:
    kind = folders.kind_of(path) or "text"
    try:
        if kind == "unsupported":
            raise ToolError(f"{path.suffix} files are not supported; save it as PDF, DOCX or XLSX")
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise ToolError(f"it has {size / 1e6:.0f} MB; the limit is {LARGEST_FILE / 1e6:.0f} MB")
        data = path.read_bytes()
        if _OURS.search(data[:200]):  # it would be cited for what an earlier run once read
            return Document(str(path), "", ())
        if (document := read_document(str(path), path.name, kind, data)).is_our_report:
            raise ToolError("it is an earlier report, and so no source")
        return document
    except (ToolError, OSError) as error:
        return Document(str(path), "", (), warning=getattr(error, "strerror", None) or str(error))
