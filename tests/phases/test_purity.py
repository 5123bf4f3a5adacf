"""What would differ at a resume is refused the first time, and all else goes on working."""

import asyncio
import base64
import cProfile
import csv
import gzip
import hashlib
import io
import json
import logging
import os
import pickle
import random
import re
import secrets
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import warnings
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from time import time as imported_time
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import openpyxl
import psycopg
import pytest
import rich.progress
import tenacity
from pydantic import BaseModel, Field, TypeAdapter

from agentrt import Runtime, ToolError, open_run, tool, unrecorded, workflow
from agentrt.testing import crash_everywhere
from tests.support import shop


class Ticket(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Dated(BaseModel):
    at: datetime = Field(default_factory=partial(datetime.now, None))


@dataclass
class Stamped:
    at: float = field(default_factory=time.time)


@pytest.fixture
def warm():
    """What a program has opened before its run, and what shows whether any of it was used."""
    Path("kept").write_text("kept")
    near, far = socket.socketpair()
    far.setblocking(False)
    db = sqlite3.connect("shop.db", check_same_thread=False, isolation_level=None)
    db.execute("CREATE TABLE paid (amount)")
    with open("log", "a", buffering=1) as log, ThreadPoolExecutor(1) as pool, near, far:
        pool.submit(int).result()
        things = SimpleNamespace(db=db, log=log, pool=pool, near=near, far=far, ran=[])
        things.dice, things.limit = random.Random(1), asyncio.Semaphore(9)
        yield things
        with pytest.raises(BlockingIOError):
            far.recv(1)
    assert (things.ran, db.execute("SELECT * FROM paid").fetchall()) == ([], [])
    assert [Path(name).read_text() for name in ("kept", "log")] == ["kept", ""]
    assert not Path("new").exists()
    db.close()


DATES = TypeAdapter(list[Dated])
IMPURE = {
    "time": (lambda w: time.time(), "read the clock"),
    "imported time": (lambda w: imported_time(), "read the clock"),
    "monotonic": (lambda w: time.monotonic(), "read the clock"),
    "strftime": (lambda w: time.strftime("%F"), "read the clock"),
    "now": (lambda w: datetime.now(), "read the clock"),
    "today": (lambda w: date.today(), "read the clock"),
    "a dataclass's default": (lambda w: Stamped(), "read the clock"),
    "a model's time": (lambda w: Dated(), "read the clock"),
    "a nested time": (lambda w: DATES.validate_python([{}]), "read the clock"),
    "uuid": (lambda w: uuid.uuid4(), "drew a random value"),
    "a model's default": (lambda w: Ticket(), "drew a random value"),
    "choice": (lambda w: random.choice("ab"), "drew a random value"),
    "unseeded": (lambda w: random.Random().random(), "drew a random value"),
    "shared generator": (lambda w: w.dice.random(), "drew a random value"),
    "token": (lambda w: secrets.token_hex(), "drew a random value"),
    "input": (lambda w: input(), "read from the terminal"),
    "pid": (lambda w: os.getpid(), "read the state of its process"),
    "truncate": (lambda w: Path("kept").write_text(""), "wrote to a file"),
    "open file": (lambda w: w.log.write("x\n"), "wrote to a file"),
    "remove": (lambda w: list(map(os.remove, ["kept"])), "wrote to a file"),
    "copy": (lambda w: shutil.copy("kept", "new"), "wrote to a file"),
    "mkdir": (lambda w: Path("new").mkdir(), "wrote to a file"),
    "temporary": (lambda w: tempfile.mkstemp(), "wrote to a file"),
    "sqlite": (lambda w: sqlite3.connect("new"), "used a database"),
    "open sqlite": (lambda w: w.db.execute("INSERT INTO paid VALUES (1)"), "used a database"),
    "subprocess": (lambda w: subprocess.run(["touch", "new"]), "started a program"),
    "system": (lambda w: os.system("touch new"), "started a program"),
    "unix socket": (lambda w: w.near.sendall(b"x"), "used the network"),
    "thread": (lambda w: threading.Thread(target=w.ran.append, args=[1]).start(), "to a thread"),
    "warm pool": (lambda w: w.pool.submit(w.ran.append, 1), "to a thread"),
    "unheard of": (lambda w: os.nice(0), "called posix.nice"),
}


@pytest.mark.parametrize("where", ["phase", "thread", "callback"])
@pytest.mark.parametrize("name", IMPURE)
def test_it_is_refused_at_its_line_before_it_or_any_later_call_acts(name, where, warm):
    act, words = IMPURE[name]

    def stubborn():
        for _ in range(3):
            try:  # noqa: SIM105
                act(warm)
            except BaseException:
                pass

    @workflow
    async def careless(goal, ctx):
        if where == "thread":
            await asyncio.to_thread(stubborn)
        elif where == "callback":
            asyncio.get_running_loop().call_soon(stubborn)
        else:
            stubborn()
        await ctx.call(shop.email, to="never")

    error = careless.run("go").error
    assert f"{words} (in <lambda>, test_purity.py line {act.__code__.co_firstlineno})" in error
    assert shop.ledger() == []


def test_a_function_in_c_is_refused_when_it_is_given_to_a_thread():
    @workflow
    async def careless(goal, ctx):
        return await asyncio.to_thread(time.time)

    assert "read the clock (in careless, test_purity.py line" in careless.run("go").error


@pytest.mark.servers
def test_a_driver_in_c_is_refused_on_a_connection_that_is_already_open(postgres):
    with psycopg.connect(postgres.new_database(), autocommit=True) as db:
        db.execute("CREATE TABLE paid (amount int)")

        @workflow
        async def careless(goal, ctx):
            db.execute("INSERT INTO paid VALUES (39)")

        assert "used a database (in careless" in careless.run("go").error
        assert db.execute("SELECT * FROM paid").fetchall() == []


def test_a_lock_that_runs_would_share_is_refused_in_the_first_of_them(warm):
    @workflow
    async def limited(goal, ctx):
        async with warm.limit:
            await ctx.call(shop.email, to="never")

    assert "a lock or a queue that was made outside it (in limited" in limited.run("go").error
    assert shop.ledger() == []


def computing():
    """Ordinary code from many corners of the standard library."""
    csv.writer(table := io.StringIO()).writerow([Decimal("1.10") * 3, statistics.mean([1, 2])])
    when = datetime.strptime("2027-03-25 09", "%Y-%m-%d %H").replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    print("Working.", file=sys.stderr)
    sys.stdout.write("Working.\n")
    logging.getLogger("own").warning("Working.")
    warnings.warn("Working.", stacklevel=1)
    import made_at_import

    return [
        table.getvalue(),
        (when + timedelta(1)).strftime("%A"),
        time.strftime("%Y", time.gmtime(0)),
        hashlib.sha256(gzip.decompress(gzip.compress(b"a", mtime=0))).hexdigest(),
        base64.b64encode(pickle.dumps(json.loads('{"a": 1}')["a"], 2)).decode(),
        re.sub(r"\d+", "n", ET.fromstring("<a>12</a>").text),
        str(uuid.uuid5(uuid.NAMESPACE_DNS, "a")),
        random.Random("seed").sample(range(99), 3),
        [path.read_text() for path in Path().glob("*.txt") if path.is_file()],
        made_at_import.NAME,
        sqlite3.connect(":memory:").cursor().execute("SELECT 1 + 1").fetchone()[0],
        Dated(at=when).at.hour,
        openpyxl.load_workbook("a.xlsx").sheetnames,
        list(rich.progress.track(range(2))),
    ]


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("in_thread", [False, True])
def test_computing_reading_printing_logging_and_importing_go_on(in_thread, monkeypatch):
    Path("a.txt").write_text("Read.")
    openpyxl.Workbook().save("a.xlsx")
    Path("made_at_import.py").write_text("import time\nSINCE, NAME = time.time(), 'made'\n")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "made_at_import", raising=False)
    monkeypatch.setattr(logging.getLogger("own"), "handlers", [logging.FileHandler("own.log")])

    @workflow
    async def pure(goal, ctx):
        return await asyncio.to_thread(computing) if in_thread else computing()

    run = pure.run("go")
    assert (run.error, Path("own.log").read_text()) == (None, "Working.\n")
    assert run.output == computing()


