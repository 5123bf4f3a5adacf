import asyncio
import time
from dataclasses import dataclass, replace
from datetime import date

import pytest

from agentrt import (
    DONE,
    Agent,
    AgentrtError,
    Denied,
    InDoubt,
    Machine,
    ToolContext,
    ToolError,
    list_runs,
    open_run,
    tool,
)
from agentrt.core.errors import UsageError
from agentrt.history.observer import Observer
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import Box, one_phase
from tests.support.processes import until


@tool(idempotent=True)
async def echo(value: object) -> object:
    return value


def test_a_fan_out_runs_in_parallel_and_returns_in_order(database):
    arrived = []

    @tool(idempotent=True, timeout=30)
    async def meet(n: int) -> date:
        arrived.append(n)
        while len(arrived) < 4:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01 * (4 - n))
        return date(2027, 1, n)

    async def body(ctx):
        return [
            day.day
            for day in await ctx.gather(
                ctx.call(meet, n=n) for n in await ctx.model("Which?", output=list[int])
            )
        ]

    run = one_phase(body).run("go", model=ScriptedModel([[1, 2, 3, 4]]))
    assert (run.status, run.output, open_run(run.id).output) == (
        "done",
        [1, 2, 3, 4],
        [1, 2, 3, 4],
    )


def test_parallel_calls_are_bounded():
    now, most = [], []

    @tool(idempotent=True)
    async def work(n: int) -> None:
        now.append(n)
        most.append(len(now))
        await asyncio.sleep(0.01)
        now.remove(n)

    one_phase(lambda ctx: ctx.gather(ctx.call(work, n=n) for n in range(12))).run(
        "go", max_parallel=3
    )
    assert (len(most), max(most)) == (12, 3)


def test_it_works_sync_and_async_inside_a_running_loop():
    machine = one_phase(lambda ctx: ctx.ask("Name?"))

    async def notebook():
        first, second = machine.run("go"), await machine.arun("go")
        return first.resolve(result="A").resume().output, (
            await second.resolve(result="B").aresume()
        ).output

    assert asyncio.run(notebook()) == ("A", "B")


