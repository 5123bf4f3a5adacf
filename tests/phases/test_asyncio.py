"""Plain asyncio in a workflow, through the real driver and store."""

import asyncio
import contextlib
import contextvars
import gc
import logging.handlers
import socket
import time
import urllib.request
from dataclasses import dataclass

import anthropic
import anyio
import httpx2
import pytest
from opentelemetry import trace

from agentrt import Agent, AgentrtError, Cancelled, ToolError, open_run, tool, workflow
from agentrt.testing import crash_everywhere
from tests.support import shop
from tests.support.processes import cli_json, kill, spawn, until


@tool(idempotent=True)
async def after(seconds: float, name: str = "") -> str:
    await asyncio.sleep(seconds)
    return name


async def outlast_the_timeout():
    while not any(call.kind == "sleep" and call.finished for call in open_run("r").calls):
        await asyncio.sleep(0.01)


def failing_once():
    failures = [ToolError("Not now.")]

    @tool(idempotent=True)
    async def flaky() -> str:
        await asyncio.sleep(0.05)
        if failures:
            raise failures.pop()
        return "fine"

    return flaky


def done(run):
    assert (run.status, run.error, run.replay()) == ("done", None, None)
    return run.output


@dataclass(frozen=True)
class Order:
    number: int
    items: tuple[str, ...] = ()


@workflow
async def double(order: Order, ctx) -> Order:
    return Order(order.number * 2, order.items)


def test_a_goal_and_an_output_have_their_declared_types():
    @workflow(name="parent")
    async def calling(goal: int, ctx):
        return (await ctx.run(double, Order(goal))).number

    @workflow
    async def echo(goal: str | None, ctx):
        return goal

    assert done(echo.run("[urgent] refund")) == "[urgent] refund"
    assert done(double.run(Order(2, ("a",)))) == Order(4, ("a",))
    assert done(calling.run("4")) == 8
    printed = cli_json("start", '{"number": 3}', "--agent", f"{__file__}:double")
    assert printed["output"] == {"number": 6, "items": []}
    with pytest.raises(AgentrtError, match="does not fit double"):
        double.run("three")
    with pytest.raises(AgentrtError, match=r"async def len\(goal, ctx\)"):
        workflow(len)


def test_the_winner_of_a_race_is_kept_across_a_resume():
    @workflow
    async def racing(goal, ctx):
        calls = [ctx.call(after, seconds=s, name=n) for s, n in ((0.3, "slow"), (0, "quick"))]
        tasks = list(map(asyncio.create_task, calls))
        (first,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*tasks)
        return await ctx.call(shop.refund, order=first.result())

    assert done(racing.run("go").approve().resume()) == "did refund quick"


def test_as_completed_starts_in_the_order_given():
    @workflow
    async def each(goal, ctx):
        async def one(n):
            return await ctx.call(shop.refund, order=str(n))

        return [await next_one for next_one in asyncio.as_completed(map(one, range(12)))]

    run = each.run("go")
    assert [one.arguments["order"] for one in run.waiting] == list(map(str, range(12)))


@pytest.mark.parametrize("style", ["timeout", "wait_for", "anyio"])
def test_a_timeout_cancels_a_wait_and_is_recorded(style):
    @workflow
    async def patient(goal, ctx):
        try:
            if style == "wait_for":
                return await asyncio.wait_for(ctx.ask("Well?"), 0.05)
            if style == "anyio":
                with anyio.fail_after(0.05):
                    return await ctx.ask("Well?")
            async with asyncio.timeout(0.05):
                return await ctx.gather(ctx.ask("Well?"), ctx.call(after, seconds=60))
        except TimeoutError:
            return await ctx.call(shop.refund, order="late")

    run = patient.run("go")
    time.sleep(0.05)
    run = run.resume()
    assert [one.tool for one in run.waiting] == ["refund"]
    assert done(run.approve().resume()) == "did refund late"


def test_a_timeout_holds_the_process_only_if_no_person_is_waited_for():
    @workflow
    async def patient(goal, ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.05)
        async with asyncio.timeout(3600):
            return await ctx.call(shop.refund, order="7")

    assert done(patient.run("go").approve().resume()) == "did refund 7"


