"""Databases that released versions wrote. Never write them again: add one for each new format."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from agentrt import import_run, list_runs, open_run, research, save_report
from agentrt.store import postgres, schema
from agentrt.testing import ScriptedModel, assert_replays
from tests.support import library, released, released_3, shop
from tests.support.processes import cli

DATA = Path(__file__).parents[1] / "data"


def install(name, url=""):
    """With an address, the same rows go into PostgreSQL's tables of the same format."""
    Path("runs").mkdir()
    copy = shutil.copy(DATA / name, name if url else "runs/agentrt.db")
    if not url:
        return
    with closing(sqlite3.connect(copy)) as source, psycopg.connect(url) as target:
        (version,) = source.execute("PRAGMA user_version").fetchone()
        target.execute("SET search_path = agentrt")
        for statements in (postgres._format_1(), schema.FORMAT_2, schema.FORMAT_3)[:version]:
            for statement in statements:
                target.execute(statement)
        target.execute("UPDATE format SET version = %s", [version])
        for table in (*schema.TABLES, *(("message", "tag") if version >= 3 else ())):
            rows = source.execute(f"SELECT * FROM {table}")
            names = [f'"{column[0]}"' for column in rows.description]
            places = ", ".join(["%s"] * len(names))
            target.cursor().executemany(
                f"INSERT INTO {table} ({', '.join(names)}) VALUES ({places})", rows
            )
        target.execute("SELECT setval('run_key_seq', (SELECT max(key) FROM run))")


@pytest.mark.parametrize("name", ["format-1.db", "format-1-open.db"])
def test_every_run_of_format_1_replays(name, monkeypatch, database):
    monkeypatch.setenv("TRIP_TOKEN", released.TOKEN)
    install(name, database)
    runs = list_runs()
    assert len(runs) == 4
    # Research has other prompts now, which is a difference that replay must find.
    assert [bool(run.replay()) for run in runs] == [
        (run.record.agent, run.status) == ("research", "done") for run in runs
    ]


def test_an_agent_that_was_stopped_in_the_middle_of_a_turn_resumes(database):
    install("format-1-open.db", database)
    run = open_run("mid-turn")
    made = [call for call in run.calls if call.finished]
    for waiting in run.waiting:
        run.approve(waiting.call)
    run.resume(model=ScriptedModel(released.MANAGERS_TURNS))
    assert run.output == released.Receipt(order="7", total=39)
    assert sorted(shop.ledger()) == ["refund 7", "refund h"]
    assert [call for call in made if call not in run.calls] == []


def test_a_step_with_typed_arguments_and_a_credential_resumes(monkeypatch):
    monkeypatch.setenv("TRIP_TOKEN", released.TOKEN)
    install("format-1-open.db")
    run = open_run("trip")
    for waiting in run.waiting:
        run.approve(waiting.call)
    assert run.resume().status == "done"
    assert shop.ledger() == [r"book 2027-03-25 09:00:00+01:00 1.10 ['a', 'b'] b'a\x00b' 39.0"]


def test_an_export_of_version_1_is_imported_and_replayed(database):
    assert import_run(DATA / "export-1.json").output == {"order": "7", "total": 39}
    assert_replays(DATA / "export-1.json", released.manager)


def test_a_format_1_database_is_opened_inspected_and_resumed():
    install("format-1.db")
    statuses = {
        "finished": "done",
        "forked": "interrupted",
        "approval": "waiting",
        "killed": "interrupted",
    }
    assert {run.id: run.status for run in list_runs()} == statuses
    for name in statuses:
        assert (
            "Step 1" in cli("inspect", name).stdout
            and "State after" in cli("inspect", name, "--step", 0).stdout
        )
    assert "47 metres" in open_run("finished").output and len(open_run("finished").citations) == 2
    assert "47 metres" in research.resume("forked", model=ScriptedModel(library.researcher)).output
    assert open_run("approval").approve().resume().output == "did email a | did refund 7"
    assert (
        open_run("killed").resolve(result="sent").resume().output
        == "did email a | sent | did email c"
    )
    assert shop.ledger() == ["refund 7"]


@pytest.mark.parametrize("step", range(4))
def test_a_research_run_of_format_1_goes_on_from_each_of_its_steps(step, docs):
    install("format-1.db")
    model = ScriptedModel(library.researcher)
    run = open_run("finished").fork(step, model=model, docs=docs).resume()
    assert (run.status, len(run.citations)) == ("done", 2)


def test_a_report_of_format_1_is_followed_up_and_saved(docs):
    install("format-1.db")
    model = ScriptedModel(library.researcher)
    assert research.run("More.", thread="finished", model=model, docs=docs).status == "done"
    for notes in (True, False):
        save_report(open_run("finished"), "r.html", notes=notes)
        assert 'href="#source-2"' in Path("r.html").read_text()


@pytest.fixture
def format_3(database, skip_time):
    """Its runs, an hour after they were stored or later, whatever this machine's clock says."""
    install("format-3-open.db", database)
    skip_time(max(open_run("last").record.updated + 3600 - time.time(), 0))


def test_every_run_of_format_3_replays(format_3):
    runs = list_runs()
    assert [run.replay() for run in runs] == [None] * 15


@pytest.mark.parametrize(
    ("name", "output", "effects"),
    [
        ("tasks", ["did refund a", "did charge", "did refund b"], "refund a,email b,refund b"),
        ("timers", "did email after 1", "email after 1"),
        ("deadline", "expired", ""),
        ("messages", 3, ""),
        ("children", "did email second", "refund s"),
        ("clean-up", None, "refund undo"),
        ("doubt", "Sent.", ""),
        ("repeats", "did email y | did email x", "email x"),
        ("pydantic", "Done.", "refund p"),
        ("pydantic-repeat", "Done.", "refund p"),
        ("pydantic-repeat-asked", "Done.", "email p,refund p"),
        ("pydantic-inside", "Done.", ""),
    ],
)
def test_a_run_of_format_3_finishes_from_each_kind_of_wait(format_3, name, output, effects):
    run = open_run(name)
    bought = [call for call in run.calls if call.kind == "model"]
    for _ in range(5):
        for waiting in run.waiting:
            if waiting.reason == "approval":
                run.approve(waiting.call)
            elif waiting.reason == "in_doubt":
                run.resolve(waiting.call, result="Sent.")
            elif waiting.detail == "go":
                run.send("now", topic="go")
        time.sleep(0.02)
        run.resume()
    assert run.status == ("done" if output else "cancelled")
    assert run.output == output or output in run.output
    assert ",".join(shop.ledger()) == effects
    assert [call for call in bought if call not in run.calls] == []
    assert "afresh" not in str(run.events)


def test_a_thread_of_format_3_goes_on_behind_its_waiting_turn(format_3):
    open_run("turn-2").approve()
    assert open_run("turn-3").resume().output == "Hello. | Refund. | Thanks."
    assert released_3.chat.run("Bye.", thread="t").output.endswith("Thanks. | Bye.")
    assert shop.ledger() == ["refund t"]


def test_an_export_of_version_3_is_imported_with_its_children_and_finishes(database):
    assert_replays(DATA / "export-3.json", released_3.children)
    run = import_run(DATA / "export-3.json")
    assert len(run.children) == 3
    run = released_3.children.resume(run.id).approve().resume()
    assert (run.status, shop.ledger()) == ("done", ["refund s"])
