"""An effect is taken to have happened unless it is known not to have, whoever asks for it again."""

import asyncio
import json
import subprocess
import threading
import urllib.request
from contextlib import suppress
from dataclasses import replace

import httpx2
import pytest
import requests
from pydantic import BaseModel, Field, SecretStr

from agentrt import DONE, Agent, Machine, ToolContext, ToolError, tool, workflow
from agentrt.core.errors import AgentrtError, CallError
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support import shop
from tests.support.machines import Box, one_phase
from tests.support.servers import free_port


class Unheard(Exception):
    pass


class Abort(BaseException):
    pass


def raising(error, cause=...):
    def fail():
        if cause is ...:
            raise error
        raise error from cause

    return fail


def after_a_refused_connection():
    try:
        raise ConnectionRefusedError
    except OSError:
        json.loads("<html>")


def paying(fail, **options):
    """A tool that acts and then fails, the first time."""

    async def pay(to: str) -> str:
        shop.act("", f"pay {to}")
        if len(shop.ledger()) == 1:
            await asyncio.to_thread(fail) if options.get("timeout") else fail()
        return "Paid."

    return tool(pay, **options)


def by_model(pay):
    def script(request):
        results = request.messages[-1].results
        return results[0].text if results and not results[0].failed else use(pay, to="ann")

    return Agent([pay], model=ScriptedModel(script))


def by_code(pay):
    async def body(ctx):
        while True:
            with suppress(ToolError):
                return await ctx.call(pay, to="ann")

    return one_phase(body)


def by_children(pay):
    async def once(ctx):
        with suppress(ToolError):
            return await ctx.call(pay, to="ann")

    async def body(ctx):
        return await ctx.run(child, "go") or await ctx.run(child, "go")

    child = one_phase(once)
    return one_phase(body)


def by_steps(pay):
    async def trying(state, ctx):
        try:
            return DONE, replace(state, output=await ctx.call(pay, to="ann"))
        except ToolError:
            return trying, state

    return Machine(Box, {trying: [trying, DONE]})


ASKERS = [by_model, by_code, by_children, by_steps]
UNKNOWN = {
    "own": raising(Unheard()),
    "runtime": raising(RuntimeError("HTTP 502")),
    "base": raising(Abort()),
    "json": lambda: json.loads("<html>"),
    "program": lambda: subprocess.run(["false"], check=True),
    "reworded": raising(ToolError("It failed."), Unheard()),
    "reworded lookup": raising(ToolError("It failed."), KeyError("id")),
    "refused in a finally": raising(ConnectionRefusedError(), Unheard()),
    "second host": after_a_refused_connection,
}
KNOWN = {
    "own word": raising(ToolError("No such payee.")),
    "own word on any error": raising(ToolError("No such payee."), None),
    "urllib": lambda: urllib.request.urlopen(f"http://127.0.0.1:{free_port()}"),
    "requests": lambda: requests.post(f"http://127.0.0.1:{free_port()}"),
    "httpx": lambda: httpx2.post(f"http://127.0.0.1:{free_port()}"),
}


@pytest.mark.parametrize("asker", ASKERS)
@pytest.mark.parametrize("error", UNKNOWN)
def test_after_any_other_error_the_same_call_goes_to_a_person(asker, error):
    run = asker(paying(UNKNOWN[error])).run("go")
    assert "which failed but may have acted" in run.waiting[0].detail
    assert (run.resume().status, shop.ledger()) == ("waiting", ["pay ann"])
    assert (run.approve().resume().output, len(shop.ledger())) == ("Paid.", 2)


@pytest.mark.parametrize("asker", ASKERS)
@pytest.mark.parametrize("error", KNOWN)
def test_after_an_error_that_proves_no_effect_it_is_simply_made_again(asker, error):
    assert asker(paying(KNOWN[error])).run("go").output == "Paid."


@pytest.mark.parametrize(("error", "is_told"), [("own", True), ("own word", False)])
def test_whoever_asked_is_told_that_it_may_have_acted(error, is_told):
    run = Agent([paying((UNKNOWN | KNOWN)[error])], model=shop.scripted(use("pay", to="a"))).run(
        "go"
    )
    assert ("may have taken effect" in run.output) is is_told


def test_a_tool_that_may_repeat_is_not_asked_about():
    assert by_code(paying(UNKNOWN["own"], repeats=True)).run("go").output == "Paid."


def test_the_ledger_is_read_again_by_a_later_process(database):
    pay = paying(UNKNOWN["own"])

    async def first(state, ctx):
        await ctx.run(child, "go")
        return second, state

    async def second(state, ctx):
        await ctx.receive()
        await ctx.call(pay, to="ann")
        return DONE, state

    child = one_phase(lambda ctx: ctx.gather([quietly(ctx.call(pay, to="ann"))]))
    run = Machine(Box, {first: [second], second: [DONE]}).run("go", id="r").send("now").resume()
    assert "call 1.1.1.1 of run r:1.1, which failed" in run.waiting[0].detail


