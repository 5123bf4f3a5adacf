"""One measurement in a process of its own: trial.py WORK CONTENDER FOLDER STEPS [NAME]."""

import asyncio
import base64
import json
import os
import resource
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from tests.benchmarks.contenders import CONFIGS

PAYLOAD = 2048
RUNS, LATENCY = 1000, 0.1


def text() -> str:
    return base64.b64encode(os.urandom(PAYLOAD * 3 // 4)).decode()


def finish(**result):
    print(json.dumps(result), flush=True)
    os._exit(0)


def main(kind, contender, folder, steps, name="run"):
    module, config = CONFIGS[contender]
    module, path, steps, marks = (
        import_module(f"tests.benchmarks.contenders.{module}"),
        Path(folder),
        int(steps),
        [],
    )

    def work() -> str:
        marks.append((time.process_time(), time.time()))
        if kind == "resume" or (kind == "crash" and len(marks) > steps):
            finish(seconds=time.time() - opened)
        return text()

    async def slow_work() -> str:
        await asyncio.sleep(LATENCY)
        return text()

    with tempfile.TemporaryDirectory() as elsewhere:  # so that lazy imports are done, for all alike
        module.run(Path(elsewhere), config, "warm-up", 2, text)
    if kind == "together":  # wait until every process has done its imports
        print(flush=True)
        sys.stdin.readline()
    opened = time.time()
    if kind == "many":
        asyncio.run(module.many(path, config, RUNS, steps, slow_work))
        finish(
            rate=RUNS * steps / (time.time() - opened),
            megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )
    module.run(path, config, name, steps + 2 * (kind in ("crash", "resume")), work)
    # From the first step on: start-up is measured apart. Work left for the end still counts.
    cpu = [mark[0] for mark in marks] + [time.process_time()]
    finish(
        cpu=(cpu[-1] - cpu[0]) / steps,
        curve=[(cpu[n + 100] - cpu[n]) / 100 for n in range(0, steps - 99, 100)],
        first=marks[0][1],
        last=time.time(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
