import asyncio
import base64
import json
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from agentrt import list_runs, open_run
from agentrt.core.errors import StoreError
from agentrt.store import signals
from agentrt.store.factory import open_store
from agentrt.store.records import AnswerRecord
from tests.support import library, shop
from tests.support.cluster import Job, Workers, job
from tests.support.machines import SHOP
from tests.support.processes import cli, until
from tests.support.servers import PASSWORD

pytestmark = pytest.mark.servers


@pytest.fixture
def workers(postgres, temporal, monkeypatch):
    monkeypatch.setenv("AGENTRT_DATABASE_URL", postgres.new_database())
    with Workers(temporal) as pool:
        yield pool


def is_done(run_id):
    return lambda: open_run(run_id).status == "done"


def test_research_on_a_worker_with_its_own_model_and_nothing_in_temporal(
    workers, temporal, provider, site, docs
):
    workers.start(
        "--base-url",
        provider.url,
        "--runs-dir",
        "another-host",
        env={"ANTHROPIC_API_KEY": "workers-key-1"},
    )
    report = cli(
        "start",
        library.QUESTION,
        "--docs",
        docs,
        "--base-url",
        site.url,
        "--id",
        "r",
        *workers.flags,
    ).stdout
    assert "47 metres" in report and Path("runs/r/report.md").read_text() == report
    assert (provider.keys, site.seen) == ({"Bearer workers-key-1"}, [])
    history = temporal.command(
        "workflow", "show", "-w", f"agentrt-r-{open_run('r').record.family}", "-o", "json"
    ).stdout
    payloads = (
        b"".join(map(base64.b64decode, re.findall(r'"data": "([^"]+)"', history))).decode()
        + history
    )
    assert "run_id" in payloads and "Orla" not in payloads and PASSWORD not in payloads


def test_a_run_waits_for_approval_while_all_workers_are_replaced(workers):
    first = workers.start("--max-runs", 1)
    cli("start", "go", "--agent", f"{SHOP}:refunder", "--id", "r", *workers.flags, status=3)
    assert job.run(Job("other", 0), **workers.options).status == "done"  # so it holds no worker
    first.terminate()
    assert first.wait(60) == 0
    cli("approve", "r")
    workers.start()
    until(is_done("r"))
    assert (
        open_run("r").output == "did email a | did refund 7" and shop.ledger().count("email a") == 1
    )


def test_an_answer_whose_command_died_before_waking_the_run_is_found(workers):
    workers.start()
    run = shop.refunder.run("go", id="r", **workers.options)
    call = run.open_calls[-1]
    signals.answer(
        run.store,
        run.record,
        AnswerRecord(call=call.id, digest=call.digest, attempts=0, verdict="approve", at=1),
    ).result()
    until(is_done("r"))
    assert shop.ledger() == ["email a", "refund 7"]


def test_what_a_worker_will_not_or_cannot_do(workers, provider, docs):
    Path("evil.py").write_text("from agentrt import Agent\nagent = Agent()")
    assert (
        "--check cannot be used"
        in cli(
            "start", "go", "--agent", "assistant", "--check", "true", *workers.flags, status=2
        ).stderr
    )
    cli("start", "go", "--agent", "evil.py:agent", "--id", "evil", "--detach", *workers.flags)
    cli(
        "start",
        "Orla",
        "--docs",
        docs,
        "--model",
        "none",
        "--id",
        "docs",
        "--detach",
        *workers.flags,
    )
    Path("evil.py").write_text("open('pwned', 'w')")
    docs.rename("moved")
    workers.start()
    until(lambda: open_run("docs").status == "failed" and "does not serve" in workers.said())
    assert (open_run("evil").status, Path("pwned").exists()) == ("ready", False)
    assert f"cannot see {docs}" in open_run("docs").error
    Path("moved").rename(docs)
    assert "47 metres" in cli("resume", "docs").stdout


def test_the_password_is_never_shown(postgres, monkeypatch):
    url = postgres.new_database()
    for wrong in (
        url + "x",
        url.replace(PASSWORD, f"{PASSWORD}@x/y"),
        url.replace(PASSWORD, f"{PASSWORD}%zz"),
        url.replace(PASSWORD, f"{PASSWORD}/x"),
    ):
        monkeypatch.setenv("AGENTRT_DATABASE_URL", wrong)
        errors = cli("list", status=1 if wrong == url + "x" else 2).stderr
        assert PASSWORD not in errors and errors.count("\n") == 1


def test_200_runs_outlive_a_kill_a_freeze_and_both_servers_restarting(workers, postgres, temporal):
    store = open_store()
    killed, frozen, _ = (workers.start("--max-runs", 8) for _ in range(3))

    async def submit(first):
        await asyncio.gather(
            *(
                job.arun(Job(f"j{n}", 1), id=f"j{n}", detach=True, **workers.options)
                for n in range(first, first + 50)
            )
        )

    def held(worker):
        return [
            run
            for run in store.runs(200)
            if f" {worker.pid} " in run.owner and run.status == "running"
        ]

    def busy(worker):
        """Submit a quarter of the runs. Once the worker is into them, note what has finished."""
        asyncio.run(submit(50 * len(snapshots)))
        until(lambda: any(run.step >= 1 for run in held(worker)))
        finished = {
            (run.id, call.id)
            for run in store.runs(200)
            for call in store.calls(run)
            if call.finished
        }
        snapshots.append((finished, len(shop.ledger())))

    snapshots, takeovers = [], []
    for worker, number in ((killed, signal.SIGKILL), (frozen, signal.SIGSTOP)):
        busy(worker)
        worker.send_signal(number)
        began = time.monotonic()
        until(lambda worker=worker: not held(worker), 120)
        takeovers.append(round(time.monotonic() - began, 1))
    frozen.send_signal(signal.SIGCONT)
    for server in (postgres, temporal):
        busy(frozen)
        server.restart()

    def all_done():
        with suppress(StoreError):
            runs = list_runs(200)
            for run in [run for run in runs if run.status == "waiting"]:
                for waiting in run.waiting:  # as a person would, having looked
                    happened = any(
                        line.startswith(f"act {waiting.arguments['key']} ")
                        for line in shop.ledger()
                    )
                    run.resolve(waiting.call, **{"result": "null"} if happened else {"retry": True})
            return time.sleep(0.5) or all(run.status == "done" for run in runs)

    until(all_done, 400)
    lines = [line.rpartition(" ")[0] for line in shop.ledger()]
    keys = {
        (run.id, call.id): f"{call.name} {json.loads(call.request)['key']}"
        for run in list_runs(200)
        for call in run.calls
    }
    print(f"Takeover after a kill and a freeze: {takeovers}")
    assert [run.output for run in list_runs(999)] == [3] * 200
    assert Counter(line for line in lines if line.startswith("act")) == {
        f"act j{n}/{step}": 1 for n in range(200) for step in range(3)
    }
    for calls, length in snapshots:
        assert not {keys[call] for call in calls} & set(lines[length:])
