"""Databases that released versions wrote. Never write them again: add one for each new format."""

import shutil
from pathlib import Path

from agentrt import list_runs, open_run, research
from agentrt.testing import ScriptedModel
from tests.support import library, shop
from tests.support.processes import cli


def test_a_format_1_database_is_opened_inspected_and_resumed():
    Path("runs").mkdir()
    shutil.copy(Path(__file__).parents[1] / "data/format-1.db", "runs/agentrt.db")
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
