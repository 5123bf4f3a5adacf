"""`create_agent` on LangGraph's SQLite saver, with each checkpoint synced."""

from contextlib import asynccontextmanager, contextmanager
from uuid import uuid4

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.benchmarks.agents import GOAL, INSTRUCTIONS, MAX_TOKENS, page
from tests.benchmarks.model_server import MODEL


def make(url, saver):
    model = ChatAnthropic(model=MODEL, base_url=url, max_tokens=MAX_TOKENS, streaming=True)
    return create_agent(model, [page], system_prompt=INSTRUCTIONS, checkpointer=saver)


def arguments():
    config = {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 10**6}
    return {"input": {"messages": [("user", GOAL)]}, "config": config, "durability": "sync"}


@contextmanager
def sync(path, url):
    with SqliteSaver.from_conn_string(str(path / "db")) as saver:
        agent = make(url, saver)
        yield lambda: agent.invoke(**arguments())["messages"][-1].text


@asynccontextmanager
async def concurrent(path, url):
    async def run():
        return (await agent.ainvoke(**arguments()))["messages"][-1].text

    async with AsyncSqliteSaver.from_conn_string(str(path / "db")) as saver:
        agent = make(url, saver)
        yield run
