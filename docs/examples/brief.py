"""A machine of your own, with a fan-out.

agentrt start "Late orders: 1042 and 1077" --agent docs/examples/brief.py:brief
"""

from dataclasses import dataclass, replace

from agentrt import DONE, Context, Machine, tool


@tool(idempotent=True)
async def look_up(order: str) -> dict:
    """Find an order by its number."""
    return {"order": order, "status": "shipped" if order == "1042" else "packing"}


@dataclass(frozen=True)
class Brief:
    topic: str
    notes: tuple[dict, ...] = ()
    draft: str = ""


async def gathering(state: Brief, ctx: Context):
    orders = await ctx.model(f"Order numbers in: {state.topic}", output=list[str])
    notes = await ctx.gather(ctx.call(look_up, order=order) for order in orders)
    return writing, replace(state, notes=notes)


async def writing(state: Brief, ctx: Context):
    draft = await ctx.model(f"Write a brief from {state.notes}")
    return DONE, replace(state, draft=draft)


brief = Machine(Brief, {gathering: [writing], writing: [DONE]}, output="draft")
