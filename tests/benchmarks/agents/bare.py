"""A loop around one client, with nothing stored: the limit."""

from contextlib import asynccontextmanager, contextmanager

import anthropic

from tests.benchmarks.agents import GOAL, INSTRUCTIONS, MAX_TOKENS, page
from tests.benchmarks.model_server import MODEL

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOL = {"name": "page", "description": page.__doc__, "input_schema": SCHEMA}
REQUEST = {"model": MODEL, "max_tokens": MAX_TOKENS, "system": INSTRUCTIONS, "tools": [TOOL]}


def answer(messages, reply):
    """The reply's text, or else None once the tool's result is added."""
    (block,) = reply.content
    if block.type == "text":
        return block.text
    result = {"type": "tool_result", "tool_use_id": block.id, "content": page(**block.input)}
    messages.append({"role": "assistant", "content": [block.to_dict()]})
    messages.append({"role": "user", "content": [result]})
    return None


@contextmanager
def sync(path, url):
    def run():
        messages = [{"role": "user", "content": GOAL}]
        while True:
            with client.messages.stream(**REQUEST, messages=messages) as stream:
                if text := answer(messages, stream.get_final_message()):
                    return text

    with anthropic.Anthropic(base_url=url) as client:
        yield run


@asynccontextmanager
async def concurrent(path, url):
    async def run():
        messages = [{"role": "user", "content": GOAL}]
        while True:
            async with client.messages.stream(**REQUEST, messages=messages) as stream:
                if text := answer(messages, await stream.get_final_message()):
                    return text

    async with anthropic.AsyncAnthropic(base_url=url) as client:
        yield run
