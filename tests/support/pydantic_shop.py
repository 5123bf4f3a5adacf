"""A user's Pydantic AI agent. Its model's address is in ANTHROPIC_BASE_URL."""

import os

from pydantic_ai import Agent

from agentrt.integrations.pydantic_ai import Durability, durable
from tests.support import shop

MODEL = "anthropic:claude-sonnet-5-5"


def make(model=MODEL, durability=None, **options):
    capabilities = [*options.pop("capabilities", ()), durability or Durability(idempotent=["look"])]
    agent = Agent(model, name="pydantic", capabilities=capabilities, **options)

    @agent.instructions
    def today() -> str:
        return f"It is {os.environ.get('TODAY', 'Monday')}."

    @agent.tool_plain
    def email(to: str) -> str:
        return shop.act(to, f"email {to}")

    @agent.tool_plain(requires_approval=True)
    def refund(order: str, amount: float) -> str:
        return shop.act(order, f"refund {order} {amount:g}")

    @agent.tool_plain
    async def look(order: str) -> dict:
        return {"order": order}

    return agent


def support():
    return durable(make())
