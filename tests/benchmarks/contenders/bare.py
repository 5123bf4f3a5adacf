import sqlite3
from contextlib import closing


def run(path, config, name, steps, work):
    with closing(sqlite3.connect(path / "db", isolation_level=None, timeout=60)) as db:
        db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF "
            "NOT EXISTS log (run, text)"
        )
        done = db.execute("SELECT text FROM log WHERE run = ?", [name]).fetchall()
        for _ in range(len(done), steps):
            db.execute("INSERT INTO log VALUES (?, ?)", [name, work()])