def test_a_cancel_waits_for_an_effect_and_is_raised_at_the_next_call_outside_a_finally():
    @tool
    async def charge() -> str:
        await outlast_the_timeout()
        return shop.act("", "charge")

    @workflow
    async def paying(goal, ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1):
                try:
                    receipt = await ctx.call(charge)
                finally:
                    await ctx.call(shop.email, to="log")
                await ctx.call(shop.email, to="never")
        return receipt

    assert done(paying.run("go", id="r")) == "did charge"
    assert shop.ledger() == ["charge", "email log"]


def test_a_timeout_that_stops_the_run_is_given_again_by_a_resume():
    delays = [60, 0]

    @tool(idempotent=True)
    async def slow_once() -> str:
        await asyncio.sleep(delays.pop(0))
        return "in time"

    @workflow
    async def strict(goal, ctx):
        async with asyncio.timeout(0.5):
            return await ctx.call(slow_once)

    run = strict.run("go")
    assert "TimeoutError (in strict" in run.error
    assert done(run.resume()) == "in time"


@workflow
async def charging(goal, ctx):
    async with asyncio.timeout(3600):
        await ctx.call(shop.charge)
        await asyncio.sleep(0.05)
        return await ctx.call(after, seconds=0, name="in time")


def test_time_with_no_process_does_not_run_out_the_timeout_of_a_call_in_flight(tmp_path, skip_time):
    (tmp_path / "hold-charge").touch()
    process = spawn("start", "go", "--agent", f"{__file__}:charging", "--id", "r")
    until(shop.ledger)
    kill(process)
    (tmp_path / "hold-charge").unlink()
    skip_time(7200)
    assert done(charging.resume("r")) == "in time"


@pytest.mark.parametrize("style", ["gather", "group"])
def test_a_resume_after_a_failure_takes_up_the_tasks_that_it_cancelled(style):
    flaky = failing_once()

    @workflow
    async def both(goal, ctx):
        await ctx.call(shop.email, to="first")
        calls = ctx.call(flaky), ctx.call(shop.refund, order="7")
        if style == "gather":
            return await asyncio.gather(*calls)
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, calls))
        return [task.result() for task in tasks]

    run = both.run("go")
    assert (run.error, run.waiting) == ("flaky failed: Not now.", [])
    assert done(run.resume().approve().resume()) == ["fine", "did refund 7"]
    assert shop.ledger() == ["email first", "refund 7"]


def test_a_failure_stands_once_another_task_has_acted_on_it():
    flaky = failing_once()

    @workflow
    async def undoing(goal, ctx):
        async def holding():
            try:
                await ctx.ask("Keep it?")
            finally:
                await ctx.call(shop.email, to="undo")

        await asyncio.gather(ctx.call(flaky), holding())

    assert "this failure stands" in undoing.run("go").resume().error
    assert shop.ledger() == ["email undo"]


@pytest.mark.parametrize("caught", [Cancelled, asyncio.CancelledError])
@pytest.mark.parametrize("timeout", [None, 3600])
@pytest.mark.parametrize("style", ["gather", "group", "anyio", "queue"])
def test_a_cancelled_run_cleans_up_in_each_task_and_does_nothing_more(style, timeout, caught):
    @workflow
    async def working(goal, ctx):
        async def part(name, waiting):
            try:
                await waiting
                await ctx.call(shop.email, to="never")
            except caught:
                if name == "b":
                    await ctx.call(after, seconds=0.05)
                    await asyncio.sleep(0.01)
                await ctx.call(shop.email, to=name)
                raise

        other = asyncio.Queue().get() if style == "queue" else ctx.receive("x")
        parts = ("a", ctx.ask("Well?")), ("b", other)
        try:
            async with asyncio.timeout(timeout):
                if style == "group":
                    async with asyncio.TaskGroup() as group:
                        [group.create_task(part(*one)) for one in parts]
                elif style == "anyio":
                    async with anyio.create_task_group() as group:
                        [group.start_soon(part, *one) for one in parts]
                else:
                    await asyncio.gather(*(part(*one) for one in parts))
        except caught:
            await asyncio.gather(ctx.call(shop.email, to="c"))
            raise

    assert working.run("go").cancel().status == "cancelled"
    assert sorted(shop.ledger()) == ["email a", "email b", "email c"]


