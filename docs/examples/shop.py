"""A tool agent with an approval.

agentrt start "Refund order 1042" --agent docs/examples/shop.py:agent
"""

from agentrt import Agent, ToolError, tool

ORDERS = {"1042": {"item": "kettle", "paid": 39.0}}


@tool(idempotent=True)
def look_up(order: str) -> dict:
    """Find an order by its number."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool(approval=True)
def refund(order: str, amount: float) -> str:
    """Send money back to the customer."""
    return f"Refunded {amount:.2f} for order {order}."


agent = Agent([look_up, refund], "You handle refunds. Never refund more than was paid.")

if __name__ == "__main__":
    run = agent.run("Refund order 1042")
    while run.waiting and run.waiting[0].reason == "approval":
        call = run.waiting[0]
        if input(f"Allow {call.tool} {call.arguments}? [y/N] ") == "y":
            run.approve(call.call)
        else:
            run.deny(call.call, "Not this time.")
        run.resume()
    print(run.output or run)
