"""What the benchmark's figures rest on, as counts. No test here looks at a clock."""

import asyncio
import gc
import weakref

from agentrt import DONE, Machine
from agentrt.store.factory import open_store
from tests.benchmarks.beside_peers import size
from tests.benchmarks.contenders import ours
from tests.benchmarks.trial import PAYLOAD, text


def commits_of(store):
    statements = []
    store.transact(lambda db: db.set_trace_callback(lambda sql: statements.append(sql[:6])))
    statements.clear()
    return lambda: statements.count("COMMIT")


def test_one_synced_commit_a_step_and_a_file_near_its_payload(tmp_path):
    store = open_store(tmp_path)
    commits = commits_of(store)
    ours.run(tmp_path, "def", "r", 1000, text)
    assert commits() == 1002  # with the run's creation and its end
    assert [
        store.transact(lambda db, name=name: db.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("synchronous", "journal_mode")
    ] == [2, "wal"]
    assert size(tmp_path) <= 1.5 * 1000 * PAYLOAD


def test_concurrent_runs_commit_in_groups(tmp_path):
    async def work() -> str:
        return text()

    store = open_store(tmp_path)
    commits = commits_of(store)
    asyncio.run(ours.many(tmp_path, "async", 200, 5, work))
    assert commits() < 200 * 5 / 2


def test_no_earlier_state_waits_for_the_collector():
    seen = []

    async def step(state, ctx):
        seen.append(weakref.ref(state))
        alive = sum(one() is not None for one in seen)
        await ctx.sleep(0)
        return step if len(seen) < 20 else DONE, ours.Log(str(alive))

    gc.disable()
    try:
        assert Machine(ours.Log, {step: [step, DONE]}, output="goal").run("go").output == "1"
    finally:
        gc.enable()
