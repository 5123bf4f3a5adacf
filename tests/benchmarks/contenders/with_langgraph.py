"""Default: a list with a reducer, saved in the background. Best: DeltaChannel with no snapshots,
synced."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph


def extend(texts, writes):
    return texts + [text for write in writes for text in write]


def graph(config, steps, node, saver):
    channel = DeltaChannel(extend, snapshot_frequency=10**9) if config == "best" else operator.add

    class Log(TypedDict):
        texts: Annotated[list, channel]

    builder = StateGraph(Log).add_node("step", node).add_edge(START, "step")
    builder.add_conditional_edges(
        "step", lambda state: "step" if len(state["texts"]) < steps else END
    )
    return builder.compile(checkpointer=saver)


def options(config, name):
    return {
        "config": {"configurable": {"thread_id": name}, "recursion_limit": 10**6},
        "durability": "sync" if config == "best" else None,
    }


def run(path, config, name, steps, work):
    resuming = (path / name).exists()
    (path / name).touch()
    with SqliteSaver.from_conn_string(str(path / "db")) as saver:
        compiled = graph(config, steps, lambda state: {"texts": [work()]}, saver)
        compiled.invoke(None if resuming else {"texts": []}, **options(config, name))


async def many(path, config, runs, steps, work):
    async def node(state):
        return {"texts": [await work()]}

    async with AsyncSqliteSaver.from_conn_string(str(path / "db")) as saver:
        compiled = graph(config, steps, node, saver)
        await asyncio.gather(
            *(compiled.ainvoke({"texts": []}, **options(config, str(n))) for n in range(runs))
        )
