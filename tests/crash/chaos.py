"""`make chaos`: real SIGKILLs at random moments, to concurrent runs on one database.

Workers are forked from a server that has done the slow imports, so that a kill lands in a run's
work and not in start-up. It counts only kills of a process that owned a run at the time.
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
from pathlib import Path

from agentrt import Agent, AgentrtError, open_run, research, tool
from agentrt.store.opening import open_store
from agentrt.testing import use
from tests.support import library
from tests.support.provider import Provider

PROCESSES, RUNS_EACH, TURNS, CAP = 3, 3, 4, 0.6
FAULTS = [429, 500, 529, "truncated", "overloaded"]


@tool
async def send(key: str) -> str:
    await asyncio.sleep(random.random() / 50)
    with open("ledger", "a") as ledger:
        ledger.write(key + "\n")
    await asyncio.sleep(random.random() / 50)
    return "sent"


mailer = Agent([send], max_tokens=8000)


def script(request):
    if library.role(request):
        return library.researcher(request)
    turn = len(request.messages) // 2
    return (
        [use(send, key=f"{request.messages[0].text} {turn}{n}") for n in "ab"]
        if turn < TURNS
        else "All sent."
    )


def work(folder, url, names):
    os.chdir(folder)

    async def drive(name):
        options = {
            "id": name,
            "base_url": f"{url}/{name}",
            "model": "claude-sonnet-5-6",
            "budget": cap(name),
        }
        with suppress(AgentrtError):  # another worker was given the same run, on purpose
            await (
                research.arun(library.QUESTION, docs="library", **options)
                if "research" in name
                else mailer.arun(name, **options)
            )

    async def drive_all():
        await asyncio.gather(*map(drive, names))

    asyncio.run(drive_all())


def cap(name):
    return json.loads(Path("caps.json").read_text())[name]


def ledger():
    return Path("ledger").read_text().splitlines() if Path("ledger").exists() else []


class Chaos:
    def __init__(self, provider, dice):
        self.provider, self.dice, self.store = provider, dice, open_store()
        self.caps, self.open, self.counts = {}, [], Counter()
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(
            [
                "agentrt.agents.research",
                "agentrt.agents.agent",
                "agentrt.testing",
                "agentrt.models.anthropic",
                "genai_prices.data",
            ]
        )

    def run(self, kills):
        workers = {}
        while self.counts["kills"] < kills or self.open or workers:
            more = self.counts["kills"] < kills
            for worker, due in list(workers.items()):
                if not worker.is_alive():
                    del workers[worker]
                elif due is None and self.owned_by(worker):
                    workers[worker] = time.monotonic() + self.dice.random() * 0.6
                elif due and more and time.monotonic() > due:
                    self.counts["kills"] += self.owned_by(worker)
                    worker.kill()
                    worker.join()
            self.tend(more)
            if len(workers) < PROCESSES and (names := self.pick()):
                worker = self.context.Process(
                    target=work, args=(os.getcwd(), self.provider.url, names)
                )
                worker.start()
                workers[worker] = None
            time.sleep(0.005)

    def owned_by(self, worker):
        records = filter(None, map(self.store.get, self.open))
        return any(
            f" {worker.pid} " in r.owner and r.status == "running" and self.store.alive(r)
            for r in records
        )

    def pick(self):
        idle = [
            name
            for name in self.open
            if not ((record := self.store.get(name)) and self.store.alive(record))
        ]
        return self.dice.sample(idle, min(len(idle), RUNS_EACH))

    def tend(self, more):
        """Do what a person would: resolve doubts truthfully, and raise a ceiling that was
        reached."""
        for name in [name for name in self.open if self.store.get(name)]:
            run = open_run(name)
            if run.status == "done":
                self.open.remove(name)
                self.check_bill(name)
            elif run.status == "waiting" and not run.alive:
                for waiting in [waiting for waiting in run.waiting if waiting.reason == "in_doubt"]:
                    with suppress(AgentrtError):
                        happened = waiting.arguments["key"] in ledger()
                        run.resolve(
                            waiting.call, **{"result": "sent"} if happened else {"retry": True}
                        )
                        self.counts["doubts resolved"] += 1
                if (
                    any(waiting.reason == "budget" for waiting in run.waiting)
                    and run.settings.budget == self.caps[name]
                ):
                    self.check_bill(name)
                    self.counts["ceilings reached"] += 1
                    self.set_cap(name, self.caps[name] + CAP)
        while more and len(self.open) < PROCESSES * RUNS_EACH:
            self.open.append(
                f"{self.dice.choice(['mail', 'mail', 'research'])}-{len(self.caps)}-run"
            )
            self.set_cap(self.open[-1], CAP)

    def set_cap(self, name, dollars):
        self.caps[name] = dollars
        Path("caps.new").write_text(json.dumps(self.caps))
        os.replace("caps.new", "caps.json")

    def check_bill(self, name):
        self.counts["bills over the cap"] += self.provider.bills[f"/{name}"] > self.caps[name]

    def verdict(self):
        effects = Counter(ledger())
        wanted = {
            f"{name} {turn}{n}"
            for name in self.caps
            if "mail" in name
            for turn in range(TURNS)
            for n in "ab"
        }
        # Lost calls stay charged, so some research runs drop a task to keep within their budget.
        runs = [open_run(name) for name in self.caps]
        whole = [run.output == "All sent." or len(run.citations) == 2 for run in runs]
        shorter = [len(run.citations) == 1 and "budget ran out" in run.output for run in runs]
        lost = [run for run, *fine in zip(runs, whole, shorter, strict=True) if not any(fine)]
        for run in lost:
            print(run, run.output, file=sys.stderr)
        return dict(self.counts) | {
            "runs": len(self.caps),
            "runs lost": len(lost),
            "reports shortened by the budget": sum(shorter),
            "side effects": effects.total(),
            "side effects repeated": effects.total() - len(effects),
            "side effects missing": len(wanted - effects.keys()),
            "requests refused by the provider": len(self.provider.refusals),
            "integrity": self.store.query("PRAGMA integrity_check")[0][0],
        }


def main(kills):
    dice = random.Random(kills)
    for name in [
        name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "AGENTRT_"))
    ]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, Provider(script) as provider:
        os.environ |= {"ANTHROPIC_CONFIG_DIR": folder, "PYTHONPATH": str(Path(__file__).parents[2])}
        os.chdir(folder)
        library.write(Path("library"))
        provider.padding = 6000  # so that each call really costs most of what it reserved
        provider.fault = lambda request: (
            time.sleep(dice.random() / 30) or (dice.choice(FAULTS) if dice.random() < 0.1 else None)
        )
        chaos = Chaos(provider, dice)
        chaos.run(kills)
        verdict = chaos.verdict()
    print(json.dumps(verdict, indent=2))
    bad = (
        "runs lost",
        "side effects repeated",
        "side effects missing",
        "bills over the cap",
        "requests refused by the provider",
    )
    return int(any(verdict[name] for name in bad) or verdict["integrity"] != "ok")


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
