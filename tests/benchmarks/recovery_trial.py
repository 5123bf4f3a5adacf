"""CONTENDER FOLDER start|again. The process dies as soon as 1,000 runs are inside their step.

The second time, that is timed from opening the store, with the imports done.
"""

import asyncio
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.trial import finish

RUNS = 1000
entered, began = set(), []


async def work(name: str) -> None:
    entered.add(name)
    if len(entered) == RUNS:
        finish(seconds=time.perf_counter() - began[0])
    await asyncio.sleep(3600)


@dataclass(frozen=True)
class Job:
    name: str


async def with_agentrt(folder, start):
    from agentrt import DONE, Machine, Runtime, tool

    step = tool(work, idempotent=True)

    async def working(state, ctx):
        await ctx.call(step, name=state.name)
        return DONE, state

    job = Machine(Job, {working: [DONE]}, name="job")
    began.append(time.perf_counter())
    async with Runtime([job], runs_dir=folder, max_runs=RUNS) as runtime:
        await asyncio.gather(*(runtime.start(job, str(n)) for n in range(RUNS * start)))
        await asyncio.sleep(600)


async def with_dbos(folder, start):
    from dbos import DBOS

    from tests.benchmarks.contenders.with_dbos import configure

    began.append(time.perf_counter())
    configure(folder, "best", "one")
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="job")
    async def job(name):
        await step(name)

    DBOS.launch()
    for n in range(RUNS * start):
        await DBOS.start_workflow_async(job, str(n))
    await asyncio.sleep(600)


if __name__ == "__main__":
    contender, folder, when = sys.argv[1:]
    asyncio.run(globals()[f"with_{contender}"](Path(folder), when == "start"))
    sys.exit("Not all of the runs moved.")
