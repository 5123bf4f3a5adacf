"""The SQLite schema as an ordered list of changes. Add to the end, and raise `FORMAT`."""

import sqlite3

from sqlite_utils import Database, Migrations

from agentrt.database import tables_of
from agentrt.store import schema
from agentrt.store.records import FORMAT

migrations = Migrations("agentrt")


@migrations()
def format_1(db: Database) -> None:
    for name, columns in schema.TABLES.items():
        if name == "run":
            # AUTOINCREMENT: a stale owner of a deleted run must never match a later one's key.
            sql = db.create_table_sql(name, columns, pk="key")
            db.execute(sql.replace("PRIMARY KEY", "PRIMARY KEY AUTOINCREMENT"))
        elif name in ("step", "call", "answer"):
            # Their rows are small, so keeping them in key order spares each commit an index page.
            key = next(columns for table, columns, _ in schema.INDEXES if table == name)
            db.execute(db.create_table_sql(name, columns, pk=key).rstrip("; \n") + " WITHOUT ROWID")
        else:
            db.table(name).create(columns)
    for name, indexed, unique in schema.INDEXES:
        if name not in ("step", "call", "answer"):
            db.table(name).create_index(indexed, unique=unique)
    for name, sql in schema.VIEWS.items():
        db.create_view(name, sql)


@migrations()
def format_2(db: Database) -> None:
    for statement in schema.FORMAT_2:
        db.execute(statement)


@migrations()
def format_3(db: Database) -> None:
    for statement in schema.FORMAT_3:
        db.execute(statement)


@migrations()
def format_4(db: Database) -> None:
    for statement in schema.FORMAT_4:
        db.execute(statement)


def migrate(connection: sqlite3.Connection) -> None:
    migrations.apply(tables_of(connection))
    connection.execute(f"PRAGMA application_id={schema.APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version={FORMAT}")
