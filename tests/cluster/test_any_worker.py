"""What holds for a worker on one machine, on either store, and on Temporal."""

import re
import time

import pytest

from agentrt import list_runs, open_run
from agentrt.runtime import registry
from tests.support import shop
from tests.support.cluster import ORDERS, Job, Workers, job
from tests.support.machines import SHOP
from tests.support.processes import cli, cli_json, until

orders = registry.load(f"{ORDERS}:orders")
SECOND = 1 / 86_400


@pytest.fixture(
    params=[
        "sqlite",
        *(pytest.param(n, marks=pytest.mark.servers) for n in ("postgres", "temporal")),
    ]
)
def workers(request, monkeypatch):
    if request.param != "sqlite":
        monkeypatch.setenv(
            "AGENTRT_DATABASE_URL", request.getfixturevalue("postgres").new_database()
        )
    with Workers(request.param == "temporal" and request.getfixturevalue("temporal")) as pool:
        yield pool


def test_the_order_example(workers):
    def order(item, days=3):
        return orders.run(
            orders.state(item, days), id=f"order:{item}", detach=True, **workers.options
        )

    unpaid, piano = order("unpaid", SECOND), order("piano", 3 * SECOND)
    vase, harp = order("fragile"), order("harp")
    assert (piano.status, piano.waiting) == ("ready", [])
    for _ in range(2):  # before any worker has seen the runs
        for run, amount in ((piano, 4000), (vase, 39), (harp, 2000)):
            run.send({"amount": amount}, topic="paid", key="webhook-1")
    first = workers.start("--max-runs", 1)
    assert piano.wait_sync(60).waiting[0].detail.startswith(("Clerk", "Manager"))
    assert (vase.wait_sync(60).output, unpaid.wait_sync(60).output) == ("refunded", "never paid")
    assert harp.wait_sync(60).status == "waiting"
    until(lambda: [w for w in piano.refresh().waiting if w.detail.startswith("Manager")])
    first.terminate()
    assert first.wait(60) == 0
    cli("approve", "order:piano")
    assert cli_json("cancel", "order:harp")["status"] == "cancelled"
    workers.start()
    assert (piano.wait_sync(60).output, harp.wait_sync(60).record.status) == (
        "shipped",
        "cancelled",
    )
    effects = re.findall(
        r"(?:Shipped|Refunded) [a-z\d]+", workers.said()
    )  # prints may share a line
    assert sorted(effects) == ["Refunded 2000", "Refunded 39", "Shipped piano"]


def test_a_run_that_kills_its_process_fails_and_the_others_finish(workers):
    bomb = shop.bomb.run("0", detach=True, **workers.options)
    others = [shop.ponderer.run("1", detach=True, **workers.options) for _ in range(3)]
    worker = workers.start()
    while [run for run in (bomb, *others) if run.refresh().status not in ("done", "failed")]:
        worker = worker if worker.poll() is None else workers.start()
        time.sleep(0.1)
    assert bomb.error.startswith("Its process died 5 times in a row, during call 1.1 (explode).")
    assert ([run.output for run in others], shop.ledger()) == (["pondered"] * 3, ["explode"] * 5)


def test_a_run_of_another_agent_is_left_for_another_worker(workers):
    workers.start()
    run = cli(
        "start", "go", "--agent", f"{SHOP}:charger", "--detach", *workers.flags
    ).stdout.strip()
    until(lambda: "left for another worker" in workers.said())
    assert f"worker that serves {SHOP}:charger" in cli("inspect", run).stdout
    workers.start("--agent", f"{SHOP}:charger")
    assert open_run(run).wait_sync(90).status == "done"


def test_a_draining_worker_finishes_its_calls_and_hands_the_run_on(workers):
    first = workers.start()
    run = job.run(Job("j", 2), detach=True, **workers.options)
    until(shop.ledger)
    first.terminate()
    assert (first.wait(60), run.refresh().status) == (0, "ready")
    workers.start()
    assert run.wait_sync(60).status == "done"
    assert (len(shop.ledger()), len({line.split()[-1] for line in shop.ledger()})) == (6, 2)


def test_a_sleeping_run_holds_no_worker_and_cancel_reaches_one(workers):
    workers.start("--max-runs", 1)
    long, short = (shop.napper.run(s, detach=True, **workers.options) for s in ("3600", "3"))
    assert short.wait_sync(60).status == "done"
    assert (long.refresh().alive, long.waiting[0].reason) == (False, "timer")
    busy = job.run(Job("busy", 3600), detach=True, **workers.options)
    until(lambda: busy.refresh().alive)
    for run in (busy, long):
        assert run.cancel().wait_sync(60).record.status == "cancelled"


def test_several_workers_share_the_runs_and_make_each_effect_once(workers):
    for _ in range(3):
        workers.start("--max-runs", 2)
    runs = [job.run(Job(f"j{n}", 0.2), detach=True, **workers.options) for n in range(20)]
    assert {run.wait_sync(120).status for run in runs} == {"done"}
    lines = [line.rpartition(" ") for line in shop.ledger()]
    assert len(lines) == len({what for what, _, _ in lines}) == 120
    assert len({pid for _, _, pid in lines}) > 1


def test_someone_is_told_once_of_each_wait(workers):
    workers.start("--on-waiting", "cat >> told")
    run = shop.refunder.run("go; $(touch pwned)", detach=True, **workers.options)
    run.wait_sync(60).resume(detach=True).wait_sync(60)
    with open("told") as told:
        assert [line.count('"tool": "refund"') for line in told] == [1]
    assert [one.id for one in list_runs(status="waiting")] == [run.id]


def test_a_thread_is_answered_in_order_and_streamed(workers, provider):
    provider.script = lambda request: " ".join(m.text for m in request.messages[::2])
    options = {"thread": "t", "detach": True, **workers.options}
    runs = [shop.clerk.run(goal, **options) for goal in "abc"]
    workers.start("--base-url", provider.url)
    assert [event.text for event in runs[-1].stream() if event.type == "text"] == ["a b c"]
