"""Made-up programs that break the manual's rules. EXAMPLES in the environment asks for more.

Each is refused before any effect, or makes each of its effects once wherever it is stopped.
"""

import asyncio
import os
import random
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import tenacity
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agentrt import Agent, ChildError, Denied, ToolContext, ToolError, tool, workflow
from agentrt.testing import crash_everywhere, use
from tests.support import shop

QUICK = settings(max_examples=int(os.environ.get("EXAMPLES", 2)), phases=[Phase.generate])
FAILURES = (ToolError, ChildError, Denied)
world, keys = [], set()


def reset():
    world.clear()
    keys.clear()


def deny_repeats(run, waiting):
    run.deny(waiting.call, "Once is enough.")


# A class that no list can have heard of, on any base, perhaps reworded.
errors = st.tuples(
    st.from_regex(r"[A-S][a-z]{4,8}", fullmatch=True),
    st.sampled_from([Exception, BaseException, OSError, ValueError, RuntimeError, LookupError]),
    st.booleans(),
)


def paying(error, keyed):
    """A tool that acts, and then raises this error if there is one."""

    async def pay(to: str, context: ToolContext) -> str:
        if not keyed or context.idempotency_key not in keys:
            keys.add(context.idempotency_key)
            world.append(to)
        if not error:
            return f"paid {to}"
        name, base, is_reworded = error
        raised = type(name, (base,), {})("It broke.")
        if is_reworded:
            raise ToolError("The bank failed.") from raised
        raise raised

    return tool(pay, idempotent=keyed)


@tool(idempotent=True)
async def ship() -> None:
    raise ToolError("Nothing is in stock.")


async def block(ctx, pay, to):
    await ctx.call(pay, to=to)
    await ctx.call(ship)


async def retried(how, ctx, pay, to):
    """Try to pay and then ship, twice."""

    @workflow
    async def child(to: str, ctx) -> None:
        await block(ctx, pay, to)

    agent = Agent([pay], name="clerk", model=shop.scripted(use("pay", to=to)))
    attempt = {
        "loop": lambda: block(ctx, pay, to),
        "task": lambda: asyncio.create_task(block(ctx, pay, to)),
        "child": lambda: ctx.run(child, to),
        "agent": lambda: ctx.run(agent, "Pay."),
        "sub-agent": lambda: ctx.call(agent.as_tool(), task="Pay."),
    }
    if how == "tenacity":
        retry = tenacity.retry(
            stop=tenacity.stop_after_attempt(2), wait=tenacity.wait_random(0, 0.01)
        )
        with suppress(tenacity.RetryError):
            return await retry(block)(ctx, pay, to)
    for _ in range(2 * (how in attempt)):
        with suppress(*FAILURES):
            await attempt[how]()


@pytest.mark.parametrize("how", ["loop", "task", "tenacity", "child", "agent", "sub-agent"])
@QUICK
@given(errors | st.none(), st.booleans(), st.integers(0, 99))
def test_a_retry_after_any_error_pays_once_wherever_it_is_stopped(how, error, keyed, seed):
    pay = paying(error, keyed)

    @workflow
    async def order(goal: str, ctx) -> None:
        await retried(how, ctx, pay, "ann")

    def effects():
        assert world == ["ann"]

    report = crash_everywhere(
        order, "go", seed=seed, answer=deny_repeats, reset=reset, effects=effects
    )
    assert (report.problems, report.crashes > 5) == ([], True)


@settings(QUICK, max_examples=12 * QUICK.max_examples)
@given(st.permutations("abcd"), st.integers(1, 3), st.booleans(), st.booleans())
def test_a_loop_whose_order_changes_gives_no_call_anothers_result(order, stop, keyed, together):
    pay, names = paying(None, keyed), list("abcd")

    @workflow
    async def payroll(goal: str, ctx) -> dict[str, str]:
        async def one(number, name):
            if number == stop:
                await ctx.receive()
            return name, await ctx.call(pay, to=await ctx.model(name))

        parts = [one(*pair) for pair in enumerate(names)]
        try:
            return dict(await ctx.gather(parts) if together else [await part for part in parts])
        finally:
            [part.close() for part in parts if not together]

    reset()
    run = payroll.run("go", model=shop.ScriptedModel(lambda request: request.messages[0].text))
    before, names[:] = list(world), order
    if run.send("go").resume().status == "done":
        assert (run.output, sorted(world)) == ({n: f"paid {n}" for n in "abcd"}, list("abcd"))
    else:
        assert ("no longer asks for call" in run.error, world) == (True, before)


IMPURE = [
    time.time,
    random.random,
    uuid.uuid4,
    lambda: Path("note").write_text("x"),
    lambda: os.system("touch note"),
]


@settings(QUICK, max_examples=12 * QUICK.max_examples)
@given(
    st.sampled_from(IMPURE),
    st.lists(st.sampled_from(["task", "gather", "thread", "child", "catch", "wait"]), max_size=3),
)
def test_an_impure_phase_is_refused_before_its_effect_however_deep_it_lies(impure, wrappers):
    pay = paying(None, True)

    async def nested(ctx, wrappers, make=impure):
        match wrappers[:1]:
            case []:
                await ctx.call(pay, to=str(make()))
            case ["task"]:
                await asyncio.create_task(nested(ctx, wrappers[1:], make))
            case ["gather"]:
                await ctx.gather(nested(ctx, wrappers[1:], make), ctx.now())
            case ["thread"]:
                made = await asyncio.to_thread(make)
                await nested(ctx, wrappers[1:], lambda: made)
            case ["child"]:
                await ctx.run(running(wrappers[1:], make), "go")
            case ["catch"]:
                with suppress(BaseException):
                    await nested(ctx, wrappers[1:], make)
            case ["wait"]:
                await asyncio.sleep(0.001)
                await nested(ctx, wrappers[1:], make)

    def running(wrappers, make):
        @workflow
        async def careless(goal: str, ctx) -> None:
            await nested(ctx, wrappers, make)

        return careless

    reset()
    run = running(wrappers, impure).run("go")
    for _ in range(2):
        assert ("The phase " in str(run.error), world, Path("note").exists()) == (True, [], False)
        run.resume()
