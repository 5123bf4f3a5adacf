"""A served agent, the script of its model, and servers and clients for it."""

import json
import os
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import uvicorn
from fastapi import FastAPI

from agentrt import DONE, Agent, Machine, Runtime, tool
from agentrt.server import create_app
from agentrt.testing import use
from tests.support import library, shop
from tests.support.machines import Box
from tests.support.processes import kill, spawn, until
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]
NODE_MODULES = ROOT / ".venv-mcp/node_modules"
TOKEN = "made-up-token-for-tests"


@tool(approval=True)
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return shop.act(order, f"refund {order} {amount:g}")


@tool
def lost() -> str:
    """Its reply never comes."""
    shop.act("", "lost")
    raise TimeoutError


helper = Agent(name="helper")
support = Agent([refund, shop.email, lost, helper], name="support")


async def asking(state, ctx):
    name = await ctx.ask("Your name?")
    paid = await ctx.receive("paid") if name == "payer" else ""
    return DONE, Box(state.goal, f"Hello {name}{paid}.")


greeter = Machine(Box, {asking: [DONE]}, name="greeter")


def script(request):
    """A message that is JSON says which tools to call. Any other is answered with all so far."""
    if library.role(request):
        return library.researcher(request)
    last = request.messages[-1]
    if last.results:
        return " ".join(result.text for result in last.results)
    if last.text.startswith("["):
        return [use(name, **arguments) for name, arguments in json.loads(last.text)]
    return "You said: " + " ".join(m.text for m in request.messages if m.role == "user" and m.text)


def calling(*calls):
    return json.dumps(calls)


REFUND = calling(["refund", {"order": "7", "amount": 39}])


class Server:
    """`agentrt serve`, on a port that stays the same when it is started again."""

    def __init__(self, provider, *flags):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        agents = [f"{__file__}:support", f"{__file__}:greeter", "research"]
        self._command = ["serve", "--port", port, "--base-url", provider.url, *flags]
        self._command += [f"--agent={agent}" for agent in agents]
        self.log = Path(f"server-{port}.log")
        self.http = client(self.url, authorization=f"Bearer {TOKEN}")

    def start(self):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "AGENTRT_TOKEN": TOKEN}
        with self.log.open("a") as log:
            self.process = spawn(*self._command, stderr=log, env=environment)
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        self.console = line.split()[1]
        return self

    def kill(self):
        kill(self.process)

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


def client(url, **headers):
    return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)


@contextmanager
def mounted(provider, max_runs=100, also=(), **options):
    """The address of the application, inside another one and in this process."""
    runtime = Runtime(
        [support, greeter, "research", *also], base_url=provider.url, max_runs=max_runs
    )

    @asynccontextmanager
    async def lifespan(app):
        async with runtime:
            yield

    app, port = FastAPI(lifespan=lifespan), free_port()
    app.mount("/agents", create_app(runtime, **options))
    config = uvicorn.Config(app, port=port, log_level="warning", timeout_graceful_shutdown=1)
    (thread := threading.Thread(target=(server := uvicorn.Server(config)).run)).start()
    try:
        until(lambda: server.started)
        yield f"http://127.0.0.1:{port}/agents"
    finally:
        server.should_exit = True
        thread.join()


def start(http, goal, agent="support", **more):
    response = http.post("/api/runs", json={"agent": agent, "goal": goal, **more})
    assert response.status_code == 202, response.text
    return response.json()["run_id"]


def sse(response):
    """Each event's id and data."""
    assert response.status_code == 200, response.read()
    last_id = ""
    for line in response.iter_lines():
        if line.startswith("id: "):
            last_id = line[4:]
        elif line.startswith("data: "):
            yield last_id, json.loads(line[6:])


def events(http, run_id, **options):
    with http.stream("GET", f"/api/runs/{run_id}/events", **options) as response:
        return list(sse(response))


def stopped(http, run_id):
    """The run, once it has ended or waits."""
    events(http, run_id)
    return http.get(f"/api/runs/{run_id}").json()


def agui(http, thread, *said, agent="support", **more):
    """What is said is given as (id, text), or as whole messages."""
    messages = [
        one if isinstance(one, dict) else {"id": one[0], "role": "user", "content": one[1]}
        for one in said
    ]
    body = {"threadId": thread, "runId": "run", "messages": messages, **more}
    with http.stream("POST", f"/agui/{agent}", json=body) as response:
        return [event for _, event in sse(response)]
