"""The programs whose runs are in tests/data/format-3-open.db. They must not change."""

import asyncio
from dataclasses import dataclass

import pydantic_ai
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from agentrt import Agent, InDoubt, tool, workflow
from agentrt.integrations.pydantic_ai import Durability, durable
from agentrt.models import Message, Reply
from agentrt.testing import ScriptedModel, use
from tests.support import shop


@workflow
async def tasks(goal: str, ctx) -> list[str]:
    async def one(name):
        await asyncio.to_thread(name.upper)
        await ctx.call(shop.email, to=name)
        return await ctx.call(shop.refund, order=name)

    async with asyncio.TaskGroup() as group:
        first = group.create_task(one("a"))
        await asyncio.to_thread(len, goal)
        second = group.create_task(ctx.call(shop.charge))
    others = [await ended for ended in asyncio.as_completed([one("b")])]
    return [first.result(), second.result()[:10], *others]


@workflow
async def timers(goal: str, ctx) -> str:
    await ctx.now()
    await asyncio.sleep(0.01)
    await ctx.call(shop.email, to="before")
    winner, _ = await ctx.first(ctx.receive("never"), ctx.sleep(60))
    try:
        async with asyncio.timeout(0.01):
            await ctx.ask("Still there?")
    except TimeoutError:
        return await ctx.call(shop.email, to=f"after {winner}")


@workflow
async def deadline(goal: str, ctx) -> str:
    try:
        return await ctx.receive("accept", timeout=60)
    except TimeoutError:
        return "expired"


@dataclass
class Payment:
    amount: float


@workflow
async def messages(goal: str, ctx) -> float:
    first = await ctx.receive("paid", type=Payment)
    await ctx.call(shop.email, to="receipt")
    await ctx.receive("go")
    return first.amount + (await ctx.receive("paid", type=Payment)).amount


support = Agent(
    shop.TOOLS,
    name="support",
    model=shop.scripted(use("email", to="s"), use("email", to="s"), use("refund", order="s")),
)


@workflow
async def children(goal: str, ctx) -> list[str]:
    await ctx.run(greeting, "first")
    return list(await asyncio.gather(ctx.run(support, "Help."), ctx.run(greeting, "second")))


@workflow
async def greeting(name: str, ctx) -> str:
    return await ctx.call(shop.email, to=name)


def _chat(request):
    last = request.messages[-1]
    if last.text == "Refund.":
        return use("refund", order="t")
    return " | ".join(one.text for one in request.messages if one.role == "user" and one.text)


chat = Agent(shop.TOOLS, name="chat", model=ScriptedModel(_chat))


@workflow
async def clean_up(goal: str, ctx) -> str:
    try:
        await ctx.call(shop.email, to="hold")
        return await ctx.receive("never")
    finally:
        await ctx.call(shop.refund, order="undo")


@tool
def wire() -> str:
    """Send money, and lose the reply."""
    raise InDoubt("The line went dead.")


@workflow
async def doubt(goal: str, ctx) -> str:
    return await ctx.call(wire)


_REFUSAL = Reply(Message("assistant"), "refusal", detail="refusal")
_clerk = Agent(shop.TOOLS, name="clerk", model=ScriptedModel([use("email", to="c"), _REFUSAL]))
repeats = Agent(
    [_clerk, shop.email],
    name="repeats",
    model=shop.scripted(*[use("clerk", task="Mail.")] * 2, *(use("email", to=n) for n in "xyx")),
)


def _pydantic_agent(name, *turns):
    def reply(messages, info):
        turn = sum(message.kind == "response" for message in messages)
        calls = [ToolCallPart(*turns[turn], tool_call_id=f"c{turn}")] if turn < len(turns) else []
        return ModelResponse(calls or [TextPart("Done.")])

    agent = pydantic_ai.Agent(
        FunctionModel(reply), name=name, system_prompt="Be brief.", capabilities=[Durability()]
    )

    @agent.tool_plain
    def email(to: str) -> str:
        return shop.act(to, f"email {to}")

    @agent.tool_plain(requires_approval=True)
    def refund(order: str) -> str:
        return shop.act(order, f"refund {order}")

    return agent


_EMAIL, _REFUND = ("email", {"to": "p"}), ("refund", {"order": "p"})
pydantic = durable(_pydantic_agent("pydantic", _EMAIL, _REFUND))
pydantic_repeat = durable(_pydantic_agent("pydantic_repeat", _EMAIL, _EMAIL, _REFUND))
_inner = _pydantic_agent("inner", _EMAIL)


@workflow
async def pydantic_inside(goal: str, ctx) -> str:
    return await ctx.ask("Send?", proposal=(await _inner.run(goal)).output)
