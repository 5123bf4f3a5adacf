"""Commits of runs that share an event loop."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from agentrt import threads
from agentrt.history.observer import Observer
from agentrt.pool import Pool
from agentrt.store.factory import open_store
from agentrt.store.statements import Commit
from agentrt.threads import post
from tests.support.machines import one_phase

machine = one_phase(lambda ctx: ctx.sleep(0))


def test_each_observer_is_told_in_its_own_callers_context():
    caller, heard = ContextVar("agentrt.caller"), set()

    class Listener(Observer):
        def committed(self, run, batch):
            heard.add((run.id, caller.get()))

    async def one(name):
        caller.set(name)
        await machine.arun("go", id=name, observer=Listener())

    async def several():
        await asyncio.gather(*map(one, "abc"))

    asyncio.run(several())
    assert heard == {(name, name) for name in "abc"}


def test_a_commit_that_cannot_be_handed_over_ends_the_run_resumably(monkeypatch):
    store = open_store()
    write = store.write

    def no_thread(job, **options):
        if isinstance(job, Commit):
            raise RuntimeError("can't start new thread")
        return write(job, **options)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
        patch.setattr(store, "write", no_thread)
        asyncio.run(machine.arun("go", id="r"))
    assert machine.resume("r").status == "done"


def test_a_receiver_that_raises_does_not_cost_the_others_their_results():
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda *_: None)
        post(loop, lambda value: 1 / value, 0)
        post(loop, (second := loop.create_future()).set_result, "arrived")
        return await asyncio.wait_for(second, 10)

    assert asyncio.run(main()) == "arrived"


def test_a_pool_with_a_limit_queues_the_rest_and_works_after_its_threads_have_left(monkeypatch):
    monkeypatch.setattr("agentrt.pool.IDLE_SECONDS", 0.05)
    pool, gate = Pool(most=2), threading.Event()

    def held():
        gate.wait(60)
        return threading.current_thread()

    async def burst():
        gate.clear()
        jobs = [threads.in_thread(held, pool=pool) for _ in range(20)]
        gate.set()
        return set(await asyncio.wait_for(asyncio.gather(*jobs), 60))

    for _ in range(2):
        used = asyncio.run(burst())
        assert len(used) <= 2
        for thread in used:
            thread.join(60)
