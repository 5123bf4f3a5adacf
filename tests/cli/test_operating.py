import time
from datetime import timedelta
from pathlib import Path

import pytest

from agentrt import Agent, AgentrtError, list_runs, prune, tool
from agentrt.testing import use
from tests.support import shop
from tests.support.machines import one_phase
from tests.support.processes import cli, cli_json

done = one_phase(lambda ctx: ctx.call(shop.ponder, seconds=0))


def age(run, days):
    then = time.time() - days * 86400
    sql = "UPDATE run SET created = ?, updated = ? WHERE key = ?"
    run.store.write(lambda db: db.execute(sql, [then, then, run.record.key]) and None).result()
    return run


def test_runs_are_listed_by_what_is_known_of_them(database):
    age(done.run("Über 100% sure", id="old", tags={"user": "ann"}), 3)
    shop.refunder.run("Refund it", id="ticket:1", tags={"user": "ann", "shop": "a=b"})
    shop.ponderer.run("1000", id="new", detach=True, tags={"user": "bo"})

    def ids(**filters):
        return [run.id for run in list_runs(**filters)]

    assert ids(status="ready") == ids(agent="ponderer") == ["new"]
    assert ids(status=["waiting", "done"]) == ids(tags={"user": "ann"}) == ["ticket:1", "old"]
    assert ids(search="üBER") == ids(search="0%") == ["old"]
    assert ids(search="_") == ids(search="' OR 1=1 --") == ids(search="aber") == []
    assert ids(since="2d") == ids(since=timedelta(hours=1)) == ["new", "ticket:1"]
    assert "approval refund" in cli("list", "--search", "TICKET:").stdout
    (found,) = cli_json("list", "--tag", "shop=a=b", "--status", "waiting", "--since", "1h")
    assert (found["tags"]["user"], found["waiting"][0]["tool"]) == ("ann", "refund")


def test_bad_filters_and_tags_are_named():
    done.run("go", id="r", tags={"user": "ann"})
    for call, problem in (
        (lambda: list_runs(status="stuck"), "no status 'stuck'"),
        (lambda: list_runs(tag="a"), "by tag"),
        (lambda: done.run("go", tags={"user": 7}), "value is text, on one line"),
        (lambda: done.run("go", id="r", tags={"user": "bo"}), "other `tags=`"),
    ):
        with pytest.raises(AgentrtError, match=problem):
            call()
    assert "not an age" in cli("prune", "--older-than", "30", status=2).stderr
    assert "KEY=VALUE" in cli("list", "--tag", "ann", status=2).stderr


def test_prune_takes_only_old_runs_that_have_ended(database):
    parent = one_phase(lambda ctx: ctx.run(done, "go"))
    age(parent.run("go", id="old", tags={"a": "b"}), 40)
    age(one_phase(lambda ctx: ctx.halt("No.")).run("go", id="failed"), 40)
    age(shop.refunder.run("go", id="waiting"), 40)
    age(shop.refunder.run("go", id="just-cancelled"), 40).cancel()
    store = done.run("go", id="new").store
    Path("runs/old").mkdir(parents=True)
    assert cli_json("prune", "--older-than", "30d", "--dry-run") == ["old"]
    assert (prune("30d"), prune("30d"), Path("runs/old").exists()) == (["old"], [], False)
    left = {name for (name,) in store.query("SELECT id FROM run")}
    assert left == {"failed", "waiting", "just-cancelled", "new"}
    assert store.query("SELECT count(*) FROM tag") == [(0,)]


def test_inspect_shows_a_tools_traceback_without_credentials(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-token-77a1c0")

    def deep_inside():
        raise KeyError("made-up-token-77a1c0")

    @tool
    def broken() -> None:
        deep_inside()

    run = Agent([broken], model=shop.scripted(use(broken))).run("go")
    for flags in ((), ("--errors",), ("--call", "1.2.1.1")):
        shown = cli("inspect", run.id, *flags).stdout
        assert ("in deep_inside" in shown, "made-up-token" in shown) == (True, False)
