"""A side effect that may have happened is in doubt, and a person's word on it is checked."""

import asyncio
import socket
import struct
import threading
import time
import urllib.request
from datetime import date

import aiohttp
import httpx2
import pytest
import requests
from pydantic import BaseModel, field_validator

from agentrt import InDoubt, ToolError, open_run, tool
from agentrt.core.errors import UsageError
from tests.support.loopback import Loopback
from tests.support.machines import one_phase
from tests.support.processes import cli, until
from tests.support.servers import free_port


class Bank(Loopback):
    def answer(self, http):
        http.body()
        if http.path == "/reset":
            http.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(http.connection.detach())
        elif http.path == "/cut":
            http.send("half", content_length=100)
        elif http.path != "/drop":
            http.send("no", int(http.path[1:]))


def with_aiohttp(url):
    async def post():
        async with aiohttp.request("POST", url, raise_for_status=True) as response:
            await response.read()

    asyncio.run(post())


CLIENTS = {
    "urllib": lambda url: urllib.request.urlopen(url, b"").read(),
    "requests": lambda url: requests.post(url).raise_for_status(),
    "httpx": lambda url: httpx2.post(url).raise_for_status(),
    "aiohttp": with_aiohttp,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_lost_reply_is_in_doubt_and_a_plain_refusal_is_a_failure(client):
    @tool
    def charge(url: str) -> None:
        try:
            CLIENTS[client](url)
        except Exception as error:
            raise ToolError("The bank failed.") from error

    with Bank() as bank:
        doubtful = [f"{bank.url}/{how}" for how in ("drop", "reset", "cut", "500", "504")]
        certain = [f"{bank.url}/402", f"{bank.url}/429", f"http://127.0.0.1:{free_port()}/"]
        run = one_phase(
            lambda ctx: ctx.gather(ctx.attempt(charge, {"url": url}) for url in doubtful + certain)
        ).run("go")
    assert [call.reason for call in run.calls] == ["in_doubt"] * 5 + ["no_effect"] * 3


@pytest.fixture
def slow():
    """A tool that goes on until it is released, and whose recover finds nothing until then."""
    sent, started, release = [], threading.Event(), threading.Event()

    @tool(recover=lambda: "Posted." if sent else None)
    def post() -> str:
        started.set()
        release.wait(60)
        sent.append(1)
        return "Posted."

    yield post, sent, started, release
    release.set()


def test_a_timeout_waits_for_an_effect_that_has_begun_and_gives_its_result(slow):
    post, sent, _, release = slow

    async def body(ctx):
        async with asyncio.timeout(0.1):
            return await ctx.call(post)

    threading.Timer(0.8, release.set).start()
    run = one_phase(body).run("go")
    assert (run.output, sent) == ("Posted.", [1])


def test_an_exit_in_a_phase_waits_for_the_effect_beside_it(slow):
    post, sent, started, release = slow

    @tool(idempotent=True)
    def wait() -> None:
        started.wait(60)
        threading.Timer(0.3, release.set).start()

    async def leave(ctx):
        await ctx.call(wait)
        raise SystemExit(3)

    run = one_phase(lambda ctx: ctx.gather(ctx.call(post), leave(ctx))).run("go")
    assert "SystemExit" in run.error
    assert ([call.status for call in run.calls], sent) == (["done", "done"], [1])


@pytest.mark.parametrize("times", [1, 3])
def test_an_effect_that_outlives_its_event_loop_is_not_made_again(slow, times):
    post, sent, started, release = slow
    machine = one_phase(lambda ctx: ctx.call(post))

    async def shut_down():
        run = asyncio.create_task(machine.arun("go", id="r"))
        await asyncio.to_thread(started.wait, 60)
        for _ in range(times):
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([run])

    asyncio.run(shut_down())
    assert open_run("r").alive or machine.resume("r").waiting[0].reason == "in_doubt"
    release.set()
    until(lambda: sent and not open_run("r").alive)
    assert (machine.resume("r").output, sent) == ("Posted.", [1])


class Receipt(BaseModel):
    day: date
    total: int

    @field_validator("total")
    @classmethod
    def even(cls, total):
        assert total % 2 == 0
        return total


@tool
def pay() -> Receipt:
    raise InDoubt("Who knows?")


async def paying(ctx):
    return repr(await ctx.call(pay))


def test_a_result_that_does_not_fit_is_refused_when_it_is_given(database):
    run = one_phase(paying).run("go", id="r")
    for wrong in ("", " ", "paid", '{"day": "soon", "total": 2}', '{"day": "2027-01-01"}'):
        cli("resolve", "r", "--result", wrong, status=2)
    with pytest.raises(UsageError, match="not a result that pay could give"):
        run.resolve(result=[1])
    receipt = Receipt(day=date(2027, 1, 1), total=2)
    assert run.resolve(result=receipt).resume().output == repr(receipt)


def test_a_result_that_only_the_code_can_fault_is_asked_for_again(database):
    run = one_phase(paying).run("go").resolve(result='{"day": "2027-01-01", "total": 1}').resume()
    assert "does not fit pay" in run.waiting[0].detail
    assert "total=4" in run.resolve(result='{"day": "2027-01-01", "total": 4}').resume().output


def test_an_empty_answer_to_a_question_is_refused():
    run = one_phase(lambda ctx: ctx.ask("Name?")).run("go")
    with pytest.raises(UsageError, match="empty"):
        run.resolve(result="\n")
    assert run.refresh().waiting


def test_of_two_approved_calls_the_one_whose_preview_went_stale_asks_again():
    stock = [1]

    @tool(approval=True, preview=lambda to: f"{len(stock)} left, one goes to {to}")
    def give(to: str) -> None:
        time.sleep(0.05)
        stock.clear()

    run = one_phase(lambda ctx: ctx.gather(ctx.attempt(give, {"to": to}) for to in "ab")).run("go")
    for waiting in run.waiting:
        run.approve(waiting.call)
    assert [call.status for call in run.resume().calls] == ["done", "waiting"]
    assert run.waiting[0].detail.endswith("0 left, one goes to b")
