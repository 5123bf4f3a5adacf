import asyncio
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from agentrt import Agent, AgentrtError, Runtime, ToolContext, open_run, tool
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support import shop
from tests.support.machines import one_phase, stored_bytes
from tests.support.processes import cli


@dataclass
class Shop:
    name: str
    password: str = "opensesame"
    limit: float = 50


def even(amount):
    if amount % 2:
        raise ValueError("it must be even")
    return amount


@tool(approval=lambda amount, deps: amount > deps.limit)
def refund(
    order: str, context: ToolContext[Shop], amount: Annotated[int, AfterValidator(even)] = 60
) -> str:
    return shop.act("", f"{context.deps.name} refunds {amount} for {order}")


def support(*turns, **options):
    instructions = lambda deps: f"You work for {deps.name}."  # noqa: E731
    return Agent([refund], instructions, name="support", model=shop.scripted(*turns), **options)


def test_deps_reach_tools_instructions_and_rules_and_are_never_stored(database):
    agent = support(use(refund, order="1", amount=20), use(refund, order="2"))
    run = agent.run("go", deps=Shop("Ann's"))
    assert (run.state()["system"], shop.ledger()) == (
        "You work for Ann's.",
        ["Ann's refunds 20 for 1"],
    )
    run.approve().export("run.json")
    with pytest.raises(AgentrtError, match="was given its own deps="):
        agent.resume(run.id)
    assert (run.refresh().status, len(shop.ledger())) == ("ready", 1)
    assert run.resume().status == "done"
    assert b"opensesame" not in stored_bytes(".") + repr(run.settings).encode()
    assert open_run(run.id).replay(agent) is None


def test_deps_that_were_never_given_are_missed_before_any_call():
    with pytest.raises(AgentrtError, match="needs deps="):
        Agent([Agent([refund], name="helper")], model=ScriptedModel([])).run("go")


def test_a_runtime_makes_each_runs_deps_from_its_tags():
    async def deps(tags):
        return Shop({"a": "Ann's", "b": "Bo's"}[tags["user"]])

    agent = support(use(refund, order="1", amount=2))
    parent = one_phase(lambda ctx: ctx.run(agent, "go"))
    runs = [parent.run("go", tags={"user": user}, detach=True) for user in "abc"]

    async def recover():
        async with Runtime([parent], deps=deps):
            return [await run.wait(60) for run in runs]

    *served, unknown = asyncio.run(recover())
    assert [run.output for run in served] == [f"did {n} refunds 2 for 1" for n in ("Ann's", "Bo's")]
    assert unknown.error == "The function given as deps= failed: KeyError: 'c'"


@pytest.mark.parametrize(
    "rule", [lambda to: 1 / 0, lambda to: None, lambda **all: all == {"to": "a"}]
)
def test_a_rule_that_does_not_plainly_say_no_means_ask(rule):
    email = tool(shop.email.function, approval=rule)
    run = one_phase(lambda ctx: ctx.call(email, to="a")).run("go")
    assert (run.waiting[0].reason, shop.ledger()) == ("approval", [])


def test_a_rule_with_an_unknown_parameter_is_refused_where_it_is_defined():
    with pytest.raises(AgentrtError, match="rule takes amount"):
        tool(shop.email.function, approval=lambda amount: amount > 1)


def test_an_approvers_change_is_checked_made_and_shown(database):
    run = support(use(refund, order="1"), deps=Shop("Ann's")).run("go", id="r")
    for change, problem in (
        ('amount="all"', "not of type 'integer'"),
        ("sum=2", "no argument sum"),
    ):
        assert problem in cli("approve", "r", "--set", change, status=2).stderr
    (again,) = run.approve(arguments={"amount": 21}).resume().waiting
    assert again.arguments == {"order": "1", "amount": 60}
    assert again.detail.startswith("It needs approval again. Bad arguments")
    cli("approve", "r", "--set", "amount=20")
    told = (
        'The user approved this with other arguments: {"amount": 20}\ndid Ann\'s refunds 20 for 1'
    )
    assert (run.resume().output, run.replay()) == (told, None)
    shown = cli("inspect", "r").stdout
    assert ('refund(order="1")' in shown, 'approved as {"amount": 20}' in shown) == (True, True)


