"""A worker on one machine: what waiting costs, and how soon runs move again."""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from agentrt import DONE, Machine, tool
from agentrt.store.records import Batch
from tests.benchmarks.beside_peers import scratch

WAITING, ANSWERS, IDLE_SECONDS = 100_000, 100, 30


@tool(approval=True)
def clock() -> float:
    return time.time()


@dataclass(frozen=True)
class Ticket:
    goal: str
    output: float = 0


async def approving(state, ctx):
    _, moved = await ctx.first(ctx.call(clock), ctx.receive(timeout=86_400))
    return DONE, replace(state, output=moved)


ticket = Machine(Ticket, {approving: [DONE]}, name="ticket")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def with_many_waiting(folder):
    run = ticket.run("go", runs_dir=folder)
    history = Batch(steps=[run.checkpoint(0)], calls=run.calls)
    copies = [run.store.create(replace(run.record, id=f"r{n}"), history) for n in range(WAITING)]
    copies[-1].result()
    command = ["agentrt", "worker", "--agent", f"{__name__}:ticket", "--runs-dir", folder]
    with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE) as worker:
        try:
            worker.stderr.readline()
            time.sleep(2)
            before = cpu_seconds(worker.pid)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(worker.pid) - before) / IDLE_SECONDS
            delays = [delay(run._relative(run.store.get(f"r{n * 997}"))) for n in range(ANSWERS)]
            status = Path(f"/proc/{worker.pid}/status").read_text()
        finally:
            worker.kill()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return {"idle": share, "megabytes": peak, "median": median(delays), "slowest": max(delays)}


def delay(run):
    """From before this process records an approval, until the worker is inside the tool."""
    time.sleep(random.random() / 10)
    began = time.time()
    return run.approve().wait_sync(60).output - began


def recovery(contender):
    with scratch() as folder:
        command = [sys.executable, "-m", "tests.benchmarks.recovery_trial", contender, folder]
        subprocess.run([*command, "start"], check=True, capture_output=True)
        done = subprocess.run([*command, "again"], check=True, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])["seconds"]


def measure(rounds):
    print("waiting", file=sys.stderr)
    with scratch() as folder:
        found = with_many_waiting(folder)
    taken = [{name: recovery(name) for name in ("agentrt", "dbos")} for _ in range(rounds)]
    return found | {name: median(one[name] for one in taken) for name in taken[0]}
