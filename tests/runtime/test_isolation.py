"""One run cannot hurt another or hang, and nothing goes on behind a caller's back."""

import asyncio
import contextvars
import decimal
import os
import signal
import threading
import time
from dataclasses import replace

import pytest

from agentrt import Agent, Runtime, open_run, tool, workflow
from agentrt.core.errors import StoreError
from agentrt.runtime import local_queue
from agentrt.store.factory import open_store
from agentrt.store.records import Batch, CallRecord
from agentrt.store.statements import Commit
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import one_phase


class Abort(BaseException):
    pass


def test_an_exception_from_a_signal_handler_stops_the_run_before_it_leaves():
    @tool(idempotent=True)
    async def slow() -> None:
        os.kill(os.getpid(), signal.SIGUSR1)
        await asyncio.sleep(60)

    def handler(*_):
        raise Abort

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(Abort):
            one_phase(lambda ctx: ctx.call(slow)).run("go", id="r")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (open_run("r").status, open_run("r").alive) == ("interrupted", False)


def test_a_row_that_cannot_be_written_fails_only_its_own_commit(database):
    runs = [one_phase(lambda ctx: ctx.receive()).run("go").record for _ in range(3)]
    store, began, release = open_store(), threading.Event(), threading.Event()
    store.write(lambda db: (began.set(), release.wait(60)))  # so that the rest make one group
    began.wait(60)
    call = CallRecord(step=1, id="1.9", digest="d", kind="sleep", name="sleep", request="{}")
    rows = [call, replace(call, note=None), call]
    writes = [
        store._writer.submit(store._write_group, Commit(run, Batch(calls=[row])), here=False)
        for run, row in zip(runs, [replace(one, takes=one.note) for one in rows], strict=True)
    ]
    broken = store.write(lambda db: (db.execute("DELETE FROM call"), db.execute("No SQL.")))
    release.set()
    assert [type(write.exception()) for write in (*writes, broken)] == [type(None), StoreError] * 2
    assert [len(store.calls(run)) for run in runs] == [2, 1, 2]


def test_a_sleep_of_nan_is_refused_at_its_line():
    error = one_phase(lambda ctx: asyncio.sleep(float("nan"))).run("go").error
    assert "nan" in error.lower()


@pytest.mark.parametrize("where", ["tool", "sync tool", "model", "phase"])
def test_a_base_exception_fails_the_run_by_name(where):
    def abort(*_):
        raise Abort("No.")

    async def awaited():
        abort()

    async def body(ctx):
        if where == "model":
            await ctx.model("Hi.", model=ScriptedModel(abort))
        elif where != "phase":
            await ctx.call(
                tool(awaited if where == "tool" else lambda: abort(), name="t", idempotent=True)
            )
        abort()

    run = one_phase(body).run("go")
    assert (run.status, "Abort" in run.error) == ("failed", True)


def test_a_loop_that_starts_tasks_eagerly_changes_nothing():
    def factory(loop, coroutine, **options):
        made.append(coroutine.__qualname__)
        eager = getattr(asyncio, "eager_task_factory", None)  # from Python 3.12
        return eager(loop, coroutine, **options) if eager else asyncio.Task(coroutine, **options)

    async def body(ctx):
        await asyncio.gather(ctx.now(), ctx.uuid(), ctx.call(shop.email, to="a"))
        return await ctx.run(shop.mailer, "go")

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        async with Runtime([machine]) as runtime:
            return await (await runtime.start(machine, "go")).wait(60)

    made, machine = [], one_phase(body)
    assert asyncio.run(main()).waiting[0].detail.startswith("This repeats")
    assert [name for name in made if name.startswith(("Scheduler", "Driver"))] == []


@pytest.mark.parametrize("how", ["queued", "answered", "child answered", "cancelled"])
def test_a_run_that_is_ready_is_taken_after_the_clock_has_stepped_back(how, skip_time, database):
    child = one_phase(lambda ctx: ctx.ask("Well?", proposal="Yes."))

    @workflow
    async def job(goal: str, ctx) -> None:
        if how != "queued":
            await (ctx.run(child, "go") if "child" in how else ctx.ask("Well?", proposal="Yes."))

    run = job.run("go", detach=how == "queued")
    skip_time(60)
    if how != "queued":
        run.cancel(detach=True) if how == "cancelled" else run.approve()
    skip_time(-3600)
    with Runtime([job]):
        assert run.wait_sync(30).record.finished


def test_a_tool_never_sees_the_context_variables_of_whoever_started_its_run(caplog):
    tenant = contextvars.ContextVar("own_tenant", default="nobody")
    look = tool(lambda: f"{tenant.get()} {decimal.getcontext().prec}", name="look", idempotent=True)

    def request():
        tenant.set("acme")
        decimal.setcontext(decimal.Context(prec=5))
        return Agent([look], model=shop.scripted(use(look))).run("go")

    assert contextvars.copy_context().run(request).output == "nobody 5"
    assert "'own_tenant' is set where a run starts" in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_a_run_while_a_thread_of_its_parent_is_reading_one(monkeypatch):
    run = one_phase(lambda ctx: ctx.now()).run("go")
    began, release, steps = threading.Event(), threading.Event(), run.store.steps
    monkeypatch.setattr(run.store, "steps", lambda *_: (began.set(), release.wait(60)))
    threading.Thread(target=lambda: run.steps).start()
    began.wait(60)
    run.store.steps = steps
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        os._exit(len(open_run(run.id).steps))
    release.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def test_a_tool_cannot_change_the_precision_of_its_phase():
    coarse = tool(lambda: setattr(decimal.getcontext(), "prec", 3), name="coarse")

    async def body(ctx):
        await ctx.call(coarse)
        return decimal.getcontext().prec

    assert one_phase(body).run("go").output == decimal.getcontext().prec == 28


def test_looking_for_those_runs_reads_none_that_sleep():
    sql = f"EXPLAIN QUERY PLAN SELECT * FROM run WHERE {local_queue._AHEAD_OF_THE_CLOCK}"
    assert "run_ready" in str(open_store().query(sql, [time.time(), "agent", 1]))