def test_a_change_survives_a_crash_anywhere():
    paid = []
    pay = tool(
        lambda amount: paid.append(amount),
        name="pay",
        approval=True,
        recover=lambda amount: "" if amount in paid else None,
    )
    report = crash_everywhere(
        Agent([pay], model=ScriptedModel([use("pay", amount=60), "Paid."])),
        "go",
        answer=lambda run, waiting: run.approve(arguments={"amount": 20}),
        reset=paid.clear,
        effects=lambda: set(paid),
    )
    assert (report.problems, paid) == ([], [20])


def test_a_change_goes_with_an_approval_that_is_taken_back():
    balances = iter([1, 2, 2, 2])
    pay = tool(
        lambda amount: amount, name="pay", approval=True, preview=lambda amount: next(balances)
    )
    run = one_phase(lambda ctx: ctx.call(pay, amount=39)).run("go")
    assert run.approve(arguments={"amount": 20}).resume().waiting[0].arguments == {"amount": 39}
    assert (run.approve().resume().output, run.calls[0].edited) == (39, "")


def test_neither_nan_nor_a_repeat_of_the_changed_call_gets_past_a_rule():
    def pay(amount: float) -> str:
        return shop.act("", f"pay {amount}")

    turns = (use("pay", amount=amount) for amount in ("NaN", 39, 20))
    agent = Agent([tool(pay, approval=lambda amount: amount > 25)], model=shop.scripted(*turns))
    run = agent.run("go").approve(arguments={"amount": 20}).resume()
    assert (run.waiting[0].detail[:12], shop.ledger()) == ("This repeats", ["pay 20.0"])


def refunder(**options):
    """One version of an agent, whose tool has these defaults beside its `order`."""
    preview, names = (
        options.pop("preview", None),
        ", ".join(f"{k}={v!r}" for k, v in options.items()),
    )
    pay = eval(f"lambda order, {names}: shop.act('', str([order, {', '.join(options)}]))")
    pay = tool(pay, name="pay", approval=True, **{"preview": preview} if preview else {})
    return Agent([pay], name="refunder", model=shop.scripted(use("pay", order="1")))


def test_a_default_is_shown_may_be_edited_and_is_frozen(database):
    run = refunder(amount=10, note="").run("go")
    assert run.waiting[0].arguments == {"order": "1", "amount": 10, "note": ""}
    run.approve(arguments={"note": "late"})
    assert refunder(amount=1000, note="").resume(run.id).status == "done"
    assert shop.ledger() == ["['1', 10, 'late']"]


@pytest.mark.parametrize(
    ("deployed", "why"),
    [({"fee": 5}, "without its default for fee"), ({"preview": lambda order: "New."}, "New.")],
)
def test_what_a_deploy_adds_to_an_approved_call_is_asked_about(deployed, why):
    run = refunder(**deployed).resume(refunder().run("go").approve().id)
    assert (why in run.waiting[0].detail, shop.ledger()) == (True, [])
    assert (run.approve().resume().status, len(shop.ledger())) == ("done", 1)


def test_a_value_that_a_default_makes_up_is_the_one_that_was_shown():
    class Payment(BaseModel):
        reference: UUID = Field(default_factory=uuid4)

    @tool(approval=True)
    def pay(payment: Payment, batch: UUID = Field(default_factory=uuid4)) -> list[str]:  # noqa: B008
        return [str(payment.reference), str(batch)]

    run = one_phase(lambda ctx: ctx.call(pay, payment={})).run("go")
    shown = run.waiting[0].arguments
    assert run.approve().resume().output == [shown["payment"]["reference"], shown["batch"]]


@pytest.mark.parametrize("in_child", [False, True])
def test_a_change_that_a_tool_made_to_deps_is_not_lost_in_silence(in_child):
    @dataclass
    class Cart:
        items: list
        _lookups: int = 0

    @tool
    def add(context: ToolContext[Cart]) -> None:
        context.deps.items.append("piano")
        context.deps._lookups += 1

    async def body(ctx):
        await (ctx.run(child, "go") if in_child else ctx.call(add))
        return await ctx.receive()

    child = one_phase(lambda ctx: ctx.call(add))
    run = one_phase(body).run("go", deps=Cart([])).send("paid")
    assert "add changed deps.items, and these deps lack" in run.resume(deps=Cart([])).error
    assert run.resume(deps=Cart(["piano"])).output == "paid"
    assert b"piano" not in stored_bytes()


def test_an_agents_output_keeps_the_value_that_a_default_made_up():
    class Ticket(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    run = Agent(output=Ticket, model=ScriptedModel(["{}"])).run("go")
    assert str(run.output.id) == run.to_dict()["output"]["id"]