def test_a_library_may_keep_its_own_clock_and_jitter_and_a_default_may_make_up_a_value():
    failures = [ToolError("Not now.")]

    @tool(idempotent=True)
    def file(ticket: Ticket, at: float = Field(default_factory=lambda: time.time())) -> str:
        if failures:
            raise failures.pop()
        return "filed"

    @workflow
    @tenacity.retry(wait=tenacity.wait_random(0.01, 0.02), stop=tenacity.stop_after_delay(600))
    async def patient(goal, ctx):
        return await ctx.call(file, ticket={})

    assert patient.run("go").output == "filed"


def test_unrecorded_code_runs_at_each_resume_and_the_watch_goes_on_after_it():
    @workflow
    async def counting(goal, ctx):
        with unrecorded():
            shop.act("", f"seen {time.time() > 0}")
        await ctx.receive()
        time.time()

    assert "read the clock" in counting.run("go").send("go").resume().error
    assert shop.ledger() == ["seen True"] * 2


def test_recorded_randomness_differs_between_runs_and_not_at_a_resume():
    @workflow
    async def drawing(goal, ctx):
        drawn = [await ctx.uuid(), await ctx.uuid(), (await ctx.random()).random()]
        await ctx.call(shop.email, to=str(drawn))
        await ctx.receive()
        return drawn

    first, second = (drawing.run("go").send("go").resume() for _ in range(2))
    assert shop.ledger() == [f"email {run.output}" for run in (first, second)]
    assert len({*first.output, *second.output}) == 6
    assert (uuid.UUID(first.output[0]).version, first.replay()) == (4, None)


