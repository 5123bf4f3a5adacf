from contextlib import asynccontextmanager, contextmanager

from agentrt import Agent, tool
from tests.benchmarks.agents import GOAL, INSTRUCTIONS, MAX_TOKENS, page
from tests.benchmarks.model_server import MODEL

agent = Agent([tool(page)], INSTRUCTIONS, model=MODEL, max_turns=1000, max_tokens=MAX_TOKENS)
CEILINGS = {"budget": 1000, "token_budget": 10**9}


@contextmanager
def sync(path, url):
    yield lambda: agent.run(GOAL, runs_dir=path, base_url=url, **CEILINGS).output


@asynccontextmanager
async def concurrent(path, url):
    async def run():
        return (await agent.arun(GOAL, runs_dir=path, base_url=url, **CEILINGS)).output

    yield run
