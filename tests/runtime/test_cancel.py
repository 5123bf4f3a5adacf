import asyncio
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from agentrt import Cancelled, InDoubt, Runtime, ToolError, open_run, tool
from agentrt.history.observer import Observer
from agentrt.runtime import scheduler, watch
from agentrt.store import signals
from tests.support import shop
from tests.support.machines import one_phase
from tests.support.processes import until


def undoing(work, name="undo", undo=shop.email):
    async def body(ctx):
        try:
            return await work(ctx)
        finally:
            await ctx.call(undo, **{"to" if undo is shop.email else "order": name})

    return one_phase(body)


def cancel_when(condition, then=lambda: None):
    def watch():
        until(condition)
        open_run("r").cancel()
        then()

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def test_a_waiting_run_cleans_up_once(database):
    run = undoing(lambda ctx: ctx.ask("Well?")).run("go")
    assert shop.ledger() == []
    assert run.cancel().cancel().resume().record.status == "cancelled"
    assert [call.status for call in run.calls] == ["cancelled", "done"]
    assert (shop.ledger(), run.replay()) == (["email undo"], None)


def test_an_effect_in_flight_finishes_and_no_other_starts(database):
    async def work(ctx):
        await ctx.gather(ctx.call(shop.email, to="a"), ctx.sleep(3600))
        await ctx.call(shop.email, to="never")

    Path("hold-a").touch()
    canceller = cancel_when(shop.ledger, Path("hold-a").unlink)
    run = undoing(work).run("go", id="r")
    canceller.join()
    assert (run.status, shop.ledger()) == ("cancelled", ["email a", "email undo"])


def test_children_clean_up_before_their_parent(database):
    child = undoing(lambda ctx: ctx.receive(), "child")
    run = undoing(lambda ctx: ctx.run(child, "go"), "parent").run("go").cancel()
    assert [run.record.status, run.children[0].record.status] == ["cancelled"] * 2
    assert shop.ledger() == ["email child", "email parent"]


def test_a_message_that_came_before_the_cancel_is_received():
    async def body(ctx):
        paid = await ctx.receive()
        try:
            await ctx.call(shop.ship, order=paid)
        except Cancelled:
            await ctx.call(shop.email, to=f"refund {paid}")

    assert one_phase(body).run("go").send("7").cancel().record.status == "cancelled"
    assert shop.ledger() == ["email refund 7"]


def test_code_that_retries_any_failure_is_cancelled_too():
    async def body(ctx):
        while True:
            try:
                await ctx.receive()
            except Exception:
                continue

    assert one_phase(body).run("go").cancel().record.status == "cancelled"


@pytest.mark.parametrize("force", [False, True])
def test_a_clean_up_may_wait_for_a_person_unless_it_is_forced(force):
    run = undoing(lambda ctx: ctx.receive(), "7", shop.refund).run("go").cancel()
    assert (run.status, run.waiting[0].tool) == ("waiting", "refund")
    run.cancel(force=True) if force else run.approve().resume()
    assert (run.record.status, shop.ledger()) == ("cancelled", [] if force else ["refund 7"])


@tool
def lost() -> None:
    raise InDoubt("The line went dead.")


def test_a_doubt_holds_up_a_clean_up_and_nothing_else():
    assert one_phase(lambda ctx: ctx.call(lost)).run("go").cancel().record.status == "cancelled"
    run = undoing(lambda ctx: ctx.call(lost)).run("go").cancel()
    assert (run.waiting[0].reason, shop.ledger()) == ("in_doubt", [])
    assert run.resolve(retry=True).resume().record.status == "cancelled"
    assert (run.calls[0].status, run.calls[0].attempts) == ("cancelled", 1)
    assert shop.ledger() == ["email undo"]


def test_an_effect_that_outlasts_its_grace_is_not_undone_unasked(monkeypatch):
    monkeypatch.setattr(scheduler, "GRACE_SECONDS", 0.1)
    Path("hold-a").touch()
    canceller = cancel_when(shop.ledger)
    run = undoing(lambda ctx: ctx.call(shop.email, to="a")).run("go", id="r")
    canceller.join()
    Path("hold-a").unlink()
    assert (run.waiting[0].reason, shop.ledger()) == ("in_doubt", ["email a"])


def test_a_charge_with_a_key_is_seen_through():
    @tool(idempotent=True, repeats=False)
    def charge() -> str:
        shop.act("", "charging")
        until(lambda: open_run("r").record.cancelling)
        time.sleep(0.5)
        return "receipt"

    canceller = cancel_when(shop.ledger)
    run = undoing(lambda ctx: ctx.call(charge)).run("go", id="r")
    canceller.join()
    assert (run.status, run.calls[0].status) == ("cancelled", "done")
    assert shop.ledger() == ["charging", "email undo"]


