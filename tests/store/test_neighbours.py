"""What else goes on in the process, or beside it, while our databases are open."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from agentrt import list_runs, locks, open_run, tool
from agentrt.core.errors import StoreError
from agentrt.database import Layout, in_memory, open_database
from agentrt.store.factory import open_store
from tests.support import shop
from tests.support.machines import SHOP, one_phase, stored_bytes
from tests.support.processes import cli, cli_json, kill, spawn, until

# A program of the user's own, which knows nothing of our locks. It gives up at once on a lock.
OUTSIDER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
try:
    for sql in sys.argv[2:]:
        print(db.execute(sql).fetchall())
except sqlite3.OperationalError as error:
    print(error)
db.close()
"""


def outsider(path, *statements):
    command = [sys.executable, "-c", OUTSIDER, str(path), *statements]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def read_everything():
    for path in Path().rglob("*"):
        with suppress(OSError):
            path.read_bytes()


def runs_in_a_copy():
    Path("copy").mkdir()
    shutil.copy("runs/agentrt.db", "copy")
    return {run.id: run.status for run in list_runs(runs_dir="copy")}


@pytest.fixture
def numbers():
    database = open_database(Path("numbers.db").resolve(), Layout())
    database.write(lambda db: db.execute("CREATE TABLE t (n)"))
    return database


def test_reading_the_folder_costs_neither_the_log_nor_the_run():
    @tool
    def grep() -> list[str]:
        read_everything()
        return [
            cli_json("inspect", "r")["status"],
            outsider("runs/agentrt.db", "SELECT 1 FROM run"),
        ]

    async def body(ctx):
        return [*await ctx.call(grep), await ctx.call(shop.email, to="a")]

    one_phase(body).run("go", id="r")
    assert cli_json("inspect", "r")["output"] == ["running", "[(1,)]", "did email a"]


@pytest.mark.parametrize("sql", ["INSERT INTO t VALUES (2)", "PRAGMA wal_checkpoint(TRUNCATE)"])
def test_a_write_keeps_outsiders_away_though_the_folder_is_read_during_it(numbers, sql):
    def work(db):
        db.execute("INSERT INTO t VALUES (1)")
        read_everything()
        return outsider(numbers.path, sql)

    assert numbers.write(work).startswith(("database is locked", "[(1, "))
    assert outsider(numbers.path, "SELECT n FROM t") == "[(1,)]"


def test_a_read_that_a_checkpoint_disturbed_is_made_again(numbers):
    numbers.write(lambda db: db.executemany("INSERT INTO t VALUES (?)", [["a" * 3000]] * 50))
    disturbances = [("UPDATE t SET n = replace(n, 'a', 'b')", "PRAGMA wal_checkpoint(TRUNCATE)")]

    def work(db):
        rows = db.execute("SELECT substr(n, 1, 1) FROM t")
        first = rows.fetchone()
        if disturbances:
            read_everything()
            outsider(numbers.path, *disturbances.pop())
        return {first, *rows}

    assert numbers.read(work) == {("b",)}


def job(number):
    return shop.mailer.run("go", id=f"job{number}").status


def test_forked_workers_lose_nothing_and_leave_it_all_in_the_one_file():
    held = shop.mailer.run("go", id="first")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        statuses = pool.map(job, range(4))
        assert held.refresh().status == "done"
        del held
        statuses += pool.map(job, range(4, 8))
    assert statuses == ["done"] * 8
    assert list(runs_in_a_copy().values()) == ["done"] * 9


