"""How long a token takes from the provider to a reader, and what reading adds in commits."""

import asyncio
import json
import sys
import time
from statistics import median

from agentrt import Agent, Runtime
from agentrt.history.observer import Observer
from tests.benchmarks.beside_peers import scratch
from tests.benchmarks.model_server import MODEL, events
from tests.support.loopback import Loopback

REPLIES = 100


class Server(Loopback):
    """It notes the time just before it writes a reply's first token."""

    def answer(self, http):
        http.body()
        http.send(content_type="text/event-stream")
        for at, event in enumerate(events(1, last=True)):
            time.sleep({2: 0.1, 3: 0.05}.get(at, 0))
            if at == 2:
                self.sent = time.perf_counter()
            http.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


class Commits(Observer):
    count = 0

    def committed(self, run, batch):
        self.count += 1


async def read(server, folder):
    agent, delays, commits = Agent(name="a", model=MODEL), [], [Commits(), Commits()]
    async with Runtime([agent], runs_dir=folder, base_url=server.url) as runtime:
        for _ in range(REPLIES):
            await (await runtime.start(agent, "go", observer=commits[0])).wait()
            run = await runtime.start(agent, "go", observer=commits[1])
            times = [time.perf_counter() async for event in run.stream() if event.type == "text"]
            delays.append(times[0] - server.sent)
    added = (commits[1].count - commits[0].count) / REPLIES
    return {"median": median(delays), "slowest": max(delays), "commits": added}


def measure(_rounds):
    print("streaming", file=sys.stderr)
    with scratch() as folder, Server() as server:
        return asyncio.run(read(server, folder))
