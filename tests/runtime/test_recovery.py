"""A `None` from `recover` is believed only once nothing can still be working on the call."""

import os
import time
from pathlib import Path

import psycopg
import pytest

from agentrt import Runtime, open_run, tool, workflow
from agentrt.core.errors import NotOwner, UsageError
from tests.support import shop
from tests.support.processes import kill, spawn, until


def find(to: str) -> str | None:
    with open("asked", "a") as asked:
        asked.write(f"{time.time()}\n")
    return "Paid." if Path("settled").exists() else None


def pay(to: str) -> str:
    return shop.act("bank", f"pay {to}")


def paying(**options):
    payment = tool(pay, recover=find, **options)

    @workflow(name="order")
    async def order(to: str, ctx) -> str:
        return await ctx.call(payment, to=to)

    return order


order = paying()


def start():
    Path("hold-bank").touch()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = spawn("start", "ann", "--agent", f"{__file__}:order", "--id", "r", env=environment)
    until(shop.ledger)
    return process


def crash():
    kill(start())
    Path("hold-bank").unlink()
    until(lambda: not open_run("r").alive)


def askings():
    return list(map(float, Path("asked").read_text().split())) if Path("asked").exists() else []


def test_a_bank_that_finishes_after_the_crash_is_not_paid_again_and_nobody_is_called(database):
    crash()
    called = []
    with Runtime([order], on_waiting=lambda *told: called.append(told)):
        until(lambda: len(askings()) >= 2)
        (waiting,) = until(lambda: open_run("r").waiting)
        assert (waiting.reason, waiting.needs_person) == ("in_doubt", False)
        Path("settled").touch()
        assert open_run("r").wait_sync(60).output == "Paid."
    assert (shop.ledger(), called) == (["pay ann"], [])


@pytest.mark.parametrize("options", [{"settles_in": 1.5, "timeout": 0.1}, {"timeout": 1.5}])
def test_it_is_made_again_once_the_other_side_must_have_finished(options, database):
    crash()
    began = time.time()
    assert paying(**options).resume("r").output == "did pay ann"
    assert (askings()[-1] >= began + 1.5, len(askings()) > 2) == (True, True)


def test_a_person_may_settle_it_meanwhile_and_a_time_limit_leaves_it_in_doubt():
    crash()
    run = order.resume("r", time_limit=0.01)
    assert [one.reason for one in run.resume().waiting] == ["in_doubt"]
    assert run.resolve(result="By hand.").resume(time_limit=600).output == "By hand."


def test_with_no_bound_on_the_other_side_a_person_is_asked():
    crash()
    assert paying(timeout=None).resume("r").waiting[0].needs_person
    with pytest.raises(UsageError, match="settles_in"):
        tool(pay, settles_in=1)


@pytest.mark.servers
def test_an_owner_that_has_lost_its_session_is_given_its_calls_whole_timeout(postgres, monkeypatch):
    monkeypatch.setenv("AGENTRT_DATABASE_URL", postgres.new_database())
    crash()
    run = paying(settles_in=0, timeout=600).resume("r", time_limit=0.01)
    assert (run.calls[0].settles > time.time() + 500, len(shop.ledger())) == (True, 1)


@pytest.mark.servers
@pytest.mark.parametrize("loss", ["restart", "session"])
def test_a_live_owner_keeps_its_run_when_its_lock_is_lost(postgres, monkeypatch, loss):
    monkeypatch.setenv("AGENTRT_DATABASE_URL", url := postgres.new_database())
    process = start()
    held = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
    if loss == "restart":
        postgres.restart()
    else:
        with psycopg.connect(url, autocommit=True) as db:
            (pid,) = db.execute(held).fetchone()
            db.execute("SELECT pg_terminate_backend(%s)", [pid])
            until(lambda: db.execute(held).fetchone() not in (None, (pid,)))
    with pytest.raises(NotOwner):
        order.resume("r")
    Path("hold-bank").unlink()
    assert (process.communicate()[0].strip(), askings()) == ("did pay ann", [])