def test_a_thread_holds_up_neither_the_applications_loop_nor_a_cancel():
    began, release = threading.Event(), threading.Event()

    @workflow
    async def rendering(goal, ctx):
        await asyncio.to_thread(lambda: (began.set(), release.wait(60)))

    async def main():
        async with Runtime([rendering]) as runtime:
            run = await runtime.start(rendering, "go")
            await asyncio.to_thread(began.wait, 60)
            await asyncio.to_thread(run.cancel, force=True)
            while open_run(run.id).alive:
                await asyncio.sleep(0.01)
            return release.is_set()

    assert asyncio.run(main()) is False
    release.set()


def test_threads_of_any_speed_leave_the_order_of_tasks_alone():
    @workflow
    async def racing(goal, ctx):
        async def one(name, seconds):
            await asyncio.to_thread(time.sleep, seconds)
            order.append(name)
            await ctx.call(shop.email, to=name)

        order = []
        await asyncio.gather(one("slow", 0.02), one("quick", 0))
        return order

    assert racing.run("go").output == ["slow", "quick"]
    assert crash_everywhere(racing, "go")


def test_a_profiler_that_is_already_set_is_put_back():
    @workflow
    async def plain(goal, ctx):
        return goal

    def after_the_run():
        pass

    with cProfile.Profile() as profile:
        assert asyncio.run(plain.arun("go")).output == "go"
        after_the_run()
    assert any(entry.code is after_the_run.__code__ for entry in profile.getstats())


def test_importing_and_running_patch_nothing():
    program = """
import asyncio, socket, ssl, warnings, anyio._backends._asyncio as backend
owners = socket, socket.socket, ssl.SSLSocket, warnings, asyncio, asyncio.tasks, backend.CancelScope
look = lambda: [dict(vars(owner)) for owner in owners]
before = look()
import anyio, agentrt, agentrt.integrations.pydantic_ai
@agentrt.workflow
async def grouped(goal, ctx):
    async with anyio.create_task_group() as group:
        group.start_soon(ctx.now)
assert grouped.run("go").status == "done"
changed = [k for a, b in zip(before, look()) for k in b if k not in a or a[k] is not b[k]]
assert set(changed) <= {"_filters_version", "__warningregistry__", "__annotations__"}, changed
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_retry_that_the_clock_ends_is_refused_before_its_fallback():
    @workflow
    async def impatient(goal, ctx):
        retry = tenacity.retry(stop=tenacity.stop_after_delay(0), retry_error_callback=id)
        retry(lambda: 1 / 0)()
        await ctx.call(shop.email, to="never")

    assert ("stopped retrying by the clock" in impatient.run("go").error, shop.ledger()) == (
        True,
        [],
    )
