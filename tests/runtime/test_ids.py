"""An id names one run, and a run belongs to one agent."""

from pathlib import Path

import pytest

from agentrt import DONE, Agent, Machine, list_runs, open_run
from agentrt.core.errors import UsageError
from agentrt.testing import ScriptedModel
from tests.support import shop
from tests.support.machines import Box, one_phase
from tests.support.processes import cli, cli_json


def test_a_prefix_works_only_at_the_command_line_and_for_a_generated_id(database):
    chosen = [shop.refunder.run("go", id=name).id for name in ("ticket-17", "abcdef0123")]
    generated = shop.refunder.run("go").id
    for name in (*chosen, generated):
        with pytest.raises(UsageError, match="no run"):
            open_run(name[:-1])
    for name in chosen:
        cli("approve", name[:-1], status=2)
    assert cli_json("inspect", generated[:4])["run_id"] == open_run("last").id == generated


def test_a_handle_on_a_deleted_run_does_not_reach_the_next_with_its_id(database):
    old = shop.refunder.run("go", id="r")
    open_run("r").delete()
    shop.refunder.run("another", id="r")
    for act in (old.approve, old.cancel, old.delete, old.resume):
        with pytest.raises(UsageError, match="deleted"):
            act()
    assert [run.status for run in list_runs()] == ["waiting"]


def made(tools, instructions=""):
    return Agent(tools, instructions, model=ScriptedModel(["Done."]))


async def other(state, ctx):
    return DONE, state


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (shop.mailer, shop.charger),
        (made([shop.email]), made([shop.refund])),
        (made([], "Ship."), made([], "Bill.")),
        (one_phase(lambda ctx: ctx.sleep(0)), Machine(Box, {other: [DONE]})),
    ],
    ids=["variables", "tools", "instructions", "phases"],
)
def test_two_unnamed_agents_are_not_one(first, second):
    first.run("go", id="r")
    with pytest.raises(UsageError, match="another goal or agent"):
        second.run("go", id="r")


def test_an_unnamed_agent_resumes_no_run_of_another():
    shop.refunder.run("go", id="r").approve()
    for stranger in (shop.mailer, made([unrelated])):
        with pytest.raises(UsageError, match="another agent"):
            stranger.resume("r")


def unrelated() -> None: ...


def test_an_agent_that_is_made_afresh_continues_its_run():
    assert made([shop.email], "Ship.").run("go", id="r").status == "done"
    assert made([shop.email], "Ship.").run("go", id="r").status == "done"


def test_a_delete_spares_a_folder_of_the_users_that_has_the_runs_name():
    (mine := Path("data/invoices/march.txt")).parent.mkdir(parents=True)
    mine.write_text("Mine.")
    shop.refunder.run("go", id="invoices", runs_dir="data").delete()
    assert mine.read_text() == "Mine."


def test_arguments_that_could_have_no_effect_are_refused():
    with pytest.raises(UsageError, match="resume=True"):
        shop.refunder.run("go").stream(budget=3)
    with pytest.raises(UsageError, match="limit"):
        list_runs(-1)