def test_a_failed_run_is_cancelled_but_a_failed_clean_up_shows():
    async def broken(ctx):
        raise ValueError("a bug")

    assert one_phase(broken).run("go").cancel().record.status == "cancelled"
    failures = [ToolError("The bank is closed.")]

    @tool(idempotent=True)
    def pay_back(order: str) -> None:
        if failures:
            raise failures.pop()

    run = undoing(lambda ctx: ctx.receive(), "7", pay_back).run("go").cancel()
    assert (run.status, run.error) == ("failed", "pay_back failed: The bank is closed.")
    assert run.resume().record.status == "cancelled"


def test_a_child_that_hears_first_does_not_make_its_parent_fail(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 60)
    Path("hold-a").touch()
    canceller = cancel_when(shop.ledger, Path("hold-a").unlink)
    child = one_phase(lambda ctx: ctx.gather(ctx.call(shop.email, to="a"), ctx.receive()))
    run = undoing(lambda ctx: ctx.run(child, "go")).run("go", id="r")
    canceller.join()
    assert (run.status, shop.ledger()) == ("cancelled", ["email a", "email undo"])


@asynccontextmanager
async def locked(ctx):
    try:
        yield
    finally:
        await ctx.call(shop.email, to="undo")


async def in_a_finally(ctx):
    try:
        await ctx.call(shop.email, to="a")
    finally:
        await ctx.gather(ctx.call(shop.email, to="undo"))


async def in_a_with(ctx):
    async with locked(ctx):
        await ctx.call(shop.email, to="a")


async def by_a_child(ctx):
    await ctx.run(one_phase(lambda ctx: ctx.call(shop.email, to="a")), "go")
    try:
        await ctx.sleep(3600)
    finally:
        await ctx.run(one_phase(lambda ctx: ctx.call(shop.email, to="undo")), "go")


@pytest.mark.parametrize("work", [in_a_finally, in_a_with, by_a_child])
def test_work_that_ends_well_after_the_cancel_is_still_undone(work):
    async def body(ctx):
        await work(ctx)
        while await ctx.call(shop.email, to="never"):
            pass

    Path("hold-a").touch()
    canceller = cancel_when(shop.ledger, Path("hold-a").unlink)
    run = one_phase(body).run("go", id="r")
    canceller.join()
    assert (run.record.status, shop.ledger()) == ("cancelled", ["email a", "email undo"])


def test_a_loop_whose_condition_waits_is_no_clean_up():
    async def body(ctx):
        while await ctx.receive() != "stop":
            pass

    assert one_phase(body).run("go").send("more").resume().cancel().record.status == "cancelled"


def test_a_clean_up_that_has_begun_is_left_to_finish():
    refunder = one_phase(lambda ctx: ctx.call(shop.refund, order="7"))

    async def loser(ctx):
        try:
            await ctx.receive()
        finally:
            await ctx.run(refunder, "go")

    run = one_phase(lambda ctx: ctx.first(loser(ctx), ctx.sleep(0))).run("go").cancel()
    assert (run.approve().resume().record.status, shop.ledger()) == ("cancelled", ["refund 7"])


def test_no_child_starts_after_the_cancel(monkeypatch):
    class CancelAtOnce(Observer):
        def of_child(self, call):
            signals.cancel(open_run("r").store, open_run("r").record).result()

    monkeypatch.setattr(watch, "POLL_SECONDS", 60)
    child = one_phase(lambda ctx: ctx.call(shop.email, to="never"))
    run = one_phase(lambda ctx: ctx.run(child, "go")).run("go", id="r", observer=CancelAtOnce())
    assert (run.record.status, run.children, shop.ledger()) == ("cancelled", [], [])


def test_someone_is_told_of_a_clean_up_that_needs_them():
    told, machine = [], undoing(lambda ctx: ctx.receive(), "7", shop.refund)
    Runtime(on_waiting=lambda run, waiting: told.append(waiting.tool)).run(machine, "go").cancel()
    assert told == ["refund"]


def test_a_call_in_a_generators_finally_is_spared():
    async def seats(ctx):
        try:
            yield await ctx.call(shop.email, to="hold")
        finally:
            await ctx.call(shop.refund, order="seat")

    async def body(ctx):
        return [seat async for seat in seats(ctx)]

    assert one_phase(body).run("go").cancel().approve().resume().status == "cancelled"
    assert shop.ledger() == ["email hold", "refund seat"]


def test_a_child_in_an_asyncio_task_cleans_up_before_its_parent():
    def waiting_then(last):
        async def body(ctx):
            try:
                await asyncio.gather(ctx.receive(), *([] if last else [ctx.run(child, "go")]))
            finally:
                await (last(ctx) if last else ctx.call(shop.email, to="parent"))

        return one_phase(body)

    child = waiting_then(lambda ctx: ctx.call(shop.refund, order="child"))
    run = waiting_then(None).run("go").cancel()
    assert shop.ledger() == []
    assert run.approve().resume().status == "cancelled"
    assert shop.ledger() == ["refund child", "email parent"]
