"""A model's repeats: a stutter is not run, and what may be meant goes to a person."""

import asyncio
from dataclasses import replace
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from agentrt import DONE, Agent, Machine, ToolError, tool
from agentrt.models import Message, Reply
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import Box, one_phase
from tests.support.processes import cli

a, b, c = (use("email", to=name) for name in "abc")
REFUSAL = Reply(Message("assistant"), "refusal", detail="refusal")


def approving(run):
    """The details of each question, which is then approved."""
    asked = []
    while run.waiting:
        asked.append(run.waiting[0].detail)
        run.approve(run.waiting[0].call).resume()
    assert run.status == "done"
    return asked


def sent():
    return "".join(line[-1] for line in shop.ledger())


@pytest.mark.parametrize(
    ("turns", "effects", "questions"),
    [
        ([a, a, a], "a", 0),
        ([[a, a]], "a", 0),
        ([[a, b], [a, b, c]], "abc", 0),
        ([a, use("calm"), a], "a", 0),
        ([a, b, a], "aab", 1),
        ([a, b, a, a], "aab", 1),
        ([[a, b, a]], "aab", 1),
        ([a, [b, a]], "aab", 1),
        ([a, b, [a, b]], "aabb", 2),
    ],
)
def test_only_a_stutter_is_dropped(turns, effects, questions):
    calm = tool(lambda: "fine", name="calm", idempotent=True)
    run = Agent([shop.email, calm], model=shop.scripted(*turns)).run("go")
    assert (len(approving(run)), "".join(sorted(sent()))) == (questions, effects)
    assert run.replay() is None


class Payment(BaseModel):
    amount: Decimal
    reference: UUID = Field(default_factory=uuid4)


@tool
def transfer(payment: Payment) -> str:
    return shop.act("", f"transfer {payment.amount}")


def test_a_call_is_the_same_whatever_its_defaults_make_up_or_its_zeros():
    turns = [use(transfer, payment={"amount": amount}) for amount in (5.5, 5.5, "5.50")]
    Agent([transfer], model=shop.scripted(*turns)).run("go")
    assert shop.ledger() == ["transfer 5.5"]
    gated = Agent([replace(transfer, approval=True)], model=shop.scripted(turns[0]))
    assert gated.run("go").approve().resume().status == "done"


def test_a_repeat_is_shown_as_one_and_can_be_denied():
    run = Agent([shop.email], model=shop.scripted(a, b, a)).run("go")
    assert run.waiting[0].detail == (
        'This repeats call 1.2.1.1. To allow that unasked, give it repeats=True.\n\nto = "a"'
    )
    assert "denied" in run.deny().resume().output
    assert sent() == "ab"


def test_inspect_shows_that_a_stutter_was_not_run():
    Agent([shop.email], model=shop.scripted(a, a)).run("go", id="r")
    assert 'Not run: email {"to": "a"} repeats call 1.2.1.1' in cli("inspect", "r").stdout


@pytest.mark.parametrize("together", [True, False])
def test_two_equal_calls_that_need_approval_are_two_questions(together):
    turns = [use("refund", order="7")] * 2
    run = Agent([shop.refund], model=shop.scripted(*([turns] if together else turns))).run("go")
    assert ["This repeats" in detail for detail in approving(run)] == [False, True]
    assert sent() == "77"


def test_a_sub_agent_may_repeat_if_all_its_tools_may():
    count = tool(lambda: len(shop.ledger()), name="count", idempotent=True)
    counter = Agent([count], name="counter", model=shop.scripted(use(count)))
    ask = use("counter", task="Count.")
    run = Agent([counter, shop.email], model=shop.scripted(ask, a, ask)).run("go")
    assert run.output == "0 | did email a | 1"


def test_any_other_sub_agent_is_guarded_as_a_tool_is():
    mailer = Agent([shop.email], name="mailer", model=shop.scripted(a))
    ask = use("mailer", task="Mail.")
    run = Agent([mailer, shop.email], model=shop.scripted(ask, ask, b, ask)).run("go")
    assert (len(approving(run)), sent()) == (2, "aba")  # the task, and then its effect


def clerk(*turns):
    """Makes these calls. It then fails, the first time that it gets so far."""
    failures = [REFUSAL]

    def script(request):
        turn = len(request.messages) // 2
        return turns[turn] if turn < len(turns) else failures.pop() if failures else "All done."

    return Agent(shop.TOOLS, name="clerk", model=ScriptedModel(script))


FIRST = AGAIN = use("clerk", task="Mail them.")


def test_a_failed_sub_agent_reports_its_effects_and_does_not_repeat_them():
    helper = clerk(a, use("refund", order="7"), b)
    run = Agent([helper], model=shop.scripted(FIRST, AGAIN)).run("go")
    assert (len(approving(run)), sent()) == (1, "a7b")
    assert 'email {"to": "a"} gave: did email a' in run.output
    assert run.output.endswith("All done.")


@pytest.mark.parametrize(
    ("turns", "effects"),
    [([b, AGAIN], "aba"), ([use("clerk", task="Mail them too.")], "aa"), ([a], "aa")],
    ids=["another effect came between", "another task", "the parent itself"],
)
def test_otherwise_a_person_decides_whether_it_is_repeated(turns, effects):
    run = Agent([clerk(a), shop.email], model=shop.scripted(FIRST, *turns)).run("go")
    assert "which a sub-agent made before it failed" in approving(run)[0]
    assert sent() == effects


def test_a_stop_while_that_question_is_prepared_does_not_lose_it():
    async def preview(to: str) -> str:
        await asyncio.sleep(0.3)
        return to

    email = replace(shop.email, preview=preview)
    helper = Agent([email], name="clerk", model=ScriptedModel([a, REFUSAL])).as_tool()

    async def stop(ctx):
        await ctx.sleep(0.1)
        await ctx.halt("Stop.")

    async def body(ctx):
        await ctx.attempt(helper, {"task": "One."})
        await ctx.gather(ctx.attempt(helper, {"task": "Two."}), stop(ctx))

    run = one_phase(body).run("go").resume()
    assert ([waiting.reason for waiting in run.waiting], sent()) == (["approval"], "a")


def test_each_branch_finds_its_own_earlier_effect_and_is_asked_about_the_others():
    helper = Agent(shop.TOOLS, name="clerk", model=ScriptedModel([a, REFUSAL])).as_tool()

    async def twice(ctx, *pauses):
        for pause in pauses:
            await ctx.sleep(pause)
            await ctx.attempt(helper, {"task": "Mail."})

    run = one_phase(lambda ctx: ctx.gather(twice(ctx, 0, 0.4), twice(ctx, 0.1, 0))).run("go")
    assert (len(approving(run)), sent()) == (1, "aa")


def test_a_phase_that_asks_again_in_a_later_process_repeats_nothing(database):
    helper = clerk(a).as_tool()

    async def trying(state, ctx):
        try:
            return DONE, replace(state, output=await ctx.call(helper, task=state.goal))
        except ToolError:
            return pausing, state

    async def pausing(state, ctx):
        await ctx.halt("Try later.")
        return trying, state

    run = Machine(Box, {trying: [pausing, DONE], pausing: [trying]}).run("First.")
    assert (run.resume().output, sent()) == ("All done.", "a")