def test_a_fork_in_the_middle_of_writes_leaves_both_sides_working(database):
    store, stop = open_store(), threading.Event()

    def busy():
        while not stop.is_set():
            shop.charger.run("go")

    (thread := threading.Thread(target=busy)).start()
    children = [multiprocessing.get_context("fork").Process(target=job, args=[n]) for n in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    stop.set()
    thread.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert {run.status for run in store.runs(10_000)} == {"done"}


def test_a_tools_child_can_be_ended_while_we_handle_the_signal():
    @tool(timeout=60)
    def ending() -> list[int]:
        children = [
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
            for _ in range(10)
        ]
        for child in children:
            child.start()
            child.terminate()
        return [child.join() or child.exitcode for child in children]

    assert one_phase(lambda ctx: ctx.call(ending)).run("go").output == [-signal.SIGTERM] * 10


FORKING = """
import os, time
from pathlib import Path
from agentrt import Agent, tool
from agentrt.testing import ScriptedModel, use

@tool
def leave_a_child() -> str:
    if not os.fork():
        os.closerange(1, 3)
        Path("child").touch()
        while Path("child").exists():
            time.sleep(0.05)
        os._exit(0)
    time.sleep(600)

agent = Agent([leave_a_child], model=ScriptedModel([use(leave_a_child)]))
"""


def test_a_forked_child_does_not_keep_its_dead_parents_run(database):
    Path("forking.py").write_text(FORKING)
    process = spawn("start", "go", "--agent", "forking.py:agent", "--id", "r")
    until(Path("child").exists)
    try:
        assert open_run("r").alive
        kill(process)
        until(lambda: not open_run("r").alive, 10)
    finally:
        Path("child").unlink()


def test_after_a_clean_exit_the_one_file_holds_every_run_though_another_process_has_it_open():
    with closing(sqlite3.connect(open_store().path)) as other:
        other.execute("SELECT 1 FROM run").fetchall()
        cli("start", "go", "--agent", f"{SHOP}:mailer", "--id", "r")
        assert runs_in_a_copy() == {"r": "done"}


def test_a_tool_that_deletes_the_runs_folder_stops_the_run_before_the_next_effect():
    @tool
    def clean() -> None:
        shutil.rmtree("runs")
        Path("runs").mkdir()

    async def body(ctx):
        await ctx.call(clean)
        await ctx.call(shop.email, to="a")

    with pytest.raises(StoreError, match="deleted or replaced"):
        one_phase(body).run("go")
    assert shop.ledger() == []
    assert shop.charger.run("go").status == "done"


def test_without_ofd_locks_a_lost_log_stops_the_run_before_the_next_effect(monkeypatch):
    monkeypatch.setattr(locks, "has_ofd", lambda: False)

    @tool
    def grep() -> None:
        read_everything()
        outsider("runs/agentrt.db", "SELECT 1 FROM run")

    async def body(ctx):
        await ctx.call(grep)
        await ctx.call(shop.email, to="a")

    with pytest.raises(StoreError, match="wal was deleted"):
        one_phase(body).run("go", id="r")
    assert shop.ledger() == []
    assert [waiting["tool"] for waiting in cli_json("inspect", "r")["waiting"]] == ["grep"]


def test_an_sqlite_that_is_too_old_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match=r"needs 3\.33 or later"):
        shop.mailer.run("go")


def test_delete_leaves_no_text_whatever_the_builds_default(monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        db = real(*arguments, **options)
        db.execute("PRAGMA secure_delete=OFF")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    repeat = tool(lambda text, times: text * times, name="repeat")

    async def body(ctx):
        for times in (1, 9, 40, 700):
            await ctx.call(repeat, text=f"{ctx.goal} {os.urandom(4).hex()}", times=times)

    names = [f"private-{n:03}" for n in range(60)]
    runs = [one_phase(body).run(name) for name in names]
    for run in runs[::2]:
        run.delete()
    left = stored_bytes()
    assert [name for name in names if name.encode() in left] == names[1::2]


@pytest.mark.servers
def test_postgres_in_sql_ascii_works_and_in_latin1_is_refused(postgres, monkeypatch):
    monkeypatch.setenv("AGENTRT_DATABASE_URL", postgres.new_database("SQL_ASCII"))
    run = one_phase(lambda ctx: ctx.ask("Où? 東京")).run("Été")
    assert run.resolve(result="是" * 300).resume().output == "是" * 300
    assert open_run(run.id).goal == "Été"
    monkeypatch.setenv("AGENTRT_DATABASE_URL", postgres.new_database("LATIN1"))
    with pytest.raises(StoreError, match="LATIN1"):
        open_store()


def test_a_fork_waits_until_no_other_thread_is_inside_sqlite():
    entered, left = threading.Event(), []

    def rank():
        with in_memory():
            entered.set()
            time.sleep(0.2)
            left.append(True)

    threading.Thread(target=rank).start()
    entered.wait()
    if not (child := os.fork()):
        os._exit(0 if left else 1)
    assert os.waitpid(child, 0)[1] == 0
