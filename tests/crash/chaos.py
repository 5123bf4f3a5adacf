"""`make chaos`: real SIGKILLs at random moments, to concurrent runs on one database.

Workers are forked from a server that has done the slow imports, so that a kill lands in a run's
work and not in start-up. It counts only kills of a process that owned a run at the time.

Meanwhile tools read every file of the folder, tools fork children that drive runs of their own or
outlive their parent, and other programs open, read, checkpoint and close the database.
"""

import asyncio
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agentrt import Agent, AgentrtError, open_run, research, tool
from agentrt.core.errors import NotOwner
from agentrt.store.factory import open_store
from agentrt.testing import ScriptedModel, use
from tests.support import library
from tests.support.processes import until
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


@tool(idempotent=True)
def grep(word: str) -> str:
    for path in Path().rglob("*"):
        with suppress(OSError):
            path.read_bytes()
    tally("folder reads")
    return "Not found."


@tool(idempotent=True)
def fork(name: str) -> str:
    if not os.fork():
        try:
            tally("forked children")
            if errand.run(name, id=f"errand-{name}").status == "done":
                tally(f"errand-{name}")
            time.sleep(0.5)  # so that it often outlives its parent
        except NotOwner:  # an earlier child has it
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            tally("child ended")
            os._exit(0)
    return "Started."


def tally(what):
    with open("tally", "a") as file:
        file.write(what + "\n")


mailer = Agent([send, grep, fork], max_tokens=8000)
errand = Agent(
    [send],
    name="errand",
    model=ScriptedModel(
        lambda request: (
            "Sent." if request.messages[1:] else use(send, key=f"errand {request.messages[0].text}")
        )
    ),
)
OUTSIDER = """
import os, random, sqlite3, time
while not os.path.exists("over"):
    db = sqlite3.connect("runs/agentrt.db", timeout=30)
    db.execute("SELECT count(*), max(length(request)) FROM calls WHERE step = 2").fetchall()
    db.execute("PRAGMA busy_timeout=20")
    db.execute(f"PRAGMA wal_checkpoint({random.choice(['PASSIVE', 'TRUNCATE'])})").fetchall()
    db.close()
    open("tally", "a").write("outside reads\\n")
    time.sleep(random.random() / 5)
"""


def script(request):
    if library.role(request):
        return library.researcher(request)
    name, turn = request.messages[0].text, len(request.messages) // 2
    if turn >= TURNS:
        return "All sent."
    beside = use(fork, name=name) if turn == 1 else use(grep, word=str(turn))
    return [beside, *(use(send, key=f"{name} {turn}{n}") for n in "ab")]


def work(folder, url, names):
    os.chdir(folder)

    async def drive(name):
        options = {
            "id": name,
            "base_url": f"{url}/{name}",
            "model": "claude-sonnet-5-6",
            "budget": cap(name),
        }
        with suppress(NotOwner):  # another worker was given the same run, on purpose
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
                "agentrt.agents.research.machine",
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
            elif run.record.status == "waiting" and not run.alive:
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
        tallied = Counter(Path("tally").read_text().splitlines())
        errands = [name for name in tallied if name.startswith("errand-")]
        lost += [name for name in errands if getattr(self.store.get(name), "status", "") != "done"]
        for run in lost:
            print(run, getattr(run, "output", ""), file=sys.stderr)
        return dict(self.counts) | {
            **{
                what: tallied[what] for what in ("folder reads", "forked children", "outside reads")
            },
            "runs": len(self.caps) + len(errands),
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
        outsider = subprocess.Popen([sys.executable, "-c", OUTSIDER])
        try:
            chaos.run(kills)
        finally:
            Path("over").touch()
            outsider.wait()
        until(
            lambda: (
                (tallied := Path("tally").read_text()).count("forked children")
                == tallied.count("child ended")
            )
        )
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
