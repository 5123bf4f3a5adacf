"""The programs whose runs are in tests/data/format-1-open.db. They must not change."""

import os
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from agentrt import DONE, Agent, Machine, tool
from agentrt.testing import ScriptedModel, use
from tests.support import shop

TOKEN = "made-up-token-5f2b81"


class Receipt(BaseModel):
    order: str
    total: float


@tool(idempotent=True)
def look_up(order: str, copies: int = 1) -> Receipt:
    """Find an order."""
    return Receipt(order=order * copies, total=39)


helper = Agent(
    shop.TOOLS,
    name="helper",
    model=shop.scripted(use("email", to="h"), use("email", to="h"), use("refund", order="h")),
)
manager = Agent(
    [look_up, shop.email, shop.refund, helper],
    "You manage a shop.",
    output=Receipt,
    verify=lambda receipt: receipt.total > 0,
)
MANAGERS_TURNS = [
    [use(look_up, order="7", copies=9000), use("email", to="a")],
    use("email", to="a"),
    [use("email", to="b"), use("refund", order="7"), use("helper", task="Help.")],
    {"order": "7", "total": 39},
]


@tool
def sign_in(token: str) -> str:
    return shop.act("", f"sign in {token}")


@tool(approval=True)
def book(at: datetime, fee: Decimal, rooms: set[str], memo: bytes, receipt: Receipt) -> str:
    return shop.act("", f"book {at} {fee} {sorted(rooms)} {memo} {receipt.total}")


@dataclass(frozen=True)
class Trip:
    goal: str
    receipts: tuple[Receipt, ...] = ()
    output: str = ""


async def pricing(state, ctx):
    await ctx.now()
    await ctx.sleep(0)
    orders = await ctx.model("Which orders?", output=list[str])
    return booking, replace(
        state, receipts=await ctx.gather(ctx.call(look_up, order=order) for order in orders)
    )


async def booking(state, ctx):
    await ctx.call(sign_in, token=os.environ["TRIP_TOKEN"])
    booked, answer = await ctx.gather(
        ctx.call(
            book,
            at=datetime(2027, 3, 25, 9, tzinfo=ZoneInfo("Europe/Berlin")),
            fee=Decimal("1.10"),
            rooms={"b", "a"},
            memo=b"a\0b",
            receipt=state.receipts[0],
        ),
        ctx.ask("Tell them?", proposal="Yes."),
    )
    return DONE, replace(state, output=f"{booked}. {answer}")


trip = Machine(Trip, {pricing: [booking], booking: [DONE]}, model=ScriptedModel([["7", "8"]]))
