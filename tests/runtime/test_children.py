import time
from dataclasses import dataclass, replace
from datetime import date

import pytest
from pydantic import BaseModel

from agentrt import (
    DONE,
    Agent,
    AgentrtError,
    ChildError,
    Machine,
    Runtime,
    import_run,
    list_runs,
    open_run,
)
from agentrt.core.errors import Outage
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import one_phase
from tests.support.processes import cli, cli_json, until


@dataclass(frozen=True)
class Invoice:
    month: str
    due: date | None = None


async def dating(state, ctx):
    return DONE, replace(state, due=date(2027, 3, 31))


class Total(BaseModel):
    amount: float


def test_a_child_has_its_own_id_and_gives_its_own_types(database):
    adder = Agent(output=Total, name="adder")

    async def body(ctx):
        invoice, total = await ctx.gather(
            ctx.run(Machine(Invoice, {dating: [DONE]}), "March"), ctx.run(adder, "Add it up.")
        )
        return invoice.due.day + total.amount

    run = one_phase(body).run("go", id="p", model=ScriptedModel([{"amount": 8}]), tags={"a": "b"})
    assert run.output == 39
    assert sorted((c.id, c.status, c.tags["a"]) for c in run.children) == [
        ("p:1.1.1.1", "done", "b"),
        ("p:1.1.2.1", "done", "b"),
    ]
    assert run.usage == open_run("p:1.1.2.1").usage != open_run("p:1.1.1.1").usage
    assert ([one.id for one in list_runs()], run.replay()) == (["p"], None)


@pytest.mark.parametrize("through", ["p", "p:1.1:1.1"])
def test_a_grandchild_is_answered_through_itself_or_its_root(database, through):
    middle = one_phase(lambda ctx: ctx.run(shop.refunder, "go"))
    run = one_phase(lambda ctx: ctx.run(middle, "go")).run("go", id="p")
    assert [(one.call, one.tool) for one in run.waiting] == [("1.1/1.1/2.2.1.1", "refund")]
    assert "  └ p:1.1 waiting" in (shown := cli("inspect", "p").stdout)
    assert "    └ p:1.1:1.1 waiting" in shown
    cli("approve", through)
    assert run.refresh().status == "ready"
    assert run.resume().output == "did email a | did refund 7"
    assert shop.ledger() == ["email a", "refund 7"]


def test_children_share_their_parents_ceiling():
    talker = Agent(
        name="talker", model=ScriptedModel(["word " * 3000], latency=0.02), max_tokens=5000
    )
    machine = one_phase(lambda ctx: ctx.gather(ctx.run(talker, str(n)) for n in range(12)))
    run = machine.run("go", budget=0.1)
    assert {one.reason for one in run.waiting} == {"budget"}
    assert 0.05 < sum(child.usage["cost_usd"] for child in run.children) <= 0.1
    assert run.resume(budget=1).status == "done"
    assert run.usage["cost_usd"] == pytest.approx(sum(c.usage["cost_usd"] for c in run.children))


def test_what_a_child_spent_unknown_to_its_parent_is_counted_on_resume(database):
    run = one_phase(lambda ctx: ctx.run(shop.refunder, "go")).run("go")
    spent = run.usage["cost_usd"]

    def forget(db):
        db.execute("UPDATE run SET cost = 0 WHERE caller = 0")
        db.execute("UPDATE call SET cost = 0 WHERE kind = 'run'")

    run.store.write(forget).result()
    assert run.resume().usage["cost_usd"] == spent > 0


def test_a_parent_handles_a_childs_failure_but_not_its_outage():
    outages = [Outage("It is down.")]
    flaky = Agent(name="f", model=ScriptedModel(lambda _: outages.pop() if outages else "Up."))

    async def body(ctx):
        said = []
        for child in (one_phase(lambda ctx: ctx.halt("No stock.")), flaky):
            try:
                said.append(await ctx.run(child, "go"))
            except ChildError as error:
                said.append(str(error))
        return said

    run = one_phase(body).run("go", id="p")
    assert run.error == "Child run p:1.2 failed: It is down."
    assert run.resume().output == ["Child run p:1.1 failed: No stock.", "Up."]


def test_a_failure_that_nothing_handled_resumes_the_same_child():
    async def body(ctx):
        await ctx.call(shop.email, to="once")
        await ctx.halt("Look at this.")

    child = one_phase(body)
    run = one_phase(lambda ctx: ctx.run(child, "go")).run("go")
    assert (run.status, run.resume().status, shop.ledger()) == ("failed", "done", ["email once"])


def test_sleeping_children_leave_their_places_to_others(skip_time):
    child = one_phase(lambda ctx: ctx.sleep(3600))
    parent = one_phase(lambda ctx: ctx.gather(ctx.run(child, n) for n in "ab"))
    parent.is_named = True
    run = parent.run("go", max_parallel=1, detach=True)
    with Runtime([parent]):
        until(lambda: len(run.refresh().waiting) == 2)
        skip_time(3601)
        assert run.wait_sync(90).status == "done"


def test_a_taken_id_and_a_ceiling_of_its_own():
    child = one_phase(lambda ctx: ctx.now())
    child.run("other", id="p:1.1")
    run = one_phase(lambda ctx: ctx.run(child, "go")).run("go", id="p")
    assert (run.status, run.children[0].goal, open_run("p:1.1").goal) == ("done", "go", "other")
    assert "setting budget" in one_phase(lambda ctx: ctx.run(child, "go", budget=9)).run("go").error


def test_a_parent_is_exported_and_deleted_with_its_children(database):
    machine = one_phase(lambda ctx: ctx.run(shop.refunder, "go"))
    run = machine.run("go", id="p")
    run.export("p.json")
    with pytest.raises(AgentrtError, match="child of p"):
        run.children[0].delete()
    run.delete()
    assert run.store.query("SELECT count(*) FROM run") == [(0,)]
    import_run("p.json", id="q")
    assert machine.resume("q").approve().resume().status == "done"
    assert shop.ledger() == ["email a", "refund 7"]
    assert [child["run_id"] for child in cli_json("inspect", "q")["children"]] == ["q:1.1"]


def test_a_child_that_loses_a_race_is_cancelled():
    payer = Agent(shop.TOOLS, name="payer", model=shop.scripted(use("refund", order="7")))
    run = one_phase(lambda ctx: ctx.first(ctx.run(payer, "go"), ctx.receive())).run("go")
    assert run.send("enough").resume().output == [1, "enough"]
    assert (run.children[0].status, shop.ledger()) == ("cancelled", [])


def test_a_stream_of_messages_to_a_child_never_deadlocks(database):
    async def counting(ctx):
        return sum([await ctx.receive() for _ in range(60)])

    child = one_phase(counting)
    parent = one_phase(lambda ctx: ctx.run(child, "go"))
    run = parent.run("go")
    with Runtime([parent]):
        for _ in range(60):
            run.children[0].send(1)
            time.sleep(0.02)
        assert run.wait_sync(60).output == 60
