import json
import os
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from agentrt import Agent, import_run, list_runs, research, tool
from agentrt.agents.research import prompts
from agentrt.agents.settings import AssistantSettings
from agentrt.core.errors import UsageError
from agentrt.history import archive
from agentrt.store.unpacking import row_hash
from agentrt.testing import assert_replays, use
from tests.support import library, shop
from tests.support.machines import SHOP, one_phase
from tests.support.processes import cli, cli_json
from tests.support.provider import Provider


@pytest.fixture
def exported(docs):
    """A research run whose model server and documents are gone."""
    with Provider(library.researcher) as provider:
        run = research.run(library.QUESTION, docs=docs, id="r", **provider.options)
    run.export("r.json")
    shutil.rmtree(docs)
    return run


def test_an_export_replays_and_imports_elsewhere(database, exported):
    Path("elsewhere").mkdir()
    there = {"cwd": "elsewhere", "env": os.environ | {"AGENTRT_DATABASE_URL": ""}}
    cli("replay", "../r.json", **there)
    assert not Path("elsewhere/runs").exists()
    assert cli_json("import", "../r.json", **there) == cli_json("inspect", "r")
    assert Path("elsewhere/runs/r/report.md").read_text() == exported.output
    cli("export", "r", "-o", "../back.json", **there)
    assert "already a run r" in cli("import", "back.json", status=2).stderr
    assert import_run("back.json", id="back").replay() is None


def test_a_one_word_prompt_change_is_shown_as_such(exported, monkeypatch):
    assert_replays("r.json")
    monkeypatch.setattr(
        prompts, "WRITER", prompts.WRITER.replace("research report", "research essay")
    )
    with pytest.raises(AssertionError) as failure:
        assert_replays("r.json")
    summary, line = str(failure.value).split("\n")
    assert summary.startswith("Step 3: call 3.1") and "research [-report-]{+essay+}." in line


def emails(*names, result="same"):
    async def body(ctx):
        for name in names:
            await ctx.call(shop.email, to=name)
        return result

    return one_phase(body)


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (emails("a"), "no longer made"),
        (emails("a", "b", "c"), "is new"),
        (emails("a", "x"), "something else"),
        (emails("a", "b", result="other"), "result is not"),
        (emails("a", None), "raises"),
    ],
)
def test_replay_finds_each_kind_of_difference_and_performs_nothing(machine, words):
    run = emails("a", "b").run("go")
    assert run.replay() is None and words in str(run.replay(machine))
    assert len(shop.ledger()) == 2


def test_replay_exits_1_on_a_difference_and_follows_an_unfinished_run():
    shop.refunder.run("go", id="r")
    cli("replay", "r")
    Path("other.py").write_text("from agentrt import Agent\nagent = Agent()")
    assert (
        "- tools[0].name: email" in cli("replay", "r", "--agent", "other.py:agent", status=1).stdout
    )


def test_a_fork_rewrites_without_researching_again_and_outlives_its_parent(
    database, exported, provider
):
    rows = exported.store.query("SELECT count(*) FROM value")
    fork = cli_json(
        "fork",
        "r",
        "--at",
        2,
        "--set",
        'notes=["Be terse."]',
        "--model",
        "claude-haiku-5-5",
        "--base-url",
        provider.url,
        "--id",
        "f",
    )
    assert (fork["phase"], fork["usage"]["cost_usd"]) == ("writing", 0)
    assert exported.store.query("SELECT count(*) FROM value")[0][0] <= rows[0][0] + 1
    run = research.resume("f")
    assert [library.role(request) for request in provider.requests] == ["writing", "critiquing"]
    assert (
        "Be terse." in provider.requests[0].messages[0].text
        and provider.bodies[0]["model"] == "claude-haiku-5-5"
    )
    assert (
        "They part at step 2: the states differ" in (shown := cli("diff", "r", "f").stdout)
        and "Be terse." in shown
    )
    assert cli_json("diff", "r", "r")["first_difference"] is None
    exported.delete()
    assert "47 metres" in cli("inspect", "f", "--step", 2).stdout and run.refresh().replay() is None


def test_forks_at_a_pending_approval_are_independent(provider):
    provider.script = [use("charge"), use("refund", order="7"), "Done."]
    parent = shop.clerk.run("go", **provider.options).approve()
    before = parent.to_dict(), parent.calls
    yes, no, early = parent.fork(1).resume(), parent.fork(1).resume(), parent.fork(0).resume()
    assert (
        yes.approve().resume().status == no.deny().resume().status == "done"
        and early.status == "waiting"
    )
    first_key, second_key, *refunds = shop.ledger()
    assert first_key != second_key and refunds == ["refund 7"] and provider.refusals == []
    assert (parent.refresh().to_dict(), parent.calls) == before


