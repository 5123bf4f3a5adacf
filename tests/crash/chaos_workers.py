"""The second half of `make chaos`: workers are killed and restarted, and nothing calls `resume`.

Each order receives three messages, each sent twice, acts on each, sleeps, lets a deadline pass,
races a message against an hour, and has a child that needs approval. One in five is cancelled at
a random moment, and must then give back exactly what it had taken.
"""

import asyncio
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agentrt import DONE, AgentrtError, Cancelled, Machine, Runtime, tool
from agentrt.runtime.worker import MOST_CRASHES
from agentrt.store.factory import open_store

WORKERS, OPEN_RUNS, PARTS = 3, 24, 3


def ledger():
    return Path("ledger").read_text().splitlines() if Path("ledger").exists() else []


async def act(line: str) -> str:
    await asyncio.sleep(random.random() / 50)
    with open("ledger", "a") as file:
        file.write(line + "\n")
    await asyncio.sleep(random.random() / 50)
    return line


unattended = tool(act, recover=lambda line: line if line in ledger() else None, settles_in=0)
approved = tool(act, name="approved", approval=True)


@dataclass(frozen=True)
class Order:
    name: str
    output: tuple[str, ...] = ()


async def signing(order, ctx):
    return DONE, replace(order, output=(await ctx.call(approved, line=f"{order.name} sign"),))


async def ordering(order, ctx):
    taken = []
    try:
        for _ in range(PARTS):
            part = await ctx.receive("part")
            taken.append(await ctx.call(unattended, line=f"{order.name} take {part}"))
        await ctx.sleep(0.05)
        with suppress(TimeoutError):
            await ctx.receive("never", timeout=0.1)
        _, word = await ctx.first(ctx.sleep(3600), ctx.receive("go"))
        signed = await ctx.run(contract, order.name)
    except Cancelled:
        await ctx.gather(ctx.call(unattended, line=f"{line} back") for line in taken)
        raise
    return DONE, replace(order, output=(*taken, word, *signed))


contract = Machine(Order, {signing: [DONE]}, name="contract")
orders = Machine(Order, {ordering: [DONE]}, name="orders")


def work(folder):
    os.chdir(folder)
    with Runtime([orders], max_runs=6):
        time.sleep(3600)


class Chaos:
    def __init__(self, dice):
        self.dice, self.store, self.counts = dice, open_store(), Counter()
        self.runs, self.open = [], {}  # each open run with what is still to be done to it
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["agentrt.machine", "agentrt.store.migrations"])

    def run(self, kills):
        workers = {}
        try:
            while (more := self.counts["kills"] < kills) or self.open:
                for worker, due in list(workers.items()):
                    if due is None and self.crashes_of_its_runs(worker):
                        workers[worker] = time.monotonic() + self.dice.random() * 0.8
                    elif due and more and time.monotonic() > due and self.may_kill(worker):
                        self.counts["kills"] += 1
                        worker.kill()
                        worker.join()
                        del workers[worker]
                if len(workers) < WORKERS:
                    (worker := self.context.Process(target=work, args=(os.getcwd(),))).start()
                    workers[worker] = None
                self.tend(more)
        finally:
            for worker in workers:
                worker.kill()

    def crashes_of_its_runs(self, worker):
        sql = "SELECT crashes FROM run WHERE status = 'running' AND owner LIKE ?"
        return [crashes for (crashes,) in self.store.query(sql, [f"% {worker.pid} %"])]

    def may_kill(self, worker):
        """Not if that would be a run's last crash, after which it is rightly stopped."""
        crashes = self.crashes_of_its_runs(worker)
        return crashes and max(crashes) < MOST_CRASHES - 1

    def tend(self, more):
        """Do to one run what a webhook or a person would."""
        if more and len(self.open) < OPEN_RUNS:
            self.runs.append(run := orders.run(f"order-{len(self.runs)}", detach=True))
            plan = [("part", n) for n in range(PARTS) for _ in range(2)]
            plan.insert(self.dice.randrange(len(plan)), ("go", "go"))
            if self.dice.random() < 0.2:
                plan += [None] * self.dice.randrange(4) + ["cancel"]
            self.open[run] = plan
        run = self.dice.choice(list(self.open)).refresh()
        with suppress(AgentrtError):  # as when it has just finished
            match self.open[run] and self.open[run].pop(0):
                case "cancel":
                    run.cancel()
                case (topic, value):
                    run.send(value, topic=topic, key=str(value))
                    self.counts["messages sent"] += 1
            self.answer(run)
        if run.record.finished or run.status == "failed":
            del self.open[run]
        time.sleep(0.002)

    def answer(self, run):
        for waiting in run.waiting if run.status == "waiting" else ():
            if waiting.reason == "approval":
                run.approve(waiting.call)
            elif waiting.reason == "in_doubt":
                line = waiting.arguments["line"]
                run.resolve(
                    waiting.call, **{"result": line} if line in ledger() else {"retry": True}
                )
                self.counts["doubts resolved"] += 1

    def verdict(self):
        effects, lost = Counter(ledger()), []
        for run in self.runs:
            taken = [f"{run.goal} take {n}" for n in range(PARTS)]
            whole = [*taken, "go", f"{run.goal} sign"]
            if run.refresh().record.status == "done":
                fine = list(run.output) == whole and all(
                    effects[line] for line in whole if line != "go"
                )
                fine &= not any(effects[f"{line} back"] for line in taken)
            else:  # a cancel that came after the last call leaves the order whole
                finished = run.phase == "done" and effects[whole[-1]]
                undone = all(effects[line] == effects[f"{line} back"] for line in taken)
                fine = run.record.status == "cancelled" and (undone or finished)
            if not fine:
                lost.append(run)
                print(run, [line for line in effects if f"{run.goal} " in line], file=sys.stderr)
        messages = [m for run in self.runs if run.status == "done" for m in run.messages]
        return dict(self.counts) | {
            "runs": len(self.runs),
            "runs cancelled": sum(run.status == "cancelled" for run in self.runs),
            "takeovers after a crash": sum(
                e.kind == "crashed" for r in self.runs for e in r.events
            ),
            "runs lost": len(lost),
            "messages lost": sum(not message.call for message in messages),
            "side effects": effects.total(),
            "side effects repeated": effects.total() - len(effects),
            "integrity": self.store.query("PRAGMA integrity_check")[0][0],
        }


def main(kills):
    for name in [name for name in os.environ if name.startswith("AGENTRT_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
        os.chdir(folder)
        chaos = Chaos(random.Random(kills))
        chaos.run(kills)
        verdict = chaos.verdict()
    print(json.dumps(verdict, indent=2))
    bad = ("runs lost", "messages lost", "side effects repeated")
    return int(any(verdict[name] for name in bad) or verdict["integrity"] != "ok")


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
