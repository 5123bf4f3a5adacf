from contextlib import asynccontextmanager, contextmanager

from agentrt.integrations.pydantic_ai import Durability, durable
from tests.benchmarks.agents import GOAL, page, pydantic_alone
from tests.benchmarks.agents.ours import CEILINGS


def make(url, tool=page):
    agent = pydantic_alone.make(url, tool, Durability())
    return durable(agent, usage_limits=pydantic_alone.UNLIMITED)


@contextmanager
def sync(path, url):
    agent = make(url)
    yield lambda: agent.run(GOAL, runs_dir=path, **CEILINGS).output


@asynccontextmanager
async def concurrent(path, url):
    agent = make(url)

    async def run():
        return (await agent.arun(GOAL, runs_dir=path, **CEILINGS)).output

    yield run


def once(path, url, tool):
    """One run with a fixed id, which a second process takes up."""
    run = make(url, tool).run(GOAL, id="once", runs_dir=path, **CEILINGS)
    return run.waiting[0].reason if run.waiting else run.status
