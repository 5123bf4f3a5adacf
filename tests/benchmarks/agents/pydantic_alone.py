"""Pydantic AI with no durability, and the agent that its two durable forms share."""

from contextlib import asynccontextmanager, contextmanager

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from tests.benchmarks.agents import GOAL, INSTRUCTIONS, MAX_TOKENS, page
from tests.benchmarks.model_server import MODEL

UNLIMITED = UsageLimits(request_limit=None)


async def drain(ctx, events):
    """With a handler, the model's replies are streamed."""
    async for _ in events:
        pass


def make(url, tool=page, *capabilities):
    return Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url)),
        name="reader",
        instructions=INSTRUCTIONS,
        tools=[tool],
        model_settings={"max_tokens": MAX_TOKENS},
        capabilities=capabilities,
    )


@contextmanager
def sync(path, url):
    agent = make(url)
    yield lambda: agent.run_sync(GOAL, usage_limits=UNLIMITED, event_stream_handler=drain).output


@asynccontextmanager
async def concurrent(path, url):
    agent = make(url)

    async def run():
        return (await agent.run(GOAL, usage_limits=UNLIMITED, event_stream_handler=drain)).output

    yield run
