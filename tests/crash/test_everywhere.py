from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt import DONE, Agent, ChildError, Machine, research, tool
from agentrt.runtime.attempts import Attempts
from agentrt.store import signals, statements
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support import author, library
from tests.support.machines import Box, one_phase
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


def test_research_with_rounds_sections_and_repairs_too(tmp_path):
    def script(request):
        if library.role(request) in ("planning", "next_round"):
            return {"tasks": author.tasks(request)["tasks"][:2]}
        if library.role(request) == "outlining":
            halves = [range(1, 6), range(8, 14)]
            sections = [{"heading": "Locks", "purpose": "", "findings": [*one]} for one in halves]
            return {"title": "SQLite", "sections": sections}
        return author.script(request)

    options = {"docs": author.write_manuals(tmp_path / "m"), "depth": "deep", "max_tasks": 3}
    run = research.run(author.QUESTION, model=ScriptedModel(script), **options)
    assert [step.phase for step in run.steps].count("tasking") == run.output.count("### Locks") == 2
    report = crash_everywhere(research, author.QUESTION, model=ScriptedModel(script), **options)
    assert report.problems == []
    assert report.crashes > 60


async def waiting_every_way(ctx):
    """No outcome here depends on how long anything takes."""
    seen = [await ctx.receive("paid", type=int), await ctx.sleep(0.01)]
    for late in (ctx.receive("never", timeout=0.01), ctx.ask("Anyone?", timeout=0)):
        with suppress(TimeoutError):
            seen.append(await late)
    with suppress(TimeoutError):
        await ctx.call(tool(pay.function, approval=True, approval_timeout=0), to="nobody")
    seen.append(await ctx.first(undone(ctx, ctx.receive("never"), "race"), ctx.receive("go")))
    return seen


async def undone(ctx, work, name):
    try:
        await work
    finally:
        await ctx.call(send, to=f"undo {name}")


async def parenting(ctx):
    with suppress(ChildError):
        await ctx.run(one_phase(lambda ctx: ctx.halt("No stock.")), "go")
    return await ctx.gather(
        ctx.run(helper, "go"), ctx.run(one_phase(lambda c: c.receive("x")), "go")
    )


async def being_cancelled(ctx):
    child = one_phase(lambda ctx: undone(ctx, ctx.receive("cancel"), "child"))
    await undone(ctx, ctx.run(child, "go"), "parent")


def answer(run, waiting):
    if waiting.needs_person:
        run.approve(waiting.call)
    elif waiting.detail == "cancel":
        signals.cancel(run.store, run.record).result()
    elif waiting.detail != "never":
        holder = next(one.run for one in run.blocked if one.path == waiting.call)
        holder.send(39, topic=waiting.detail)


@pytest.mark.parametrize(
    ("body", "effects"),
    [
        (waiting_every_way, ["undo race"]),
        (parenting, ["h", "paid h"]),
        (being_cancelled, ["undo child", "undo parent"]),
    ],
)
def test_every_kind_of_wait(database, body, effects):
    report = crash(one_phase(body), answer=answer, database_url=database)
    assert (report.problems, sorted(world)) == ([], effects)
    assert report.crashes > 30


def test_the_suite_fails_without_the_intent_record(monkeypatch):
    async def begin_unrecorded(self, record, **_):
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
