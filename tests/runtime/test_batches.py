import asyncio
import threading
import time

import pytest

from agentrt import Agent, list_runs
from agentrt.history.observer import Observer
from agentrt.testing import ScriptedModel
from tests.support.machines import one_phase


def batch(size):
    return one_phase(lambda ctx: ctx.gather(ctx.model(str(n)) for n in range(size)))


def test_no_item_of_a_batch_fails_for_a_rate_limit(provider):
    """The fake allows 25 requests in each quarter of a second, and refuses the 26th of all, since
    a slow machine may never reach that rate."""
    windows, refusals, lock = {}, [], threading.Lock()

    def limit(request):
        with lock:
            window = int(time.monotonic() * 4)
            windows[window] = windows.get(window, 0) + 1
            if windows[window] > 25 or sum(windows.values()) == 26:
                refusals.append(request)
                return 429, "rate_limit_error", "Too many.", {"retry_after_ms": 100}

    provider.script, provider.fault = lambda request: request.messages[0].text, limit
    run = batch(500).run("go", max_parallel=100, budget=100, **provider.options)
    assert run.output == [str(n) for n in range(500)]
    assert 0 < len(refusals) < 250


def test_a_429_holds_back_the_other_runs_and_uses_up_no_attempt(provider):
    times, refusal = [], (429, "rate_limit_error", "Too many.", {"retry_after_ms": 1})

    def limit(request):
        times.append(time.monotonic())
        return (
            (*refusal[:3], {"retry_after": 1})
            if len(times) == 1
            else refusal
            if len(times) < 9
            else None
        )

    async def both():
        first = asyncio.create_task(Agent().arun("a", **provider.options))
        while not (times and any(event.kind == "retry" for event in list_runs()[0].events)):
            await asyncio.sleep(0.01)
        return await asyncio.gather(first, Agent().arun("b", **provider.options))

    provider.script, provider.fault = ["Yes."], limit
    assert [run.output for run in asyncio.run(both())] == ["Yes."] * 2
    assert times[1] - times[0] >= 1


def test_a_provider_that_only_refuses_stops_the_run_resumably(provider):
    provider.script, provider.fault = ["Yes."], lambda request: 429
    run = batch(20).run("go", **provider.options)
    assert (run.status, "answered 429" in run.error) == ("failed", True)
    provider.fault = lambda request: None
    assert run.resume().status == "done"


def test_runs_share_a_limit_on_requests():
    times = []
    model = ScriptedModel(lambda request: times.append(time.monotonic()) or "Yes.", name="limited")

    async def both():
        runs = (batch(4).arun("go", model=model, requests_per_minute=600) for _ in range(2))
        await asyncio.gather(*runs)

    began = time.monotonic()
    asyncio.run(both())
    assert all(at - began >= 0.1 * n for n, at in enumerate(times))
    assert len(times) == 8


def test_a_large_gather_reports_its_progress():
    class Bar(Observer):
        seen = ()

        def progress(self, what, done, total):
            self.seen += ((what, done, total),)

    batch(30).run("go", model=ScriptedModel(["Yes."], latency=0.01), observer=(bar := Bar()))
    assert (bar.seen[-1], len(bar.seen) > 1) == (("only", 30, 30), True)


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:local"])
def test_many_requests_at_once_all_carry_the_key(provider, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-1")
    together = threading.Barrier(40, timeout=60)

    def all_at_once(request):
        together.wait()

    provider.script, provider.fault = ["Yes."], all_at_once
    options = {"max_parallel": 40, "budget": 100, "price": (1, 1), **provider.options}
    run = batch(40).run("go", model=model, **options)
    assert (run.output, len(provider.keys)) == (["Yes."] * 40, 1)
