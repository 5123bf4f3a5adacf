"""Real processes and real signals."""

import json
import os
import resource
import signal
import sqlite3
import threading
from collections import Counter
from pathlib import Path

import pytest

from agentrt import open_run, private, research, tool, unrecorded
from agentrt.core.errors import NotOwner, StoreError
from agentrt.history.observer import Observer
from agentrt.store.factory import open_store
from agentrt.threads import stop_signals
from tests.support import author, library, shop
from tests.support.machines import SHOP, one_phase
from tests.support.processes import cli, cli_json, kill, spawn, until


def held(agent, name, line):
    """Start a run, and return once its tool has had its effect and hangs."""
    Path(f"hold-{name}").touch()
    process = spawn("start", "go", "--agent", f"{SHOP}:{agent}", "--id", "r")
    until(lambda: any(entry.startswith(line) for entry in shop.ledger()))
    return process


def stall(provider, phase):
    reached = threading.Event()

    def fault(request):
        if (
            library.role(request) == phase
            and (phase != "tasking" or len(request.messages) > 1)
            and not reached.is_set()
        ):
            reached.set()
            return "silent"

    provider.fault = fault
    return reached


@pytest.mark.parametrize("phase", research.phases)
def test_sigkill_in_each_phase_gives_the_same_report_and_repeats_nothing_finished(
    provider, docs, phase
):
    expected = research.run(library.QUESTION, docs=docs, **provider.options).output
    provider.requests.clear()
    reached = stall(provider, phase)
    process = spawn(
        "start", library.QUESTION, "--docs", docs, "--base-url", provider.url, "--id", "r"
    )
    assert reached.wait(90)
    until(lambda: sum(call.status == "started" for call in open_run("r").calls) == 1)
    kill(process)
    before = open_run("r")
    finished = [call for call in before.calls if call.finished]
    assert (before.status, before.phase) == ("interrupted", phase)
    assert cli("resume", "r").stdout == expected == Path("runs/r/report.md").read_text()
    assert all(call in open_run("r").calls for call in finished) and provider.refusals == []
    assert sorted(Counter(provider.requests).values())[-2:] == [1, 2]  # only the one in flight


def test_a_deep_run_that_is_killed_in_every_role_gives_the_same_report(provider, tmp_path):
    provider.script, manuals = author.script, author.write_manuals(tmp_path / "manuals")
    expected = research.run(author.QUESTION, docs=manuals, depth="deep", **provider.options).output
    wanted, finished = set(provider.requests), []
    command = ["start", author.QUESTION, "--depth", "deep", "--base-url", provider.url, "--id", "r"]
    command += ["--budget", 20, *(f"--docs={one}" for one in manuals)]  # lost calls stay charged
    roles = "planning tasking next_round outlining section summarising critiquing repairing"
    for role in roles.split():
        reached, process = stall(provider, role), spawn(*command)
        assert reached.wait(90)
        kill(process)
        calls = open_run("r").calls
        assert all(call in calls for call in finished)
        finished = [call for call in calls if call.finished]
    assert cli(*command).stdout == expected
    assert all(call in open_run("r").calls for call in finished)
    assert (set(provider.requests), provider.refusals) == (wanted, [])


def test_a_kill_just_after_the_id_is_printed(docs):
    process = spawn("start", "Orla", "--docs", docs, "--model", "none")
    run_id = process.stderr.readline().split()[1]
    kill(process)
    assert (
        cli_json("inspect", run_id)["run_id"] == run_id
        and "47 metres" in cli("resume", run_id).stdout
    )


@pytest.mark.parametrize(
    ("answer", "middle", "effects"),
    [
        (["--result", "sent"], "sent", 3),
        (["--fail", "bounced"], "bounced", 3),
        (["--retry"], "did email b", 4),
    ],
)
def test_a_side_effect_in_flight_is_in_doubt_until_resolved(database, answer, middle, effects):
    process = held("mailer", "b", "email b")
    until(lambda: sum(call.finished for call in open_run("r").calls) == 3)
    kill(process)
    Path("hold-b").unlink()
    shown = cli("inspect", "r").stdout
    assert all(
        text in shown
        for text in (
            f"process {process.pid}",
            "is dead",
            "In flight: 1.2.2.1 email",
            "agentrt resume r",
        )
    )
    (waiting,) = cli_json("resume", "r", status=3)["waiting"]
    assert (waiting["reason"], waiting["arguments"], len(shop.ledger())) == (
        "in_doubt",
        {"to": "b"},
        3,
    )
    cli("resolve", "r", waiting["call"], *answer)
    assert (cli("resume", "r").stdout, len(shop.ledger())) == (
        f"did email a | {middle} | did email c\n",
        effects,
    )


