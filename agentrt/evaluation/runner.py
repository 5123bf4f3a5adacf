"""Runs cases side by side under one budget.

Each run's own ceiling is taken out of the total before it starts, and what it does not spend goes
back. So the total holds however the runs overlap, and across a crash.
"""

import asyncio
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from agentrt.core.definition import Definition
from agentrt.evaluation.cases import Case
from agentrt.runtime.options import Options
from agentrt.runtime.run import Run
from agentrt.runtime.runtime import default as runtime
from agentrt.store.records import RunRecord


def _spent(record: RunRecord | None) -> float:
    return record.cost + record.held_cost if record else 0.0


async def run_cases(
    machine: Definition[Any],
    cases: list[Case],
    name: str,
    total: float,
    parallel: int,
    options: Options,
    done: Callable[[], None],
) -> list[Run]:
    store = runtime.store(options.get("runs_dir"))
    # By content, so that adding a case or mending an expectation does not lose the others' runs.
    ids = [
        f"{name}-{sha256(repr((case.question, case.docs)).encode()).hexdigest()[:8]}"
        for case in cases
    ]
    queue = list(dict(zip(ids, cases, strict=True)).items())[::-1]
    free = total - sum(_spent(store.get(run_id)) for run_id, _ in queue)
    runs: dict[str, Run] = {}
    busy = 0

    async def work() -> None:
        nonlocal free, busy
        while queue:
            share = max(free, 0) / min(parallel - busy, len(queue))
            run_id, case = queue.pop()
            ceiling = _spent(store.get(run_id)) + share
            free, busy = free - share, busy + 1
            own: Options = {**options, "budget": ceiling, "docs": case.docs or options.get("docs")}
            runs[run_id] = await runtime.arun(machine, case.question, id=run_id, **own)
            free, busy = free + ceiling - _spent(runs[run_id].record), busy - 1
            done()

    workers = [asyncio.create_task(work()) for _ in range(min(parallel, len(queue)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            if not worker.cancelling():
                worker.cancel()
        await asyncio.wait(workers)  # each saves its run first
    return [runs[run_id] for run_id in ids]
