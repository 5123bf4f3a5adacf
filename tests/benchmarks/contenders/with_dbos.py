"""Best: the file is switched to WAL, and each process has its own executor id."""

import asyncio
import sqlite3
from contextlib import closing

from dbos import DBOS, SetWorkflowID


def configure(path, config, name):
    settings = {
        "name": "bench",
        "system_database_url": f"sqlite:///{path}/db",
        "log_level": "ERROR",
        "application_version": "1",
    }
    if config == "best":
        with closing(sqlite3.connect(path / "db", timeout=60)) as db:
            db.execute("PRAGMA journal_mode=WAL")
        settings["executor_id"] = name
    DBOS(config=settings)


def run(path, config, name, steps, work):
    configure(path, config, name)
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="loop")
    def loop():
        return len([step() for _ in range(steps)])

    DBOS.launch()
    with SetWorkflowID(name):
        loop()
    DBOS.destroy(destroy_registry=True)


async def many(path, config, runs, steps, work):
    configure(path, config, "many")
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="loop")
    async def loop():
        return len([await step() for _ in range(steps)])

    DBOS.launch()
    await asyncio.gather(*(loop() for _ in range(runs)))