@pytest.mark.parametrize("style", ["generator", "stack"])
def test_a_cancel_stops_the_tasks_of_a_wrapped_group_but_not_those_of_a_clean_up(style):
    @tool
    def stop() -> None:
        open_run("r").cancel()

    @contextlib.asynccontextmanager
    async def pool(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                yield group
        finally:
            await asyncio.gather(ctx.call(shop.email, to="closed"))

    @workflow
    async def working(goal, ctx):
        async def work():
            await ctx.call(stop)
            await ctx.call(shop.email, to="never")

        if style == "generator":
            async with pool(ctx) as group:
                group.create_task(work())
            return
        async with contextlib.AsyncExitStack() as stack:
            (await stack.enter_async_context(pool(ctx))).create_task(work())

    assert working.run("go", id="r").status == "cancelled"
    assert shop.ledger() == ["email closed"]


@pytest.mark.parametrize("has_key", [False, True])
def test_a_retry_of_a_payment_that_outlasted_its_timeout_is_put_to_a_person(has_key):
    @tool(idempotent=has_key, repeats=False)
    async def charge() -> str:
        await outlast_the_timeout()
        return shop.act("", "charge")

    @workflow
    async def retrying(goal, ctx):
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.3):
                    return await asyncio.gather(ctx.call(charge), ctx.call(after, seconds=0))

    run = retrying.run("go", id="r")
    assert "which was made before something failed or was cancelled" in str(run.waiting)
    assert shop.ledger() == ["charge"]


@pytest.mark.parametrize("cancels", [False, True])
def test_a_task_that_is_left_asks_for_nothing_more(cancels):
    @workflow
    async def leaving(goal, ctx):
        async def endless():
            for n in range(50):
                await ctx.call(shop.email, to=str(n))

        task = asyncio.create_task(endless())
        await asyncio.sleep(0)
        return cancels and task.cancel()

    done(leaving.run("go"))
    assert shop.ledger() == ([] if cancels else ["email 0"])


def test_a_failure_is_tried_again_after_a_backoff_and_beside_another_branchs_effect():
    flaky = failing_once()

    @workflow
    async def patient(goal, ctx):
        async def trying():
            with contextlib.suppress(ToolError):
                return await asyncio.create_task(ctx.call(flaky))
            await asyncio.sleep(0.01)
            raise RuntimeError("gave up")

        async def other():
            await ctx.call(after, seconds=0.3)
            return await ctx.call(shop.email, to="a")

        async with asyncio.timeout(3600):
            return await ctx.gather(trying(), other())

    assert done(patient.run("go").resume()) == ["fine", "did email a"]


def test_a_failure_stands_after_an_undo_that_is_safe_to_retry():
    flaky, undo = failing_once(), tool(lambda: None, name="undo", idempotent=True, repeats=False)

    @workflow
    async def undoing(goal, ctx):
        try:
            await ctx.call(flaky)
        finally:
            await ctx.call(undo)

    assert "this failure stands" in undoing.run("go").resume().error


def test_a_loser_that_waits_on_asyncio_is_cancelled_too():
    @workflow
    async def racing(goal, ctx):
        waits = asyncio.sleep(3600), asyncio.Event().wait(), asyncio.gather(ctx.ask("Well?"))
        return await ctx.first(*waits, ctx.call(after, seconds=0, name="won"))

    assert done(racing.run("go")) == [3, "won"]


@pytest.mark.parametrize("has_key", [False, True])
def test_tasks_that_are_left_are_cancelled_but_make_the_effect_that_they_asked_for(has_key):
    email = tool(shop.email.function, idempotent=has_key, repeats=False)

    @workflow
    async def leaving(goal, ctx):
        async def fails():
            raise ValueError("unseen")

        for left in (ctx.call(email, to="a"), ctx.ask("?"), asyncio.sleep(3600), fails()):
            asyncio.create_task(left)  # noqa: RUF006
        asyncio.get_running_loop().call_later(3600, print)
        return "left"

    assert done(run := leaving.run("go")) == "left"
    assert shop.ledger() == ["email a"]
    assert "nobody awaited failed: ValueError: unseen" in str(run.events)


