import json
import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agentrt import Agent, list_runs, open_run, research, tool
from agentrt.testing import ScriptedModel, use
from tests.support import library, shop
from tests.support.machines import SHOP, one_phase, stored_bytes
from tests.support.processes import cli, cli_json, spawn, until


@pytest.fixture
def finished(provider, docs):
    return research.run(library.QUESTION, docs=docs, id="r", **provider.options)


def test_start_resume_inspect_and_list_agree(database, docs):
    started = cli("start", "Orla", "--docs", docs, "--model", "none", "--runs-dir", "elsewhere")
    run_id = started.stderr.split()[1]
    assert (
        started.stdout == Path("elsewhere", run_id, "report.md").read_text()
        and "\x1b" not in started.stderr
    )
    Path("elsewhere", run_id, "report.md").unlink()
    resumed = cli_json("--runs-dir", "elsewhere", "resume", run_id[:5])
    assert resumed == cli_json(
        "inspect", "last", env=os.environ | {"AGENTRT_RUNS_DIR": "elsewhere"}
    )
    assert resumed.keys() >= {
        "run_id",
        "status",
        "phase",
        "output",
        "error",
        "steps",
        "usage",
        "waiting",
        "citations",
    }
    assert resumed["output"] == Path("elsewhere", run_id, "report.md").read_text()
    assert [run["run_id"] for run in cli_json("list", "--runs-dir", "elsewhere")] == [run_id]
    assert run_id in cli("list", "--runs-dir", "elsewhere").stdout


def test_inspect_tells_the_story(finished):
    shown = cli("inspect", "r").stdout
    for text in (
        "Step 2: tasking → writing",
        "Task 2: What is known of Vesk?",
        "thinks Let me think.",
        "read_document(source=",
        "tool_use",
        " out, $0.0",
    ):
        assert text in shown
    assert "Vesk?" not in cli("inspect", "r", "--task", 1).stdout
    assert "No call matches" in cli("inspect", "r", "--errors").stdout
    assert "+ draft.title: Two lighthouses" in cli("inspect", "r", "--step", 3, "--changes").stdout
    assert '"query": "Orla"' in cli("inspect", "r", "--call", "2.1.1.1.1.1").stdout
    rows = [json.loads(line) for line in cli("inspect", "r", "--jsonl").stdout.splitlines()]
    assert len(rows) == len(finished.calls) + len(finished.steps)


def test_a_step_shows_its_state_and_the_exact_context(finished, provider):
    sent = next(request for request in provider.requests if library.role(request) == "writing")
    step = cli_json("inspect", "r", "--step", 3)
    assert (
        step["calls"][0]["request"]["system"],
        step["calls"][0]["request"]["messages"][0]["text"],
    ) == (sent.system, sent.messages[0].text)
    shown = cli("inspect", "r", "--step", 3).stdout
    assert step["state"]["draft"]["title"] in shown and all(
        line in shown for line in sent.messages[0].text.splitlines()
    )


def test_follow_tails_a_live_run(database):
    Path("hold-b").touch()
    owner = spawn("start", "go", "--agent", f"{SHOP}:mailer")
    until(shop.ledger)
    follower = spawn("inspect", "last", "--follow")
    assert "running" in follower.stdout.readline()
    Path("hold-b").unlink()
    assert follower.stdout.read().count("gives did email") == 3
    owner.communicate(), follower.communicate()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["start", "  "], "empty"),
        (["start", "x" * 100_001], "limit is 100,000"),
        (["start", "q", "--docs", "missing"], "missing does not exist"),
        (["start", "q", "--model", "gpt-5"], "openai:NAME"),
        (["start", "q", "--agent", "nope.py:a"], "does not exist"),
        (["start", "q", "--agent", f"{SHOP}:nope"], "It has: mailer"),
        (["start", "q", "--agent", "assistant", "--model", "none"], "needs a language model"),
        (["resume", "nope"], "no run 'nope'"),
        (["inspect", "r", "--step", "9"], "checkpoints 0 to 2"),
        (["approve", "r"], "no call to approve"),
        (["resolve", "r", "1.1"], "exactly one"),
        (["cancel", "r"], "already finished"),
        (["fork", "r", "--at", "1", "--set", "nope=1"], "no field 'nope'"),
        (["fork", "r", "--at", "1", "--set", "turns=x"], "NAME=JSON"),
        (["memory", "forget", "4"], "no note 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage_gets_one_clear_line(arguments, words):
    shop.mailer.run("go", id="r")
    errors = cli(*arguments, status=2).stderr
    assert words in errors and errors.count("\n") == 1 and len(list_runs()) == 1


def test_reading_creates_nothing():
    assert cli_json("list") == [] and "no runs in" in cli("inspect", "last", status=2).stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (None, "damaged"),
        ("PRAGMA user_version=99", "newer agentrt"),
        ("PRAGMA application_id=1", "not an agentrt"),
    ],
)
def test_a_damaged_or_newer_database_is_left_alone(change, words):
    cli("start", "go", "--agent", f"{SHOP}:mailer")
    path = Path("runs/agentrt.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute(change or "PRAGMA wal_checkpoint(TRUNCATE)")
    if not change:
        path.write_bytes(b"garbage" + path.read_bytes()[7:])
    before = path.read_bytes()
    for command in (["list"], ["start", "go", "--agent", f"{SHOP}:mailer"]):
        errors = cli(*command, status=1).stderr
        assert words in errors and errors.count("\n") == 1
    assert path.read_bytes() == before


def test_a_file_that_starts_a_run_on_import_is_not_run_again():
    Path("mine.py").write_text(
        "from agentrt import Agent\nfrom tests.support.shop import *\nmine = Agent(TOOLS, "
        "model=scripted(use(email, to='a'), use(refund, order='1')))\nmine.run('go')"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(SHOP).parents[2])}
    subprocess.run([sys.executable, "mine.py"], check=True, env=environment)
    assert "__main__" in cli(
        "resume", "last", status=2, env=environment
    ).stderr and shop.ledger() == ["email a"]


