"""200 streams are open while servers are killed and started again."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle

import httpx2
import pytest

from agentrt import list_runs
from tests.support import served
from tests.support.cluster import Workers
from tests.support.processes import until
from tests.support.served import TOKEN, Server

CLIENTS = 200


def listen(http, urls, number, open_now, heard, over):
    """As an EventSource does, and with a start that it sends again if it gets no reply."""
    drafts, last_id, started = {}, "", False
    for url in cycle(urls[number % len(urls) :] + urls[: number % len(urls)]):
        assert not over.is_set()
        with suppress(httpx2.TransportError):
            body = {"agent": "support", "goal": f"I am {number}.", "id": f"r{number}"}
            started = started or http.post(f"{url}/api/runs", json=body).raise_for_status()
            path, headers = f"{url}/api/runs/r{number}/events", {"Last-Event-ID": last_id}
            with http.stream("GET", path, headers=headers) as response:
                open_now.add(number)
                for last_id, event in served.sse(response):  # noqa: B007
                    heard.append(event["type"])
                    if event["type"] == "text":
                        drafts[event["call"]] = drafts.get(event["call"], "") + event["text"]
                    elif event["type"] == "retract":
                        drafts.pop(event["call"], None)
                    elif event["type"] == "end":
                        return event["status"], "".join(drafts.values())
        open_now.discard(number)
        time.sleep(0.5)


@pytest.mark.parametrize(
    "kind", ["one", pytest.param("two on Temporal", marks=pytest.mark.servers)]
)
def test_every_client_ends_with_its_whole_answer(provider, kind, request, monkeypatch):
    flags = ["--max-runs", CLIENTS]
    if kind != "one":
        monkeypatch.setenv(
            "AGENTRT_DATABASE_URL", request.getfixturevalue("postgres").new_database()
        )
        flags += Workers(request.getfixturevalue("temporal")).flags
    # Each reply stalls in the middle of its text until the kill, so that every stream is open then.
    provider.script, provider.fault = served.script, lambda request: "pings"
    provider.ping_seconds = 2  # or the pings of 200 replies would take all of the processor
    open_now, heard, over = set(), [], threading.Event()
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Server(provider, *flags)) for _ in range(1 + (kind != "one"))
        ]
        options = {
            "timeout": 120,
            "trust_env": False,
            "limits": httpx2.Limits(max_keepalive_connections=0),
        }
        http = stack.enter_context(
            httpx2.Client(headers={"authorization": f"Bearer {TOKEN}"}, **options)
        )
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        for server in servers:  # or, after a failure, the pool would wait for ever for its streams
            stack.callback(lambda server=server: server.process.kill())
        stack.callback(over.set)
        urls = [server.url for server in servers]
        clients = [
            pool.submit(listen, http, urls, n, open_now, heard, over) for n in range(CLIENTS)
        ]
        until(lambda: len(open_now) == CLIENTS <= len(provider.requests) and "text" in heard, 180)
        provider.fault = lambda request: None
        for server in servers:
            server.kill()
        for server in servers:
            server.start()
        answers = [client.result(300) for client in clients]
    assert answers == [("done", f"You said: I am {n}.") for n in range(CLIENTS)]
    assert "retract" in heard
    assert len(list_runs(999)) == CLIENTS
