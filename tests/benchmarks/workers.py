"""`make bench-workers`: runs a second through Temporal and PostgreSQL, for 1, 2 and 3 workers."""

import asyncio
import os
import signal
import tempfile
import time

from agentrt.store.factory import open_store
from tests.support.cluster import Job, Workers, job
from tests.support.processes import until
from tests.support.servers import Postgres, Temporal

RUNS = 180


def rate(postgres, temporal, count, seconds):
    os.environ["AGENTRT_DATABASE_URL"] = postgres.new_database()
    store = open_store()

    async def submit():
        for n in range(RUNS):
            await job.arun(Job(str(n), seconds), detach=True, **workers.options)

    with Workers(temporal) as workers:
        asyncio.run(submit())
        for _ in range(count):  # held back, so that all begin together
            workers.start().send_signal(signal.SIGSTOP)
        began = time.time()
        for process in workers.processes:
            process.send_signal(signal.SIGCONT)
        until(
            lambda: (
                time.sleep(0.2)
                or store.query("SELECT count(*) FROM run WHERE status = 'done'") == [(RUNS,)]
            ),
            600,
        )
        return RUNS / (time.time() - began)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Temporal() as temporal:
        os.chdir(folder)
        for seconds in (1.0, 0.0):
            rates = [f"{rate(postgres, temporal, count, seconds):.1f}" for count in (1, 2, 3)]
            print(
                f"{seconds:g} s of latency a step: {', '.join(rates)} runs/s for 1, 2, 3 workers",
                flush=True,
            )