def test_on_a_terminal_an_approval_is_a_prompt():
    keyboard, screen = pty.openpty()
    process = spawn("start", "go", "--agent", f"{SHOP}:refunder", stdin=screen, stderr=screen)
    shown = b""
    while b"[y]es" not in shown:
        shown += os.read(keyboard, 4096)
    assert b'order = "7"' in shown
    os.write(keyboard, b"maybe\ny\n")
    assert process.communicate(timeout=60)[0].strip() == "did email a | did refund 7"


def test_broken_text_and_control_codes_are_harmless_everywhere(database, provider):
    nasty = "a\0b\ud83dc\x1b[2Jd"

    @tool
    def odd(fail: bool) -> dict:
        if fail:
            raise ValueError(nasty)
        return {nasty: nasty}

    provider.script = [[use(odd, fail=True), use(odd, fail=False)], nasty]
    run = Agent([odd]).run(nasty, id="r", **provider.options)
    assert run.goal == run.output == "a\ufffdb\ufffdc\x1b[2Jd"
    for command in (["resume", "r"], ["inspect", "r"], ["inspect", "r", "--step", 1], ["list"]):
        shown = cli(*command, env=os.environ | {"FORCE_COLOR": "1"}).stdout
        assert "a\ufffdb\ufffdc\\x1b[2Jd" in shown and "\x1b[2J" not in shown


def test_credentials_are_neither_stored_nor_printed(provider, monkeypatch):
    key, password = "made-up-key-51c9e0", "hunter2"
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    url = provider.url.replace("://", f"://me:{password}@")
    provider.fault = lambda request: (401, "authentication_error", f"Bad key {key} at {url}")
    started = cli(
        "start", f"Use {key}", "--agent", f"{SHOP}:clerk", "--base-url", url, "--id", "r", status=1
    )
    cli("export", "r", "-o", "runs/r.json")
    cli("inspect", "r", "--html", "runs/r.html")
    everything = (
        stored_bytes() + (started.stderr + cli("inspect", "r", "--step", 1).stdout).encode()
    )
    assert (
        b"Bad key [redacted]" in everything
        and key.encode() not in everything
        and password.encode() not in everything
    )
    assert "Give it again" in cli("resume", "r", status=2).stderr
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in (Path("runs"), *Path("runs").rglob("*"))
    )


def test_delete_removes_everything_and_gives_the_space_back(finished):
    big = tool(lambda: os.urandom(2_000_000).hex(), name="big")
    one_phase(lambda ctx: ctx.call(big)).run("go", id="big")
    cli("delete", "big")
    cli("delete", "r")
    assert list_runs() == [] and not Path("runs/r").exists()
    assert Path("runs/agentrt.db").stat().st_size < 300_000
    assert all(
        b"47 metres" not in path.read_bytes()
        for path in Path("runs").iterdir()
        if ".db" in path.name
    )


def test_memory():
    cli("memory", "add", "Write in French.", "--always")
    assert [note["text"] for note in cli_json("memory", "list")] == ["Write in French."]
    from agentrt import assistant

    assert (
        "French"
        in assistant.run("Hi", model=ScriptedModel(lambda request: request.messages[0].text)).output
    )
    cli("memory", "forget", 1)
    assert cli_json("memory", "list") == []


@pytest.mark.parametrize("command", [["--help"], ["list"], ["inspect", "last"]], ids=" ".join)
def test_reading_imports_nothing_heavy_and_none_of_the_users_code(command):
    shop.refunder.run("go")
    log = cli(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "click" in imported and not imported & {
        "anthropic",
        "pydantic",
        "asyncio",
        "rich",
        "sqlite_utils",
        "lxml",
        "tests",
    }
    assert open_run("last").settings.agent == "tests.support.shop:refunder"


def test_a_runs_own_page_and_export_are_not_evidence(docs):
    cli("start", "Orla height", "--docs", docs, "--model", "none", "--id", "r")
    cli("inspect", "r", "--html", docs / "run.html")
    cli("export", "r", "-o", docs / "run.json")
    assert {
        Path(c["source"]).name
        for c in research.run("Orla height", docs=docs, model="none").citations
    } == {"orla.md"}
    assert (
        "other --docs"
        in cli(
            "start",
            "Orla height",
            "--docs",
            docs / "orla.md",
            "--model",
            "none",
            "--id",
            "r",
            status=2,
        ).stderr
    )


def test_a_resume_works_in_the_folder_where_the_run_began(docs):
    shop.refunder.run("go").approve()
    cli("resume", "last", "--runs-dir", "../runs", cwd=docs)
    assert shop.ledger() == ["email a", "refund 7"]


def test_inspect_sums_up_what_was_indexed_and_found(docs):
    cli("start", "How tall is Orla?", "--docs", docs, "--model", "none")
    shown = cli("inspect", "last").stdout
    assert "newly read" in shown
    assert '"passages"' not in shown
