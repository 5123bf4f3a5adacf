"""A failure neither passes as a success, nor outlasts its cause."""

import asyncio
import sys
from dataclasses import replace

import pytest

from agentrt import DONE, Agent, Machine, ModelError, ToolError, open_run, tool
from agentrt.testing import ScriptedModel, assert_replays
from tests.support import shop
from tests.support.machines import Box, one_phase


async def confirmed(ctx):
    return await ctx.ask("Send?") == "yes"


async def dropped(ctx):
    ctx.ask("Send?")
    await ctx.call(shop.email, to="a")


async def compared(ctx):
    answer = ctx.ask("Send?")
    try:
        refused = answer == "no"
    except Exception:
        refused = False
    if not refused:
        await ctx.call(shop.email, to="a")


async def through_a_helper(ctx):
    if confirmed(ctx):
        await ctx.call(shop.email, to="a")


async def kept_for_later(ctx, later=[]):  # noqa: B006
    later.append(ctx.call(shop.email, to="a"))


@pytest.mark.parametrize("body", [dropped, compared, through_a_helper, kept_for_later])
def test_a_call_that_is_never_awaited_fails_the_step_before_any_effect(body):
    assert "never awaited" in one_phase(body).run("go").error
    assert shop.ledger() == []


def test_a_call_may_be_awaited_later_or_closed():
    async def body(ctx):
        later, unwanted = ctx.call(shop.email, to="b"), ctx.call(shop.email, to="c")
        unwanted.close()
        return [await ctx.call(shop.email, to="a"), await later]

    assert one_phase(body).run("go").output == ["did email a", "did email b"]


def test_a_list_of_optional_calls_may_be_filtered():
    async def body(ctx):
        calls = [None, ctx.call(shop.email, to="a")]
        return await ctx.gather(call for call in calls if call)

    assert one_phase(body).run("go").output == ["did email a"]


@pytest.fixture
def world():
    class World:
        up, price = True, 39

        def show(self):
            if not self.up:
                raise ConnectionError("The shop is down.")
            return f"${self.price}"

    return World()


def refunding(world):
    refund = tool(lambda: shop.act("", "refund"), name="refund", approval=True, preview=world.show)
    return one_phase(lambda ctx: ctx.call(refund))


def test_a_preview_that_fails_after_the_approval_costs_only_a_resume(world):
    run = refunding(world).run("go").approve()
    world.up = False
    assert "The shop is down" in run.resume().error
    world.up = True
    assert (run.resume().status, shop.ledger()) == ("done", ["refund"])


def test_an_approval_that_cannot_be_used_can_be_taken_back(world, database):
    run = refunding(world).run("go").approve()
    world.up = False
    assert "denied" in run.resume().deny().resume().error


def test_a_preview_that_was_missing_or_has_changed_is_asked_about_again(world, database):
    world.up = False
    run = refunding(world).run("go").approve()
    world.up = True
    again = "It needs approval again. What it would do has changed since it was approved.\n\n"
    assert run.resume().waiting[0].detail == f"{again}$39"
    world.price = 45
    assert (run.approve().resume().waiting[0].detail, shop.ledger()) == (f"{again}$45", [])
    assert (run.approve().resume().status, shop.ledger()) == ("done", ["refund"])


@pytest.mark.parametrize("how", ["cause", "context", "afterwards", "gathered"])
def test_a_wrapped_failure_is_tried_again(world, how):
    look = tool(world.show, idempotent=True)

    async def wrapped(ctx):
        try:
            return await ctx.call(look)
        except ToolError as error:
            if how == "cause":
                raise RuntimeError("No price.") from error
            if how != "afterwards":
                raise RuntimeError("No price.")  # noqa: B904
        raise RuntimeError("No price.")

    world.up = False
    run = one_phase(
        lambda ctx: ctx.gather(wrapped(ctx) for _ in range(3 if how == "gathered" else 1))
    ).run("go")
    assert "No price." in run.error
    world.up = True
    assert set(run.resume().output) == {"$39"}


