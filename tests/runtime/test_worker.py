import asyncio
import logging
import signal
import threading
from pathlib import Path

import pytest

from agentrt import Agent, AgentrtError, Runtime, open_run, tool
from agentrt.runtime import driver
from agentrt.store import base
from agentrt.store.factory import open_store
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import SHOP, one_phase
from tests.support.processes import kill, spawn, until


def named(body, name="named"):
    machine = one_phase(body)
    machine.name, machine.is_named = name, True
    return machine


def test_an_application_starts_runs_and_waits_for_them(database):
    support = Agent(shop.TOOLS, name="support")

    async def application():
        async with Runtime([support]) as runtime:
            model = shop.scripted(use("refund", order="7"))
            run, again = await asyncio.gather(
                *(runtime.start(support, "go", id="m:1", model=model) for _ in range(2))
            )
            assert (await run.wait()).waiting[0].tool == "refund"
            assert (await runtime.start("support", "go", id="m:1", model=model)).status == "waiting"
            with pytest.raises(AgentrtError, match="does not serve"):
                await runtime.start(shop.mailer, "go")
            run.approve()
            return (await again.wait()).output

    assert (asyncio.run(application()), shop.ledger()) == ("did refund 7", ["refund 7"])


def test_no_more_than_max_runs_are_driven_at_once():
    live, most = set(), []

    @tool
    async def work(name: str) -> None:
        live.add(name)
        most.append(len(live))
        await asyncio.sleep(0.05)
        live.remove(name)

    machine = named(lambda ctx: ctx.call(work, name=ctx.goal))

    async def application():
        async with Runtime([machine], max_runs=3) as runtime:
            runs = await asyncio.gather(*(runtime.start(machine, str(n)) for n in range(12)))
            return [(await run.wait(60)).status for run in runs]

    assert (asyncio.run(application()), max(most)) == (["done"] * 12, 3)


def test_waiting_runs_hold_no_task():
    machine = named(lambda ctx: ctx.receive(timeout=3600))

    async def application():
        async with Runtime([machine]) as runtime:
            before = len(asyncio.all_tasks())
            await asyncio.gather(*(runtime.start(machine, str(n)) for n in range(50)))
            while (
                len(runtime.list_runs(status="waiting")) < 50 or len(asyncio.all_tasks()) > before
            ):
                await asyncio.sleep(0.05)
            run = await runtime.open_run("last").asend("hello")
            return (await run.wait(60)).output

    assert asyncio.run(asyncio.wait_for(application(), 60)) == "hello"


def test_a_killed_run_is_taken_up_and_one_that_was_stopped_is_left():
    for name, number, seconds in (("stopped", signal.SIGINT, 600), ("killed", signal.SIGKILL, 2)):
        process = spawn("start", seconds, "--agent", f"{SHOP}:ponderer", "--id", name)
        until(lambda p=process: "Step 1" in p.stderr.readline())
        process.send_signal(number)
        process.communicate()
    with Runtime([shop.ponderer]):
        until(lambda: open_run("killed").status == "done")
    assert open_run("stopped").status == "interrupted"


def test_a_parent_that_is_killed_keeps_its_one_child():
    Path("family.py").write_text(
        "from tests.support.machines import one_phase\nfrom tests.support import shop\n"
        "parent = one_phase(lambda ctx: ctx.run(shop.shipper, 'go'))\nparent.is_named = True"
    )
    Path("hold-ship").touch()
    root = {"PYTHONPATH": str(Path(SHOP).parents[2])}
    process = spawn("start", "go", "--agent", "family.py:parent", "--id", "p", env=root)
    until(shop.ledger)
    kill(process)
    with Runtime(["family.py:parent"]):
        until(lambda: open_run("p").status == "done")
    assert (len(open_run("p").children), shop.ledger()) == (1, ["ship 7"])


def test_an_unnamed_agent_does_not_take_the_run_of_another(caplog):
    run = shop.charger.run("go", detach=True)
    with Runtime([shop.mailer]):
        until(lambda: "left for another worker" in caplog.text)
    assert (run.refresh().status, shop.ledger()) == ("ready", [])


def test_a_run_whose_model_was_an_object_waits_for_a_worker_that_has_it(caplog):
    agent, model = Agent(name="plain"), ScriptedModel(["Hello."])
    run = agent.run("go", model=model, detach=True)
    with Runtime([agent]):
        until(lambda: "passed as an object" in caplog.text)
    with Runtime([agent], model=model):
        assert run.wait_sync(60).output == "Hello."


def test_a_resume_follows_a_worker_that_got_there_first():
    Path("hold-7").touch()
    with Runtime([shop.refunder]):
        run = shop.refunder.run("go").approve()
        until(lambda: "refund 7" in shop.ledger())
        threading.Timer(0.3, Path("hold-7").unlink).start()
        assert run.resume().output == "did email a | did refund 7"


def test_a_hook_that_fails_is_called_again_and_may_answer(monkeypatch):
    monkeypatch.setattr(driver, "RETRY_SECONDS", 0.1)
    told = []

    async def on_waiting(run, waiting):
        told.append(waiting.tool)
        if len(told) == 1:
            raise ConnectionError
        run.approve(waiting.call)

    with Runtime([shop.refunder], on_waiting=on_waiting) as runtime:
        run = runtime.run(shop.refunder, "go", detach=True)
        until(lambda: run.refresh().status == "done")
    assert told == ["refund", "refund"]


def test_each_start_stop_and_failure_is_logged(caplog):
    caplog.set_level(logging.INFO, "agentrt")
    one_phase(lambda ctx: ctx.halt("No\nstock.")).run("go", id="r").resume()
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "Run r started"),
        ("ERROR", "Run r failed: No stock."),
        ("INFO", "Run r resumed"),
        ("INFO", "Run r done"),
    ]
    assert {record.run_id for record in caplog.records} == {"r"}


def test_a_run_can_be_resumed_or_deleted_as_soon_as_it_is_seen_to_have_stopped(monkeypatch):
    store, machine = open_store(), named(lambda ctx: ctx.ask("Well?"))
    unlock = store.unlock
    monkeypatch.setattr(base, "RELEASE_SECONDS", 60)
    monkeypatch.setattr(store, "unlock", lambda run: threading.Timer(0.3, unlock, [run]).start())
    machine.run("go", id="r")
    assert machine.resume("r", budget=2).settings.budget == 2
    assert machine.resume("r", budget=3, detach=True).settings.budget == 3
    machine.run("go", id="other").delete()
    assert store.get("other") is None


def test_a_side_effect_that_a_new_owner_has_just_started_is_not_shown_as_in_doubt():
    read_before = shop.refunder.run("go", id="r").approve().refresh()
    Path("hold-7").touch()
    (owner := threading.Thread(target=shop.refunder.resume, args=["r"])).start()
    try:
        until(lambda: "refund 7" in shop.ledger())
        assert read_before.waiting == []
    finally:
        Path("hold-7").unlink()
        owner.join()