def test_an_idempotent_tool_is_retried_with_the_same_key():
    kill(held("charger", "charge", "charge"))
    Path("hold-charge").unlink()
    cli("resume", "r")
    shop.charger.run("go")
    first, again, other = shop.ledger()
    assert first == again != other


@pytest.mark.parametrize("happened", [True, False])
def test_a_recover_function_settles_the_doubt_unattended(happened):
    hold = Path("hold-ship" if happened else "hold-before-ship")
    hold.touch()
    process = spawn("start", "go", "--agent", f"{SHOP}:shipper")
    until(shop.ledger if happened else Path("shipping").exists)
    kill(process)
    hold.unlink()
    assert (cli("resume", "last").stdout, shop.ledger()) == ("did ship 7\n", ["ship 7"])


def test_eight_resumes_at_once_have_one_owner(database):
    shop.refunder.run("go", id="r").approve()
    Path("hold-7").touch()
    processes = [spawn("resume", "r") for _ in range(8)]
    until(lambda: sum(process.poll() is None for process in processes) == 1)
    (owner,) = (process for process in processes if process.poll() is None)
    Path("hold-7").unlink()
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == (0 if process is owner else 1)
        assert process is owner or f"held by process {owner.pid}" in errors
    assert shop.ledger() == ["email a", "refund 7"]


def test_answers_from_other_processes_bind_to_their_calls(database):
    run = cli_json("start", "go", "--agent", f"{SHOP}:rounds", status=3)
    for last in (False, False, True):
        yes, no = (waiting["call"] for waiting in run["waiting"])
        assert "name one" in cli("approve", "last", status=2).stderr
        cli("deny", "last", no, "--reason", f"Not {no}.")
        cli("approve", "last", yes)
        run = cli_json("resume", "last", status=0 if last else 3)
    assert shop.ledger() == [line for n in "123" for line in (f"email {n}", f"refund {n}y")]
    assert f"Their reason: Not {no}." in run["output"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_a_side_effect_its_grace(number):
    process = held("refunder", "a", "email a")
    process.send_signal(number)
    until(Path("signalled").exists)
    threading.Timer(0.7, Path("hold-a").resolve().unlink).start()
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "agentrt resume r" in errors
    assert [(call.name, call.status) for call in open_run("r").calls][1:] == [("email", "done")]


@pytest.mark.parametrize("signals", [1, 2])
def test_a_hung_tool_cannot_keep_the_process(signals):
    process = held("refunder", "a", "email a")
    for number in (signal.SIGINT, signal.SIGTERM)[:signals]:
        process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    run = open_run("r")
    assert (process.returncode, run.waiting[0].reason) == (
        130,
        "in_doubt",
    ) and "agentrt resume r" in errors
    assert run.record.status == (
        "interrupted" if signals == 1 else "running"
    )  # the second does not wait to save


@pytest.mark.parametrize("how", ["interrupted", "cancelled"])
def test_stopping_mid_stream_keeps_finished_work(database, provider, docs, how):
    reached = stall(provider, "writing")
    process = spawn("start", library.QUESTION, "--docs", docs, "--base-url", provider.url, "--json")
    assert reached.wait(90)
    cli("cancel", "last") if how == "cancelled" else process.send_signal(signal.SIGINT)
    run = json.loads(process.communicate(timeout=30)[0])
    assert (run["status"], len(run["steps"]), process.returncode) == (
        how,
        2,
        1 if how == "cancelled" else 130,
    )
    assert research.resume("last").status == ("cancelled" if how == "cancelled" else "done")


def test_three_crashes_with_tasks_in_flight_stay_under_the_cap(provider, docs):
    tasks = [{"question": f"Orla {n}?", "search": "Orla"} for n in range(4)]
    provider.script, provider.padding = (
        library.script(planning=lambda request: {"tasks": tasks}),
        7500,
    )
    provider.fault = lambda request: "silent" if library.role(request) == "tasking" else None
    for _ in range(3):
        before = provider.bill
        process = spawn(
            "start",
            "Orla?",
            "--docs",
            docs,
            "--base-url",
            provider.url,
            "--id",
            "r",
            "--budget",
            2.2,
        )
        until(lambda before=before: provider.bill > before + 0.1)
        kill(process)
    provider.fault = lambda request: None
    usage = research.resume("r").usage
    assert (
        usage["reserved_usd"] > 0.45
        and provider.bill <= usage["cost_usd"] + usage["reserved_usd"] <= 2.2
    )


@pytest.mark.parametrize("outlasts_the_wait", [False, True])
def test_a_locked_database_is_never_a_tools_failure(monkeypatch, outlasts_the_wait):
    monkeypatch.setattr("agentrt.private.BUSY_SECONDS", 0.1 if outlasts_the_wait else 30)
    store = open_store()
    other, calls = sqlite3.connect(store.path, check_same_thread=False), []

    @tool(idempotent=True)
    def work() -> str:
        if not calls:
            other.execute("BEGIN IMMEDIATE")
            if not outlasts_the_wait:
                threading.Timer(0.5, other.rollback).start()
        calls.append(1)
        return "fine"

    machine = one_phase(lambda ctx: ctx.call(work))
    if outlasts_the_wait:
        with pytest.raises(StoreError, match=r"locked.*open_run\('r'\).resume"):
            machine.run("go", id="r")
        other.rollback()
    assert machine.run("go", id="r").output == "fine"


def test_a_full_disk_leaves_the_run_resumable():
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (34_000, 34_000))

    shop.rounds.run("go", id="r")
    for waiting in open_run("r").waiting:
        open_run("r").approve(waiting.call)
    open_store().shrink()
    assert "agentrt resume r" in cli("resume", "r", status=1, preexec_fn=small_disk).stderr
    assert cli_json("resume", "r", status=3)["status"] == "waiting"
    assert len(shop.ledger()) == len(set(shop.ledger()))
    assert open_store().query("PRAGMA integrity_check") == [("ok",)]


