"""Best: the file is switched to WAL."""

import asyncio
import sqlite3
from contextlib import closing

from burr.core import ApplicationBuilder, Result, action, default, expr
from burr.core.persistence import SQLitePersister
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister


def builder(name, steps, step):
    return (
        ApplicationBuilder()
        .with_actions(step=action(reads=["texts"], writes=["texts"])(step), end=Result())
        .with_transitions(("step", "step", expr(f"len(texts) < {steps}")), ("step", "end", default))
        .with_identifiers(app_id=name)
    )


def prepare(path, config):
    with closing(sqlite3.connect(path / "db", timeout=60)) as db:
        db.execute(f"PRAGMA journal_mode={'WAL' if config == 'best' else 'DELETE'}")
    return str(path / "db")


def run(path, config, name, steps, work):
    def step(state):
        return state.append(texts=work())

    persister = SQLitePersister(prepare(path, config))
    persister.initialize()
    start = {
        "resume_at_next_action": True,
        "default_state": {"texts": []},
        "default_entrypoint": "step",
    }
    builder(name, steps, step).initialize_from(persister, **start).with_state_persister(
        persister
    ).build().run(halt_after=["end"])
    persister.cleanup()


async def many(path, config, runs, steps, work):
    async def step(state):
        return state.append(texts=await work())

    async def one(name):
        built = (
            builder(name, steps, step)
            .with_state(texts=[])
            .with_entrypoint("step")
            .with_state_persister(persister)
        )
        await (await built.abuild()).arun(halt_after=["end"])

    persister = await AsyncSQLitePersister.from_values(prepare(path, config))
    await persister.initialize()
    await asyncio.gather(*(one(str(n)) for n in range(runs)))
    await persister.cleanup()