def test_cancelling_the_caller_saves_the_run():
    async def impatient():
        napping = asyncio.create_task(shop.napper.arun("600", id="nap"))
        while not shop.ledger():
            await asyncio.sleep(0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(napping, 0.1)

    asyncio.run(impatient())
    assert (open_run("nap").status, open_run("nap").alive) == ("interrupted", False)


def test_the_clock_and_sleep_are_durable():
    async def body(ctx):
        before = await ctx.now()
        await ctx.sleep(0.2)
        slept = (await ctx.now() - before).total_seconds()
        await ctx.ask("Go on?")
        return [before.timestamp(), slept]

    run = one_phase(body).run("go")
    paused = time.time()
    before, slept = run.resolve(result="yes").resume().output
    assert before < paused - 0.19 and slept >= 0.19


def test_other_branches_go_on_while_one_waits_and_a_live_owner_sees_the_answer(database):
    @tool(idempotent=True, timeout=30)
    def approve_from_elsewhere() -> None:
        while not open_run("r").waiting:
            time.sleep(0.01)
        open_run("r").approve()
        while not shop.ledger():
            time.sleep(0.01)

    run = one_phase(
        lambda ctx: ctx.gather(ctx.call(shop.refund, order="1"), ctx.call(approve_from_elsewhere))
    ).run("go", id="r")
    assert run.output == ["did refund 1", None]


def test_failures_and_denials_can_be_caught():
    @tool
    def broken() -> None:
        raise KeyError("x")

    async def body(ctx):
        caught = []
        for call in (lambda: ctx.call(broken), lambda: ctx.call(shop.refund, order="1")):
            try:
                await call()
            except (ToolError, Denied) as error:
                caught.append(str(error))
        return caught

    assert one_phase(body).run("go").deny(reason="No.").resume().output == [
        "broken failed: KeyError: 'x'\nIt may have taken effect before it failed.",
        "refund was denied: No.",
    ]


def test_a_bug_stops_the_run_with_its_place_and_finished_work_is_kept():
    divisor = 0

    async def body(ctx):
        await ctx.call(shop.email, to="a")
        return 1 / divisor

    run = one_phase(body).run("go")
    assert (
        run.status == "failed"
        and "ZeroDivisionError" in run.error
        and "test_machine.py line" in run.error
    )
    divisor = 2
    assert (run.resume().output, shop.ledger()) == (0.5, ["email a"])


@pytest.mark.parametrize("idempotent", [True, False])
def test_an_unhandled_tool_failure_does_not_trap_the_run(idempotent):
    answers = [ConnectionError("down"), "up"]

    @tool(idempotent=idempotent)
    def service() -> str:
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    run = one_phase(lambda ctx: ctx.call(service)).run("go")
    assert run.status == "failed" and "down" in run.error
    if not idempotent:
        assert [waiting.reason for waiting in run.resume().waiting] == ["in_doubt"]
        run.resolve(retry=True)
    assert run.resume().output == "up"


def test_an_idempotent_tool_can_have_retries():
    tries = []

    @tool(idempotent=True, retries=2)
    def third_time() -> int:
        tries.append(1)
        return 1 // (len(tries) // 3)

    assert one_phase(lambda ctx: ctx.call(third_time)).run("go").calls[0].attempts == 3


def test_a_side_effect_that_times_out_is_in_doubt():
    @tool(timeout=0.05, recover=lambda: None)
    def slow() -> dict:
        shop.act("", "slow")
        time.sleep(5)

    run = one_phase(lambda ctx: ctx.call(slow)).run("go").resume()
    until(shop.ledger)
    assert (run.status, run.waiting[0].reason, shop.ledger()) == ("waiting", "in_doubt", ["slow"])
    assert run.resolve(result={"id": 5}).resume().output == {"id": 5}


def test_an_unstorable_result_does_not_invite_a_repeat():
    run = one_phase(lambda ctx: ctx.call(tool(lambda: object(), name="odd"))).run("go")
    assert (run.waiting[0].reason, run.output) == ("in_doubt", None)
    assert "ran, but its result cannot be stored" in run.waiting[0].detail
    odd = tool(lambda: object(), name="odd")
    run = Agent([odd], model=shop.scripted(use(odd))).run("go")
    assert "ran, but its result cannot be stored" in run.output


@pytest.mark.parametrize(
    "value", [{"$": "a" * 32}, {"$list": ["", [1]]}, {"$dict": 1, "b": {"$text": None}}]
)
def test_data_that_looks_like_a_reference_stays_data(value):
    async def body(ctx):
        return [await ctx.call(echo, value=value), await ctx.ask("?")]

    assert one_phase(body).run("go").resolve(result="yes").resume().output == [value, "yes"]


def test_the_same_id_and_goal_continue_and_another_goal_is_refused(database):
    assert shop.mailer.run("go", id="job").output == shop.mailer.run("go", id="job").output
    with pytest.raises(UsageError, match="another goal"):
        shop.mailer.run("stop", id="job")
    assert (len(shop.ledger()), len(list_runs())) == (3, 1)


@dataclass(frozen=True)
class Count:
    n: int


def test_a_whole_state_can_start_a_run_and_steps_are_bounded():
    async def counting(state, ctx):
        return counting, replace(state, n=state.n + 1)

    run = Machine(Count, {counting: [counting, DONE]}, max_steps=5).run(Count(10))
    assert (run.status, run.state(), run.state(2)) == ("failed", {"n": 15}, {"n": 12})
    assert "max_steps=5" in run.error


def test_a_model_can_be_chosen_for_a_phase():
    async def cheap(state, ctx):
        return dear, replace(state, output=await ctx.model("?"))

    async def dear(state, ctx):
        return DONE, replace(state, output=state.output + await ctx.model("?"))

    machine = Machine(Box, {cheap: [dear], dear: [DONE]}, models={"cheap": ScriptedModel(["a"])})
    assert machine.run("go", model=ScriptedModel(["B"])).output == "aB"


@pytest.mark.parametrize(
    "options",
    [
        {"budget": -1},
        {"budget": float("nan")},
        {"max_parallel": 0},
        {"id": "../x"},
        {"id": "last"},
        {"id": "agentrt.db"},
        {"base_url": "localhost"},
        {"bugdet": 1},
        {"check": "true"},
        {"phase_models": {"nope": "none"}},
    ],
    ids=str,
)
def test_bad_options_are_refused_before_a_run_exists(options):
    with pytest.raises(AgentrtError):
        shop.napper.run("0", **options)
    assert list_runs() == []


@pytest.mark.parametrize("wrapping", ["group", "finally", "cause", "argument"])
def test_a_wrapped_timeout_is_still_in_doubt(wrapping):
    @tool(timeout=0.05)
    async def send() -> None:
        if wrapping == "group":
            raise ExceptionGroup("tasks", [InDoubt("who knows")])
        if wrapping == "argument":
            raise RuntimeError(TimeoutError())
        if wrapping == "cause":
            raise ConnectionError from TimeoutError()
        try:
            await asyncio.sleep(5)
        finally:
            raise ValueError("while closing")

    assert [
        waiting.reason for waiting in one_phase(lambda ctx: ctx.call(send)).run("go").waiting
    ] == ["in_doubt"]


def test_a_failure_that_was_answered_with_a_side_effect_stands():
    answers = [ConnectionError(), "up"]

    @tool(idempotent=True)
    def fetch() -> str:
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def body(ctx):
        await ctx.call(shop.email, to="lock")
        try:
            return await ctx.call(shop.email, to=await ctx.call(fetch))
        finally:
            await ctx.call(shop.email, to="unlock")

    run = one_phase(body).run("go", id="r").resume()
    assert "`open_run('r').fork(at=0)`" in run.error
    assert shop.ledger() == ["email lock", "email unlock"]
    assert run.fork(0).resume().output == "did email up"


def test_each_halt_stops_the_run_once():
    run = one_phase(lambda ctx: ctx.gather(ctx.halt("one"), ctx.halt("two"))).run("go")
    assert [run.error, run.resume().error, run.resume().status] == ["one", "two", "done"]


def test_a_failing_observer_or_cleanup_costs_nothing():
    class Clumsy(Observer):
        def committed(self, run, batch):
            raise RuntimeError

        def progress(self, what, done, total):
            raise BrokenPipeError

    @tool
    def act(context: ToolContext) -> str:
        context.progress("Acting", 1, 2)
        context.cleanup.callback(lambda: 1 / 0)
        return "done"

    assert (
        one_phase(lambda ctx: ctx.call(act)).run("go", observer=Clumsy()).refresh().output == "done"
    )


def test_what_people_approve_and_answer_is_not_masked():
    command = "echo a?key=1;echo${IFS}more"
    shell = tool(lambda line: line, name="shell", approval=True, preview=lambda line: line)
    run = one_phase(lambda ctx: ctx.gather(ctx.call(shell, line=command), ctx.ask("Which?"))).run(
        "go"
    )
    assert run.waiting[0].detail == command
    assert run.approve().resolve(result=command).resume().output == [command, command]


def test_a_number_that_could_not_be_read_back_is_refused():
    assert (
        "4,000 digits"
        in one_phase(lambda ctx: ctx.call(tool(lambda: 10**5000, name="big")))
        .run("go")
        .waiting[0]
        .detail
    )


def test_a_phase_cannot_call_a_tool_behind_the_journals_back():
    async def direct(ctx):
        shop.refund("1")

    assert "ctx.call(refund" in one_phase(direct).run("go").error
    assert shop.ledger() == []
