"""An order that waits for its payment, has a large one approved, and is refunded if it fails.

agentrt worker --agent docs/examples/orders.py:orders
agentrt start "a piano" --agent docs/examples/orders.py:orders --id order:7 --detach
agentrt send order:7 '{"amount": 4000}' --topic paid --key webhook-123
agentrt approve order:7
"""

from dataclasses import dataclass, replace

from agentrt import DONE, Context, Denied, Machine, ToolError, tool

DAY = 86_400


@dataclass(frozen=True)
class Payment:
    amount: float


@dataclass(frozen=True)
class Order:
    item: str
    days: float = 3  # to pay, and for each person to approve
    paid: float = 0
    output: str = ""


@tool
def ship(item: str) -> None:
    """Hand it to the carrier."""
    if "fragile" in item:
        raise ToolError("The carrier will not take it.")
    print(f"Shipped {item}", flush=True)


@tool
def refund(amount: float) -> None:
    """Send the money back."""
    print(f"Refunded {amount:g}", flush=True)


async def paying(order: Order, ctx: Context):
    try:
        payment = await ctx.receive("paid", type=Payment, timeout=order.days * DAY)
    except TimeoutError:
        return DONE, replace(order, output="never paid")
    return fulfilling, replace(order, paid=payment.amount)


async def fulfilling(order: Order, ctx: Context):
    shipped = False
    try:
        if order.paid > 1000:
            await approval(order, ctx)
        await ctx.call(ship, item=order.item)
        shipped = True
    except (ToolError, Denied):
        pass
    finally:  # also if the run is cancelled
        if not shipped:
            await ctx.call(refund, amount=order.paid)
    return DONE, replace(order, output="shipped" if shipped else "refunded")


async def approval(order: Order, ctx: Context) -> None:
    try:
        await ctx.ask(f"Clerk: ship {order.item}?", proposal="yes", timeout=order.days * DAY)
    except TimeoutError:
        await ctx.ask(f"Manager: ship {order.item}? The clerk did not say.", proposal="yes")


orders = Machine(Order, {paying: [fulfilling, DONE], fulfilling: [DONE]}, name="orders")
