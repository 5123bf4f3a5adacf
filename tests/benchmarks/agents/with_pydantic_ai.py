"""With `DBOSDurability`, on DBOS at its best. The tool is a step, so that it is recorded too."""

from contextlib import asynccontextmanager, contextmanager

from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from tests.benchmarks.agents import GOAL, INSTRUCTIONS, MAX_TOKENS, page
from tests.benchmarks.contenders.with_dbos import configure
from tests.benchmarks.model_server import MODEL

UNLIMITED = UsageLimits(request_limit=None)


async def drain(ctx, events):
    """With a handler, the model's replies are streamed."""
    async for _ in events:
        pass


def make(path, url):
    configure(path, "best", "agents")
    return Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url)),
        name="reader",
        instructions=INSTRUCTIONS,
        tools=[DBOS.step(name="page")(page)],
        model_settings={"max_tokens": MAX_TOKENS},
        capabilities=[DBOSDurability(event_stream_handler=drain)],
    )


@contextmanager
def sync(path, url):
    agent = make(path, url)

    @DBOS.workflow(name="run")
    def run():
        return agent.run_sync(GOAL, usage_limits=UNLIMITED).output

    DBOS.launch()
    yield run


@asynccontextmanager
async def concurrent(path, url):
    agent = make(path, url)

    @DBOS.workflow(name="run")
    async def run():
        return (await agent.run(GOAL, usage_limits=UNLIMITED)).output

    DBOS.launch()
    yield run
