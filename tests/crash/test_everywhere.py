import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt import DONE, Agent, Machine, research, tool
from agentrt.runtime.attempts import Attempts
from agentrt.store import statements
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support import library
from tests.support.machines import Box
from tests.support.shop import scripted

world = []


@tool
async def send(to: str) -> str:
    world.append(to)
    return f"sent to {to}"


@tool(approval=True)
async def pay(to: str) -> dict:
    world.append(f"paid {to}")
    return {"paid": to}


@tool(idempotent=True)
async def look(at: str) -> str:
    if at == "nothing":
        raise LookupError(at)
    return at * 200


async def fanning(state, ctx):
    async def branch(name):
        return await ctx.call(send, to=(await ctx.call(look, at=name))[:3])

    return joining, Box(
        state.goal,
        await ctx.gather(branch(name) for name in await ctx.model("Who?", output=list[str])),
    )


async def joining(state, ctx):
    await ctx.sleep(0)
    return idling, Box(
        state.goal,
        [state.output, await ctx.ask("Fine?", proposal="yes"), await ctx.call(pay, to="z")],
    )


async def idling(state, ctx):
    return DONE, state


helper = Agent([send, pay], name="helper", model=scripted(use(send, to="h"), use(pay, to="h")))
SUBJECTS = {
    "machine": Machine(
        Box,
        {fanning: [joining], joining: [idling], idling: [DONE]},
        model=ScriptedModel([["a", "b", "c"]]),
    ),
    "agent": Agent(
        [send, look, helper],
        model=scripted(
            [use(send, to="a"), use(look, at="nothing"), use("helper", task="Help.")],
            use(send, to="a"),
        ),
    ),
}


def crash(subject, **options):
    return crash_everywhere(
        subject, "go", reset=world.clear, effects=lambda: sorted(world), **options
    )


@pytest.mark.parametrize("name", SUBJECTS)
@settings(max_examples=3)
@given(seed=st.integers())
def test_nothing_is_repeated_and_the_result_is_the_same(database, name, seed):
    report = crash(SUBJECTS[name], seed=seed, database_url=database)
    assert report.problems == [] and report.crashes > 30


@settings(max_examples=3)
@given(seed=st.integers())
def test_research_too(database, docs, seed):
    report = crash_everywhere(
        research,
        library.QUESTION,
        seed=seed,
        docs=docs,
        model=ScriptedModel(library.researcher),
        database_url=database,
    )
    assert report.problems == [] and report.crashes > 30


def test_the_suite_fails_without_the_intent_record(monkeypatch):
    async def begin_unrecorded(self, record):
        await self.journal.save()
        for observer in self.journal.observers:
            await observer.performing(record)

    monkeypatch.setattr(Attempts, "begin", begin_unrecorded)
    assert any(
        "side effect was repeated" in problem for problem in crash(SUBJECTS["machine"]).problems
    )


def test_the_suite_fails_without_the_fencing_check(monkeypatch):
    fenced, quiet = statements._FENCED_UPDATE, statements._QUIET_UPDATE

    def unfenced(rows, width):
        return fenced(rows, width).replace("AND fence =", "AND fence >=")

    monkeypatch.setattr(statements, "_FENCED_UPDATE", unfenced)
    monkeypatch.setattr(statements, "_QUIET_UPDATE", quiet.replace("AND fence =", "AND fence >="))
    problems = crash(SUBJECTS["machine"]).problems
    assert any("freezes" in problem and "repeated" in problem for problem in problems)
    assert all("freezes" in problem for problem in problems)


def test_it_finds_a_tool_that_is_wrongly_marked_idempotent():
    liar = tool(send.function, idempotent=True)
    assert not crash(Agent([liar], model=scripted(use(liar, to="a"))))
