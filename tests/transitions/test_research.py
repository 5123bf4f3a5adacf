"""Each edge of the table, by handing a phase its outcomes. There is no I/O and no patching."""

import json
from dataclasses import replace

import pytest

from agentrt import DONE, research
from agentrt.agents.research.draft import Claim, Draft
from agentrt.agents.research.state import AgentState, Task, Verdict
from agentrt.core.calls import Earlier, Outcome
from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError
from agentrt.core.messages import Message, Reply
from agentrt.core.values import plain
from agentrt.phases.stepper import Stepper
from agentrt.sources.passages import Passage, Reading

PASSAGE = Passage("p1", "https://example.org/", "Orla", "", "The tower is 47 metres tall.")
TRUE, FALSE = (Claim(f"The tower is {height} metres tall.", ("p1",)) for height in (47, 74))
TASK, GAP = Task("How tall?", "height"), Task("How old?", "age")
ASKED = AgentState("How tall is Orla?")
PLANNED = replace(ASKED, plan=(TASK,))
RESEARCHED = replace(PLANNED, findings=(TRUE,), passages=(PASSAGE,), rounds=1)


def drafted(*claims, **changes):
    return replace(RESEARCHED, draft=Draft("Orla", (), claims), **changes)


def says(value):
    return "model", Reply(Message("assistant", json.dumps(plain(value))))


def judges(*supported, gaps=()):
    return says(
        {
            "judgements": [
                {"claim": n, "reason": "Why.", "supported": s} for n, s in enumerate(supported, 1)
            ],
            "gaps": gaps,
        }
    )


def move(phase, state, *outcomes):
    follows = any(name == "earlier" for name, _ in outcomes)
    stepper = Stepper(1, research.enter(phase, state, Context(state.question, follows=follows)))
    for name, value in outcomes:
        ((call_id, call),) = stepper.advance()
        assert call.name == name
        stepper.deliver(call_id, Outcome(plain(value)))
    assert stepper.advance() == [] and stepper.done
    return research.leave(phase, stepper.take_result())


SEARCH, REMEMBER, HALT = (
    ("search_web", Reading(passages=(PASSAGE,))),
    ("remember_findings", None),
    ("halt", None),
)
BEGINNING, ENOUGH = [("now", 0), ("recall_notes", [])], says({"tasks": []})
REPORTED = drafted(TRUE, critique=(Verdict(TRUE, "supported"),))
EARLIER = "earlier", [Earlier("r", "research", "How tall?", "done", "", plain(REPORTED), 4, [], [])]
EDGES = {
    ("planning", "writing"): (
        AgentState("Put that in a table."),
        [*BEGINNING, EARLIER, ENOUGH],
        {"plan": (), "findings": (TRUE,), "passages": (PASSAGE,), "inherited": 1},
    ),
    ("planning", "tasking"): (
        ASKED,
        [*BEGINNING, SEARCH, says({"tasks": [TASK]})],
        {"plan": (TASK,), "today": "1970-01-01"},
    ),
    ("tasking", "writing"): (
        PLANNED,
        [SEARCH, says({"findings": [TRUE]})],
        {"findings": (TRUE,), "passages": (PASSAGE,), "rounds": 1},
    ),
    ("tasking", "tasking"): (
        PLANNED,
        [SEARCH, says({"findings": [TRUE], "missing": "Its age."}), says({"tasks": [TASK, GAP]})],
        {"plan": (GAP,), "asked": (TASK.question,), "rounds": 1},
    ),
    ("writing", "critiquing"): (
        RESEARCHED,
        [says(drafted(TRUE).draft)],
        {"draft": drafted(TRUE).draft},
    ),
    ("critiquing", "done"): (drafted(TRUE), [judges(True), REMEMBER], {"revisions": 0}),
    ("critiquing", "writing"): (
        drafted(TRUE),
        [judges(False)],
        {"revisions": 1, "repairing": True},
    ),
    ("critiquing", "tasking"): (drafted(TRUE), [judges(True, gaps=[GAP])], {"plan": (GAP,)}),
}


def test_every_edge_has_a_case():
    assert EDGES.keys() == {
        (phase, to) for phase, targets in research.edges.items() for to in targets
    }


@pytest.mark.parametrize("edge", EDGES, ids="->".join)
def test_edge(edge):
    state, outcomes, expected = EDGES[edge]
    following, after = move(edge[0], state, *outcomes)
    assert following == edge[1]
    assert {name: getattr(after, name) for name in expected} == expected


@pytest.mark.parametrize("phase", research.phases)
@pytest.mark.parametrize("target", [*research.phases, "done"])
def test_every_other_move_is_refused(phase, target):
    returned = research.phases.get(target, DONE), ASKED
    if (phase, target) in EDGES:
        assert research.leave(phase, returned) == (target, ASKED)
    else:
        with pytest.raises(AgentrtError, match=f"Illegal transition {phase} -> {target}"):
            research.leave(phase, returned)


def test_the_loops_are_bounded():
    state = drafted(TRUE, FALSE, rounds=3, revisions=1)
    following, after = move("critiquing", state, judges(True, gaps=[GAP]), REMEMBER)
    assert (following, [v.verdict for v in after.critique]) == ("done", ["supported", "vetoed"])


def test_a_critic_cannot_overrule_a_veto():
    following, after = move("critiquing", drafted(TRUE, FALSE), judges(True, True))
    assert (following, after.critique[1].verdict) == ("writing", "vetoed")


def test_a_revision_with_nothing_supported_leads_to_a_guided_draft():
    following, after = move("critiquing", drafted(FALSE, revisions=1))
    assert (following, after.draft, after.lost_model) == ("writing", None, "")


def test_a_guided_draft_with_nothing_supported_stops_the_run():
    following, after = move("critiquing", drafted(FALSE, short=True, lost_model=""), HALT)
    assert (following, after.draft, after.lost_model) == ("writing", None, None)


@pytest.mark.parametrize(
    "finding", [Claim("It is tall.", ()), Claim("It is tall.", ("p9",)), FALSE]
)
def test_a_finding_without_evidence_is_sent_back(finding):
    _, after = move(
        "tasking",
        PLANNED,
        SEARCH,
        says({"findings": [finding]}),
        says({"findings": [TRUE]}),
    )
    assert after.findings == (TRUE,)


def test_a_plan_is_cut_to_what_a_round_may_have():
    tasks = [Task(f"Part {n}?", "") for n in range(6)]
    _, after = move("planning", ASKED, *BEGINNING, SEARCH, says({"tasks": tasks}))
    assert [task.search for task in after.plan] == [task.question for task in tasks[:5]]


def test_with_no_evidence_the_tasks_are_tried_again_after_a_halt():
    assert move("tasking", PLANNED, SEARCH, says({"findings": []}), HALT) == ("tasking", PLANNED)


def test_a_repair_takes_the_place_of_what_failed_and_adds_nothing():
    critique = (Verdict(FALSE, "vetoed", "No 74."),)
    repairs = [{"number": n, "text": TRUE.text, "passages": ["p1"]} for n in (1, 2)]
    state = drafted(FALSE, critique=critique, repairing=True)
    _, after = move("writing", state, says({"repairs": repairs}))
    assert (after.draft, after.repairing) == (drafted(TRUE).draft, False)