def test_polling_threads_and_generators_work_and_the_clock_follows_the_record():
    @workflow
    async def mixed(goal, ctx):
        async def numbers():
            try:
                yield await asyncio.to_thread(sum, [1, 2])
                yield 0
            finally:
                await ctx.call(shop.email, to="closed")

        task = asyncio.create_task(ctx.call(after, seconds=0.1))
        while not task.done():
            await asyncio.sleep(0)
        async for number in numbers():
            return [number, asyncio.get_running_loop().time() >= 0.1]

    assert done(mixed.run("go")) == [3, True]
    assert shop.ledger() == ["email closed"]


def test_a_deadlock_names_its_line():
    @workflow
    async def stuck(goal, ctx):
        await asyncio.Event().wait()

    assert "waits (in stuck, test_asyncio.py line" in stuck.run("go").error


@pytest.mark.parametrize("client", ["sdk", "async sdk", "urllib", "open connection", "thread"])
def test_network_io_is_refused_with_its_line_even_if_the_error_is_caught(client, provider, site):
    options = {"base_url": provider.url, "api_key": "made-up"}
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    http = httpx2.Client()
    http.get(site.url)

    @workflow
    async def careless(goal, ctx):
        try:
            if client == "sdk":
                anthropic.Anthropic(**options).messages.create(**request)
            elif client == "async sdk":
                await anthropic.AsyncAnthropic(**options).messages.create(**request)
            elif client == "urllib":
                urllib.request.urlopen(site.url)
            elif client == "thread":
                await asyncio.to_thread(http.get, site.url)
            else:
                http.get(site.url)
        except BaseException:
            await ctx.call(shop.email, to="never")

    error = careless.run("go").error
    assert "used the network (in careless, test_asyncio.py line" in error
    assert "ctx.call(" in error
    assert (provider.headers, len(site.seen), shop.ledger()) == ([], 1, [])


def test_a_log_may_go_over_the_network_but_no_run_may_be_started():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        (log := logging.Logger("own")).addHandler(
            logging.handlers.SysLogHandler(server.getsockname())
        )

        @workflow
        async def nesting(goal, ctx):
            log.warning("Heard.")
            await Agent().arun("Hi")

        assert "ctx.run(" in nesting.run("go").error
        assert b"Heard." in server.recv(100)


def test_a_timeout_that_is_not_reached_survives_a_crash_at_every_commit():
    @workflow
    async def careful(goal, ctx):
        async with asyncio.timeout(60):
            await asyncio.sleep(0.01)
            return await ctx.call(shop.email, to="a")

    assert crash_everywhere(careful, "go")