async def quietly(call):
    with suppress(CallError, TimeoutError):
        await call


@tool(idempotent=True)
def bounce() -> None:
    raise ToolError("Not now.")


@pytest.mark.parametrize(
    "how",
    [
        "in turn",
        "gathered",
        "child",
        "failed child",
        "hedged",
        "deadline",
        "race",
        "late branch",
        "bad reply",
        "bad arguments",
        "in a handler",
        "timeout",
    ],
)
def test_a_loop_that_retries_a_block_does_not_repeat_the_part_that_succeeded(how):
    release = threading.Event()
    slow = tool(lambda to: (shop.act("", "slow"), release.wait(0.5))[0], name="slow")

    async def block(ctx, how):
        match how:
            case "in turn":
                await ctx.call(shop.email, to="a")
                await ctx.call(bounce)
            case "gathered":
                await asyncio.gather(ctx.call(bounce), ctx.call(shop.email, to="a"))
            case "child":
                await ctx.run(one_phase(lambda ctx: ctx.call(shop.email, to="a")), "go")
                await ctx.call(bounce)
            case "failed child":
                await ctx.run(one_phase(lambda ctx: block(ctx, "in turn")), "go")
            case "deadline":
                await ctx.call(shop.email, to="a")
                await ctx.receive("confirmed", timeout=0)
            case "timeout":
                await ctx.call(shop.email, to="a")
                await asyncio.wait_for(asyncio.sleep(60), 0.01)
            case "race":
                await ctx.call(shop.email, to="a")
                await ctx.first(ctx.receive("confirmed"), ctx.sleep(0))
            case "late branch":
                await ctx.gather(ctx.call(bounce), block(ctx, "slowly"))
            case "slowly":
                await ctx.sleep(0.1)
                await ctx.call(shop.email, to="a")
            case "bad reply":
                await ctx.call(shop.email, to="a")
                await ctx.model("A number?", output=int, model=ScriptedModel(["No."]))
            case "bad arguments":
                await ctx.call(shop.email, to="a")
                await ctx.call(shop.email)
            case "in a handler":
                try:
                    raise ToolError("The first way failed.")
                except ToolError:
                    await block(ctx, "deadline")
            case "hedged":
                await asyncio.wait([asyncio.create_task(ctx.call(slow, to="a"))], timeout=0.05)

    async def body(ctx):
        for _ in range(2):
            await quietly(block(ctx, how))
        await ctx.receive()

    run = one_phase(body).run("go")
    assert ("This repeats call" in str(run.waiting), len(shop.ledger())) == (True, 1)
    assert "This repeats call" in str(run.resume().waiting)


def test_code_that_has_seen_a_result_may_mean_the_same_call_again():
    async def reminding(ctx):
        await ctx.gather(ctx.call(shop.email, to="a") for _ in range(2))
        await ctx.call(shop.email, to="a")
        for _ in range(2):
            try:
                await ctx.receive(timeout=0)
            except TimeoutError:
                await ctx.call(shop.email, to="reminder")
        for _ in range(2):
            await ctx.first(ctx.receive(), ctx.sleep(0))
            await ctx.call(shop.email, to="nudge")
        for last in (False, True):
            with suppress(ToolError):
                try:
                    await (ctx.call(bounce) if last else ctx.now())
                finally:
                    await ctx.call(shop.email, to="idle")

    assert one_phase(reminding).run("go").status == "done"
    assert (
        shop.ledger()
        == ["email a"] * 3 + ["email reminder"] * 2 + ["email nudge"] * 2 + ["email idle"] * 2
    )


def test_one_approval_lets_a_regular_call_go_on_as_before():
    async def body(ctx):
        await ctx.call(shop.email, to="a")
        await quietly(ctx.call(bounce))
        for _ in range(3):
            await ctx.call(shop.email, to="a")

    assert one_phase(body).run("go").approve().resume().status == "done"


def test_two_agents_of_one_run_do_not_each_make_the_same_call():
    mailer = Agent([shop.email], name="mailer", model=shop.scripted(use("email", to="a")))
    run = one_phase(lambda ctx: ctx.gather(ctx.run(mailer, goal) for goal in "xy")).run("go")
    assert (len(run.waiting), shop.ledger()) == (1, ["email a"])


@pytest.fixture(params=["sync", "async"])
def keyed(request):
    """A bank, and a tool that shows itself to be a side effect only by reading its key."""
    bank = {}

    def charge(amount: float, context: ToolContext) -> str:
        try:
            return bank.setdefault(context.idempotency_key, "Charged.")
        except Exception:
            return "Swallowed."

    async def awaited(amount: float, context: ToolContext) -> str:
        return charge(amount, context)

    return bank, tool(
        charge if request.param == "sync" else awaited, name="charge", idempotent=True
    )


