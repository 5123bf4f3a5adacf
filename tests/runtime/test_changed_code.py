import asyncio
from dataclasses import dataclass, make_dataclass, replace

import pytest

from agentrt import DONE, Agent, Machine, open_run, tool
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import one_phase

echo = ScriptedModel(lambda request: request.messages[0].text)


def version(prompt="Hello", to="a"):
    async def body(ctx):
        said = await ctx.model(prompt) if prompt else ""
        if to:
            await ctx.call(shop.email, to=to)
        return said + await ctx.ask("Go on?")

    return one_phase(body)


@pytest.fixture
def paused():
    return version().run("go", model=echo).resolve(result="!").id


def test_a_changed_prompt_is_asked_afresh_with_a_notice(paused):
    run = version(prompt="Hi").resume(paused, model=echo)
    assert (run.output, shop.ledger()) == ("Hi!", ["email a"])
    assert [event.call for event in run.events if event.kind == "notice"] == ["1.1"]


@pytest.mark.parametrize(
    "change", [{"to": "b"}, {"to": ""}, {"prompt": ""}], ids=["changed", "removed", "moved"]
)
def test_a_side_effect_that_is_no_longer_asked_for_is_named_and_the_run_is_intact(paused, change):
    run = version(**change).resume(paused, model=echo)
    assert run.status == "failed" and 'call 1.2, email({"to":"a"})' in run.error
    assert (version().resume(paused, model=echo).output, shop.ledger()) == ("Hello!", ["email a"])


def test_removing_the_pending_tool_is_named_and_denying_it_is_a_way_out():
    model = shop.scripted(use("refund", order="7"))
    run = Agent([shop.refund, shop.email], model=model).run("go")
    run = Agent([shop.email], model=model).resume(run.id)
    assert run.status == "failed"
    assert "refund" in run.error
    assert f"open_run('{run.id}').deny(" in run.error
    assert "There is no tool refund" in run.deny().resume().output


def test_new_instructions_and_tools_do_not_break_signed_thinking(provider):
    provider.script = [use(shop.email, to="a"), use(shop.refund, order="7"), "Done."]
    run = Agent([shop.email, shop.refund], "Be brief.").run("go", **provider.options).approve()
    assert Agent(shop.TOOLS, "Be kind.").resume(run.id).output == "Done."
    assert provider.refusals == []


def with_state(*fields, **options):
    async def asking(state, ctx):
        await ctx.ask("Go on?")
        return DONE, state

    return Machine(
        make_dataclass("State", [("goal", str), *fields], frozen=True), {asking: [DONE]}, **options
    )


@pytest.fixture
def stored():
    return with_state(("notes", str, "kept")).run("go").resolve(result="yes").id


def test_a_new_field_with_a_default_just_loads(stored):
    assert with_state(("notes", str, ""), ("n", int, 3)).resume(stored).output.n == 3
    assert open_run(stored).output == {"goal": "go", "notes": "kept", "n": 3}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ([("remarks", str, "")], "'notes'"),
        ([("notes", int, 0)], "'notes'"),
        ([("notes", str), ("n", int)], "'n'"),
    ],
)
def test_an_incompatible_state_is_refused_by_field(stored, fields, named):
    run = with_state(*fields).resume(stored)
    assert run.status == "failed" and named in run.error
    assert run.state() == {"goal": "go", "notes": "kept"}


def test_a_state_can_be_migrated(stored):
    def migrate(state):
        return {"goal": state["goal"], "remarks": state.get("notes") or state["remarks"]}

    assert with_state(("remarks", str, ""), migrate=migrate).resume(stored).output.remarks == "kept"


def test_a_renamed_nested_field_is_refused():
    @dataclass(frozen=True)
    class Old:
        name: str = "kept"

    @dataclass(frozen=True)
    class New:
        title: str = ""

    run = with_state(("inner", Old, Old())).run("go")
    assert "'inner'" in with_state(("inner", New, New())).resume(run.id).error


def test_a_missing_phase_is_named(stored):
    async def renamed(state, ctx):
        return DONE, replace(state)

    assert (
        "phase 'asking'"
        in Machine(with_state(("notes", str)).state, {renamed: [DONE]}).resume(stored).error
    )


def test_a_payment_under_a_key_is_not_made_again_for_another_amount():
    amounts, paid = [1, 2], []
    charge = tool(lambda amount: paid.append(amount), name="charge", idempotent=True, repeats=False)

    async def paying(ctx):
        await ctx.call(charge, amount=amounts.pop(0))
        return await ctx.ask("Done?")

    run = one_phase(paying).run("go").resolve(result="Yes.").resume()
    assert "no longer asks for call 1.1" in run.error
    assert paid == [1]


@pytest.mark.parametrize("change", ["call", "task"])
@pytest.mark.parametrize("limit", ["timeout", "asyncio", "race", "clock"])
def test_a_deadline_keeps_its_time_when_a_deploy_moves_it(limit, change, skip_time):
    async def offer(ctx):
        match limit:
            case "timeout":
                return await ctx.receive(timeout=60)
            case "asyncio":
                return await asyncio.wait_for(ctx.receive(), 60)
            case "race":
                return (await ctx.first(ctx.receive(), ctx.receive("never", timeout=60)))[1]
        began = await ctx.now()
        said = await ctx.receive()
        return "expired" if (await ctx.now() - began).total_seconds() > 60 else said

    async def body(ctx):
        if deployed == "call" or (deployed and limit == "clock"):
            await ctx.call(shop.ponder, seconds=0)
        try:
            return await (asyncio.create_task(offer(ctx)) if deployed == "task" else offer(ctx))
        except TimeoutError:
            return "expired"

    deployed = ""
    run, deployed = one_phase(body).run("go"), change
    skip_time(120)
    assert run.send("sold").resume().output == "expired"


def test_a_deadline_keeps_its_time_when_its_question_is_reworded(skip_time):
    def asking(question):
        return one_phase(lambda ctx: ctx.ask(question, timeout=60))

    run = asking("Shpi it?").run("go")
    until = run.waiting[0].until
    skip_time(30)
    assert asking("Ship it?").resume(run.id).waiting[0].until == until