def test_what_the_collector_frees_during_a_phase_is_no_part_of_it(site):
    """An SDK's client closes itself in a new task, on whichever loop is running."""
    host, _, port = site.host.partition(":")

    class Litter:
        def __init__(self):
            self.cycle, self.client = self, anthropic.AsyncAnthropic(api_key="made-up")

        def __del__(self):
            socket.create_connection((host, int(port))).close()

    litter = [Litter()]

    @workflow
    async def asking(goal, ctx):
        litter.clear()
        gc.collect()
        return await ctx.ask("Well?", proposal="Yes.")

    run = asking.run("go")
    assert [call.id for call in run.calls] == ["1.1"]
    assert done(run.approve().resume()) == "Yes."


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("ending", ["approve", "deny", "cancel"])
def test_a_generator_that_is_left_unfinished_cleans_up(ending):
    @contextlib.asynccontextmanager
    async def lease(ctx):
        try:
            yield
        finally:
            await ctx.call(shop.email, to="c")

    async def pages(ctx):
        async with lease(ctx):
            try:
                yield 1
            finally:
                await ctx.call(shop.email, to="a")
                await ctx.call(shop.email, to=name.get())

    name = contextvars.ContextVar("name")

    @workflow
    async def reading(goal, ctx):
        name.set("b")
        async for _ in pages(ctx):
            return await ctx.ask("Well?", proposal="Yes.")

    run = reading.run("go")
    gc.collect()
    assert shop.ledger() == []
    getattr(run, ending)()
    status = {"approve": "done", "deny": "failed", "cancel": "cancelled"}[ending]
    assert (run.resume().status, shop.ledger()) == (status, [f"email {to}" for to in "abc"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_sees_the_context_variables_of_the_task_that_calls_it(is_async):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    async def bill() -> str:
        return tenant.get()

    billing = tool(bill if is_async else lambda: tenant.get(), name="bill", approval=True)

    async def serve(name, ctx):
        tenant.set(name)
        return await ctx.call(billing)

    @workflow
    async def both(goal, ctx):
        return await asyncio.gather(serve("ann", ctx), serve("bo", ctx))

    run = both.run("go")
    for waiting in run.waiting:
        run.approve(waiting.call)
    assert done(run.resume()) == ["ann", "bo"]


def test_a_sleep_with_jitter_and_a_tasks_name_are_the_same_after_a_resume():
    lengths = [0.01, 0.2]

    async def one(seconds, ctx):
        await asyncio.sleep(seconds)
        order.append(asyncio.current_task().get_name())
        await ctx.call(shop.email, to=" ".join(order))

    @workflow
    async def jittery(goal, ctx):
        order.clear()
        lengths.reverse()
        await asyncio.gather(*(one(seconds, ctx) for seconds in lengths))
        return await ctx.ask("Well?", proposal="Yes.")

    order = []
    assert done(jittery.run("go").approve().resume()) == "Yes."
    assert len(shop.ledger()) == 2


def test_jitter_does_not_move_the_loops_clock():
    lengths, times = [0.05, 500, 0.01], []

    @workflow
    async def napping(goal, ctx):
        await asyncio.sleep(lengths.pop(0))
        times.append(asyncio.get_running_loop().time())
        return await ctx.ask("Well?", proposal="Yes.")

    assert done(napping.run("go").approve().resume()) == "Yes."
    assert times == pytest.approx([times[0]] * 3)


def test_a_longer_timeout_mends_a_run_that_gave_up():
    patience, delays = [0.05, 600], [600, 0]

    @tool(idempotent=True)
    async def slow_once() -> None:
        await asyncio.sleep(delays.pop(0))

    @workflow
    async def impatient(goal, ctx):
        task = asyncio.create_task(ctx.call(slow_once))
        assert (await asyncio.wait([task], timeout=patience.pop(0)))[0]

    run = impatient.run("go")
    assert (run.status, run.resume().status) == ("failed", "done")


def test_a_log_handlers_task_is_no_part_of_the_phase():
    sent = []

    class Sink(logging.Handler):
        def emit(self, record):
            sent.append(asyncio.create_task(asyncio.sleep(0, record.msg)))

    (log := logging.Logger("own")).addHandler(Sink())

    @workflow
    async def logged(goal, ctx):
        log.warning("Asking.")
        return await ctx.ask("Well?", proposal="Yes.")

    run = logged.run("go")
    log.handlers.clear()
    assert (done(run.approve().resume()), sent[0].result()) == ("Yes.", "Asking.")


def test_a_tracing_decorator_does_not_let_the_network_in(site):
    @workflow
    async def traced(goal, ctx):
        @trace.get_tracer("own").start_as_current_span("fetch")
        async def fetch():
            urllib.request.urlopen(site.url)

        await fetch()

    assert "used the network" in traced.run("go").error


def test_anyio_cancels_its_tasks_in_the_order_in_which_they_began():
    @workflow
    async def stopping(goal, ctx):
        async def work(number):
            try:
                await anyio.Event().wait()
            finally:
                stopped.append(number)

        stopped = []
        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(work, number)
            await ctx.now()
            group.cancel_scope.cancel()
        return stopped

    assert done(stopping.run("go")) == list(range(20))


@pytest.mark.filterwarnings("error")
def test_a_task_that_is_cancelled_before_it_starts_is_no_forgotten_call():
    @workflow
    async def undecided(goal, ctx):
        task = asyncio.create_task(ctx.call(shop.email, to="never"))
        task.cancel()
        await ctx.now()
        return task.cancelled()

    assert (done(undecided.run("go")), shop.ledger()) == (True, [])