def test_a_failure_that_was_handled_is_not_blamed_for_the_next(world):
    @tool
    def charge() -> None:
        raise ToolError("Declined.")

    async def body(ctx):
        try:
            await ctx.call(charge)
        except ToolError:
            return await ctx.call(tool(world.show, idempotent=True))

    world.up = False
    run = one_phase(body).run("go")
    world.up = True
    assert (run.resume().output, run.calls[0].status) == ("$39", "failed")


@pytest.mark.parametrize("mended", ["check", "model"])
def test_a_rejected_sub_agent_gets_another_try(mended):
    facts = {"check": "good", "model": "bad"}
    helper = Agent(
        name="helper",
        verify=lambda answer: answer == facts["check"],
        model=ScriptedModel(lambda request: facts["model"]),
    )
    run = one_phase(lambda ctx: ctx.call(helper.as_tool(), task="Help.")).run("go")
    assert "no acceptable answer" in run.error
    facts[mended] = facts["model" if mended == "check" else "check"]
    assert run.resume().output == facts["model"]


async def each_item(ctx):
    async def one(item):
        try:
            return await ctx.model(item)
        except ModelError:
            return "skipped"

    return await ctx.gather(map(one, ["fine", "bad", "fine too"]))


def test_a_400_for_one_request_is_that_calls_failure(provider):
    provider.script = lambda request: "ok"
    provider.fault = lambda request: (
        (400, "invalid_request_error", "Output blocked by content filtering policy")
        if request.messages[0].text == "bad"
        else None
    )
    run = one_phase(each_item).run("go", **provider.options)
    assert (run.output, run.usage["reserved_usd"]) == (["ok", "skipped", "ok"], 0)
    assert run.replay() is None


@pytest.mark.parametrize(
    "fault",
    [
        (401, "authentication_error", "invalid x-api-key"),
        (404, "not_found_error", "model: claude-nope"),
        (400, "invalid_request_error", "Your credit balance is too low."),
        (400, "INVALID_ARGUMENT", "API key not valid."),
        (400, "invalid_request_error", "acme/nope is not a valid model ID"),
        (400, "invalid_request_error", "Unsupported parameter: 'max_tokens'"),
    ],
    ids=lambda fault: fault[2],
)
def test_what_would_fail_every_request_stops_the_run(provider, fault):
    provider.fault = lambda request: fault
    assert fault[2] in one_phase(each_item).run("go", **provider.options).error


def test_replay_gives_each_step_the_settings_that_it_had(database):
    async def noting(state, ctx):
        sent = await ctx.call(shop.email, to=str(ctx.settings.budget))
        return asking, replace(state, output=sent)

    async def asking(state, ctx):
        return DONE if await ctx.ask("Enough?") == "yes" else noting, state

    machine = Machine(Box, {noting: [asking], asking: [noting, DONE]})
    run = machine.run("go", id="r", budget=1)
    for budget, answer in ((2, "no"), (3, "no"), (4, "yes")):
        run.resolve(result=answer).resume(budget=budget)
    assert shop.ledger() == ["email 1.0", "email 2.0", "email 3.0"]
    assert open_run("r").replay(machine) is None
    run.export("r.json")
    assert_replays("r.json", machine)


def test_the_work_of_a_failing_gather_grows_with_its_size():
    @tool
    async def send(n: int) -> None:
        raise ConnectionRefusedError

    def function_calls(size):
        made = [0]

        async def counted():
            sys.setprofile(lambda *_: made.__setitem__(0, made[0] + 1))
            try:
                machine = one_phase(
                    lambda ctx: ctx.gather(ctx.call(send, n=n) for n in range(size))
                )
                await (await machine.arun("go")).aresume()
            finally:
                sys.setprofile(None)

        asyncio.run(counted())
        return made[0]

    assert function_calls(1000) < 11 * function_calls(100)
