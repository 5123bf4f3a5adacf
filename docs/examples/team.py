"""An agent that is another's tool. Its calls and its cost belong to the same run.

agentrt start "Quote for 12 kettles at 39, less 15%" --agent docs/examples/team.py:seller
"""

from pydantic import BaseModel

from agentrt import Agent
from agentrt.tools.compute import calculate


class Total(BaseModel):
    amount: float
    working: str


accountant = Agent(
    [calculate],
    "Work out what is asked, with the calculator.",
    output=Total,
    verify=lambda total: total.amount >= 0 or "A total cannot be negative.",
    name="accountant",
    description="Works out prices and totals.",
)
seller = Agent([accountant], "You write short quotes. Leave all sums to the accountant.")