def test_no_side_effect_starts_after_ctrl_c():
    sent = []

    async def interrupted(ctx):
        with unrecorded():
            os.kill(os.getpid(), signal.SIGINT)
            until(stop_signals.get)
        return await ctx.call(tool(lambda: sent.append(1), name="send"))

    with pytest.raises(KeyboardInterrupt):
        one_phase(interrupted).run("go", id="r")
    assert (sent, open_run("r").status, open_run("r").waiting) == ([], "interrupted", [])


def test_a_suspended_writer_does_not_hang_the_others(monkeypatch):
    monkeypatch.setattr("agentrt.private.BUSY_SECONDS", 0.2)
    store = open_store()
    with (
        private.Exclusive(store.folder / ".writer.lock"),
        pytest.raises(StoreError, match="suspended"),
    ):
        shop.mailer.run("go")
    monkeypatch.setattr("agentrt.private.BUSY_SECONDS", 30)
    assert shop.mailer.run("go").status == "done"


def test_a_side_effect_that_outlives_a_failed_save_keeps_the_run_held(monkeypatch):
    monkeypatch.setattr("agentrt.private.BUSY_SECONDS", 0.1)
    other, finish = sqlite3.connect(open_store().path, check_same_thread=False), threading.Event()

    async def recover():
        return "sent" if finish.is_set() else None

    @tool(timeout=0.1, recover=recover)
    def send() -> str:
        finish.wait(60)

    class Locking(Observer):
        async def performing(self, call):
            other.execute("BEGIN IMMEDIATE")

    machine = one_phase(lambda ctx: ctx.call(send))
    with pytest.raises(StoreError):
        machine.run("go", id="r", observer=Locking())
    other.rollback()
    with pytest.raises(NotOwner):
        machine.resume("r")
    finish.set()
    until(lambda: not open_run("r").alive)
    assert machine.resume("r").output == "sent"