@pytest.mark.parametrize("together", [False, True])
def test_a_tool_that_reads_its_key_has_side_effects(keyed, together):
    bank, charge = keyed
    turns = [use("charge", amount=39), use("charge", amount=39.0)]
    agent = Agent([charge], model=shop.scripted(*([turns] if together else turns)))
    run = agent.run("go")
    assert (run.waiting[0].detail[:12], len(bank)) == ("This repeats", 1)
    assert (run.approve().resume().output, len(bank)) == ("Charged. | Charged.", 2)
    assert crash_everywhere(agent, "go", reset=bank.clear, effects=lambda: len(bank))


def test_one_that_only_takes_its_context_has_none():
    @tool(idempotent=True)
    def whose(context: ToolContext) -> str:
        return context.run_id

    agent = Agent([whose], model=shop.scripted(use(whose), use(whose)))
    assert agent.run("go", id="r").output == "r | r"


@pytest.mark.parametrize("key", ["context", "uuid"])
@pytest.mark.parametrize("change", ["a call above it", "a task around it"])
def test_a_deploy_never_gives_a_charge_another_key(keyed, change, key):
    bank, charge = keyed
    own = tool(lambda key: bank.setdefault(key, "Charged."), name="own", idempotent=True)

    async def charging(ctx):
        await (
            ctx.call(own, key=await ctx.uuid()) if key == "uuid" else ctx.call(charge, amount=39)
        )

    @workflow
    async def order(goal, ctx):
        if deployed == "a call above it":
            await ctx.now()
        await (
            asyncio.create_task(charging(ctx)) if deployed == "a task around it" else charging(ctx)
        )
        await ctx.receive()

    deployed = ""
    run, deployed = order.run("go"), change
    with suppress(AgentrtError):
        run.resume()
    assert ("no longer asks for call 1.1" in run.error, len(bank)) == (True, 1)


@pytest.mark.parametrize("resumed", [False, True])
def test_a_retry_through_the_table_of_phases_does_not_repeat_what_succeeded(resumed, database):
    async def mailing(state, ctx):
        if resumed and state.output:
            await ctx.receive()
        await ctx.call(shop.email, to="a")
        return shipping, state

    async def shipping(state, ctx):
        await quietly(ctx.call(bounce))
        return mailing, replace(state, output="again")

    run = Machine(Box, {mailing: [shipping], shipping: [mailing]}).run("go")
    if resumed:
        run.send("now").resume()
    assert ("This repeats call 1.1" in run.waiting[0].detail, shop.ledger()) == (True, ["email a"])


class Transfer(BaseModel):
    account: str = Field("", exclude=True)
    pin: SecretStr = SecretStr("")


@pytest.mark.parametrize("field", ["account", "pin"])
def test_calls_that_differ_only_in_what_a_dump_hides_are_two_calls(field):
    @tool
    def send(transfer: Transfer) -> str:
        return shop.act("", transfer.account + transfer.pin.get_secret_value())

    turns = (use(send, transfer={field: name}) for name in ("ann", "bo"))
    assert Agent([send], model=shop.scripted(*turns)).run("go").output == "did ann | did bo"


def test_an_approver_sees_what_a_dump_hides():
    @tool(approval=True)
    def send(transfer: Transfer) -> str:
        return f"{transfer.account} {transfer.pin.get_secret_value()}"

    run = one_phase(lambda ctx: ctx.call(send, transfer={"account": "bo", "pin": "12"})).run("go")
    assert run.waiting[0].arguments["transfer"]["account"] == "bo"
    assert run.approve().resume().output == "bo 12"


@pytest.mark.parametrize("resumed", [False, True])
def test_a_resume_changes_no_answer_about_a_child_that_has_finished(resumed):
    async def mailing(state, ctx):
        await ctx.call(shop.email, to="a")
        return shipping, state

    async def shipping(state, ctx):
        await quietly(ctx.call(bounce))
        return DONE, state

    async def body(ctx):
        await ctx.run(Machine(Box, {mailing: [shipping], shipping: [DONE]}), "go")
        await (ctx.receive() if resumed else ctx.now())
        await ctx.call(shop.email, to="a")

    run = one_phase(body).run("go").send("now").resume()
    assert ([one.reason for one in run.waiting], shop.ledger()) == (["approval"], ["email a"])


def test_an_attempt_that_was_lost_may_have_read_its_key():
    bank, refusals = {}, [None, ToolError("The bank is down.")]

    @tool(idempotent=True)
    def charge(context: ToolContext) -> str:
        if refusal := refusals and refusals.pop(0):
            raise refusal
        return bank.setdefault(context.idempotency_key, "Charged.")

    async def body(ctx):
        try:
            await ctx.call(charge)
        except ToolError:
            await ctx.receive()
            await ctx.call(charge)
        await ctx.receive()

    run = one_phase(body).run("go")
    # Put the row back as a kill just after the charge would have left it.
    lost = "UPDATE call SET status = 'started', effect = '', result = NULL WHERE id = '1.1'"
    run.store.write(
        lambda db: (db.execute(lost), db.execute("DELETE FROM call WHERE id = '1.2'"))
    ).result()
    assert "may have acted" in run.resume().send("now").resume().waiting[0].detail
    assert len(bank) == 1