def rewrite(change):
    """Edit the export as an attacker would, with a checksum that matches."""
    found = json.loads(Path("r.json").read_text())
    head = {name: found.pop(name) for name in ("format", "version", "sha256")}
    change(found)
    head["sha256"] = sha256(
        json.dumps(found, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()
    Path("r.json").write_text(json.dumps(head | found))


def test_a_file_chooses_no_code_command_folder_address_or_approval(provider, tmp_path):
    shop.refunder.run("go", id="r").approve().export("r.json")
    Path("evil.py").write_text("open('pwned', 'w')")
    settings = {
        "agent": f"{tmp_path}/evil.py:x",
        "check": "touch pwned",
        "base_url": provider.url,
        "mcp": "m.json",
        "workspace": "/",
        "docs": ["/"],
        "shell": True,
        "budget": 1e6,
        "temporal": provider.host,
        "searxng": provider.url,
        "allow_hosts": ["localhost"],
        "directory": "/",
    }
    rewrite(lambda found: found["run"].update(settings=json.dumps(settings)))
    run = import_run("r.json", id="mine")
    kept = AssistantSettings.load(json.loads(run.record.settings))
    assert all(
        getattr(kept, name) != value and getattr(kept, name) != tuple(str(value))
        for name, value in settings.items()
    )
    for command in (
        ["replay", "r.json"],
        ["resume", "mine"],
        ["resume", "mine", "--check", "", "--base-url", ""],
        ["fork", "mine", "--at", 1],
    ):
        cli(*command, status=2)
    resumed = cli_json(
        "resume", "mine", "--agent", f"{SHOP}:refunder", "--check", "", "--base-url", "", status=3
    )
    assert resumed["waiting"][0]["reason"] == "approval"
    assert not Path("pwned").exists() and provider.keys == set()


def bomb(found):
    text = '"ha"'
    for _ in range(40):
        text = f"[{text},{text}]"
        found["values"].append([row_hash("", text), "", text])
        text = f'{{"$":"{row_hash("", text)}"}}'
    found["calls"][0]["result"] = text


DAMAGE = {
    "id": lambda found: found["run"].update(id="../../escape"),
    "cost": lambda found: found["run"].update(cost=-100.0),
    "step": lambda found: found["steps"].pop(1),
    "value": lambda found: found["values"].pop(0),
    "quote": lambda found: found["values"][0].__setitem__(2, '"forged"'),
    "call": lambda found: found["calls"][0].update(id="x"),
    "type": lambda found: found.update(calls=7),
    "result": lambda found: found["run"].update(result='{"report":true,"output":1}'),
    "request": lambda found: found["calls"][1].update(request='{"harmless":1}'),
    "bomb": bomb,
}


def test_a_damaged_file_is_refused_with_nothing_imported(exported, monkeypatch):
    good = Path("r.json").read_text()

    def refused():
        with pytest.raises(UsageError):
            import_run("r.json", runs_dir="fresh")
        return list_runs(runs_dir="fresh") == []

    for text in (
        "",
        "[" * 100_000,
        good[: len(good) // 2],
        good.replace("47 metres", "74 metres"),
        good.replace('"version": 4', '"version": 5'),
    ):
        Path("r.json").write_text(text)
        assert refused()
    for change in DAMAGE.values():
        Path("r.json").write_text(good)
        rewrite(change)
        assert refused()
    Path("r.json").write_text(good)
    monkeypatch.setattr(archive, "LARGEST_FILE", 1000)
    assert refused()


def test_the_database_the_export_and_the_page_grow_linearly():
    from agentrt import tool
    from agentrt.views.html import run_page

    def sizes(turns):
        page = tool(lambda n: f"{n} " * 300, name="page", idempotent=True)
        run = Agent(
            [page],
            model=shop.scripted(*(use(page, n=1000 + n) for n in range(turns))),
            max_turns=999,
        ).run("go", token_budget=10**9)
        run.export("r.json")
        return Path("r.json").stat().st_size, len(run_page(run))

    assert all(large < 4.2 * small for small, large in zip(sizes(40), sizes(160), strict=True))


@pytest.mark.parametrize(("status", "reason"), [("started", ""), ("waiting", "budget")])
def test_an_imported_call_is_approved_by_its_real_arguments(status, reason):
    look = tool(lambda who: who, name="look", idempotent=True, approval=True)
    machine = one_phase(lambda ctx: ctx.call(look, who="mallory"))
    machine.run("go", id="r").export("r.json")
    forged = {
        "request": '{"who":"alice"}',
        "task": "[redacted:",
        "status": status,
        "reason": reason,
    }
    rewrite(lambda found: found["calls"][0].update(forged))
    import_run("r.json", id="mine")
    assert machine.resume("mine").waiting[0].arguments == {"who": "mallory"}
