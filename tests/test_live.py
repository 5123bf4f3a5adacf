"""`make test-live`: a short check against whatever model AGENTRT_MODEL and AGENTRT_BASE_URL
name."""

import pytest

from agentrt import Agent, research, tool

pytestmark = pytest.mark.live


@tool(approval=True)
def read_gauge(name: str) -> str:
    """Read the gauge with this name."""
    return "It reads 7351."


def test_a_tool_call_across_a_resume():
    run = Agent([read_gauge]).run(
        "Use the tool to read the gauge named boiler. What does it read?",
        budget=0.5,
        runs_dir="runs",
    )
    assert run.waiting, run
    while run.waiting and run.waiting[0].reason == "approval":
        run.approve(run.waiting[0].call).resume()
    assert "7351" in (run.output or "").replace(",", ""), run


def test_research(docs):
    run = research.run(
        "How tall is the Orla lighthouse?",
        docs=docs,
        web=False,
        max_tasks=1,
        budget=0.75,
        runs_dir="runs",
    )
    assert any("47" in citation["claim"] for citation in run.citations), run
