"""`agentrt serve` with 100,000 stored runs: how long its lists and searches take."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from statistics import median

import httpx2

from agentrt import research
from agentrt.store.records import Batch
from agentrt.testing import ScriptedModel
from tests.benchmarks.beside_peers import scratch
from tests.benchmarks.waiting import ticket
from tests.support import library

RUNS, TOKEN = 100_000, "made-up-token-for-a-benchmark"
QUERIES = (
    "",
    "search=lighthouses",
    "search=number+7+of",
    "search=nowhere",
    "search=灯塔",
    "status=failed",
)


def fill(folder):
    """One in a hundred waits for a person, and the rest are finished reports."""
    model, docs = ScriptedModel(library.researcher), library.write(folder / "docs")
    done = research.run(library.QUESTION, docs=docs, model=model, runs_dir=folder)
    waits = ticket.run("go", runs_dir=folder)
    for n in range(RUNS):
        run, calls = (done, []) if n % 100 else (waits, waits.calls)
        copy = replace(run.record, id=f"r{n}", goal=f"Number {n} of them. {library.QUESTION}")
        written = run.store.create(copy, Batch(calls=calls))
    written.result()


def measure(rounds):
    print("serving", file=sys.stderr)
    with scratch() as folder:
        fill(folder)
        command = [sys.executable, "-m", "agentrt", "serve", "--port", "0", "--runs-dir", folder]
        environment = os.environ | {"AGENTRT_TOKEN": TOKEN}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server:
            try:
                console = server.stdout.readline().split()[1]
                api = console.rsplit("/", 2)[0] + "/api/runs"
                urls = [f"{base}?{query}" for base in (console, api) for query in QUERIES]
                urls += [f"{console}?status=person", f"{api}?needs_person=true"]
                headers = {"authorization": f"Bearer {TOKEN}"}
                with httpx2.Client(headers=headers, trust_env=False) as http:
                    return {
                        url.replace(console, "/"): seconds(http, url, 3 * rounds) for url in urls
                    }
            finally:
                server.kill()


def seconds(http, url, times):
    def once():
        began = time.perf_counter()
        http.get(url).raise_for_status()
        return time.perf_counter() - began

    return median(once() for _ in range(times))
