"""One measurement of agent turns, in a process of its own: WORKLOAD AGENT FOLDER PORT."""

import asyncio
import resource
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.agents import AGENTS
from tests.benchmarks.model_server import allow_many_connections
from tests.benchmarks.trial import finish


class Workload(NamedTuple):
    runs: int
    turns: int
    at_once: bool = True
    latency: float = 0


WORKLOADS = {
    "many": Workload(200, 3),
    "long": Workload(1, 100),
    "in_a_row": Workload(200, 3, at_once=False),
    "crowd": Workload(1000, 3, latency=1),
}


def clocks():
    return time.process_time(), time.perf_counter()


def report(work, began, answers):
    cpu, wall = (now - then for now, then in zip(clocks(), began, strict=True))
    assert answers == ["It is done."] * work.runs
    turns, peak = work.runs * work.turns, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    finish(cpu=cpu / turns, rate=turns / wall, megabytes=peak / 1024)


def main(workload, agent, folder, port):
    """The first run is not timed, so that lazy imports are done for all alike."""
    work, module = WORKLOADS[workload], import_module(f"tests.benchmarks.agents.{AGENTS[agent]}")
    where = Path(folder), f"http://127.0.0.1:{port}/{work.turns}/{work.latency}"
    allow_many_connections()

    async def at_once():
        async with module.concurrent(*where) as run:
            await run()
            began = clocks()
            report(work, began, await asyncio.gather(*(run() for _ in range(work.runs))))

    if work.at_once:
        asyncio.run(at_once())
    with module.sync(*where) as run:
        run()
        began = clocks()
        report(work, began, [run() for _ in range(work.runs)])


if __name__ == "__main__":
    main(*sys.argv[1:])
