"""The third part of `make chaos`: PostgreSQL restarts under two workers that pay a slow bank.

The bank books a payment up to two seconds after it is asked, whether or not its caller is still
there, and until then `recover` finds nothing. After each restart a worker is killed as well, or
loses all of its sessions. Nobody resolves a doubt.
"""

import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psycopg

from agentrt import AgentrtError, Runtime, tool, workflow
from tests.support.loopback import Loopback
from tests.support.servers import Postgres

WORKERS, OPEN_RUNS, PARTS, SLOWEST = 2, 12, 2, 2.0


class Bank(Loopback):
    asked, booked = Counter(), set()

    def answer(self, http):
        verb, payment = http.path.split("/")[1:]
        if verb == "pay":
            self.asked[payment] += 1
            time.sleep(random.uniform(0.2, SLOWEST))
            self.booked.add(payment)
        with suppress(OSError):  # its caller has been killed
            http.send(payment if payment in self.booked else "")

    @property
    def in_flight(self):
        return len(self.asked) - len(self.booked)


def find(payment: str) -> str | None:
    return urllib.request.urlopen(f"{os.environ['BANK']}/find/{payment}").read().decode() or None


@tool(recover=find, timeout=SLOWEST + 3, settles_in=SLOWEST + 1)
def pay(payment: str) -> str:
    return urllib.request.urlopen(f"{os.environ['BANK']}/pay/{payment}").read().decode()


@workflow(name="orders")
async def orders(name: str, ctx) -> list[str]:
    return [await ctx.call(pay, payment=f"{name}-{part}") for part in range(PARTS)]


def work(folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    with Runtime([orders], max_runs=OPEN_RUNS // WORKERS):
        time.sleep(3600)


class Chaos:
    def __init__(self, postgres, bank):
        self.postgres, self.bank, self.dice = postgres, bank, random.Random(0)
        self.url, self.counts, self.runs, self.open = postgres.new_database(), Counter(), [], []
        os.environ.update(AGENTRT_DATABASE_URL=self.url, BANK=bank.url)
        self.workers = {}

    def start(self, name):
        environment = {"PGAPPNAME": name}
        worker = multiprocessing.get_context("spawn").Process(
            target=work, args=(os.getcwd(), environment), daemon=True
        )
        worker.start()
        self.workers[name] = worker

    def run(self, restarts):
        try:
            for number in range(WORKERS):
                self.start(f"worker-{number}")
            for number in range(restarts):
                self.until_paying()
                self.counts["payments in flight at a restart"] += self.bank.in_flight
                self.postgres.restart()
                self.counts["restarts"] += 1
                self.until_paying()
                self.hurt(self.dice.choice(list(self.workers)), kill=number % 2 == 0)
            deadline = time.monotonic() + 180
            while self.tend(more=False) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            for worker in self.workers.values():
                worker.kill()

    def hurt(self, name, kill):
        self.counts["kills" if kill else "losses of a worker's sessions"] += 1
        if kill:
            self.workers[name].kill()
            self.workers[name].join()
            return self.start(name)
        with psycopg.connect(self.url, autocommit=True) as db:
            sessions = "pg_stat_activity WHERE application_name = %s"
            db.execute(f"SELECT pg_terminate_backend(pid) FROM {sessions}", [name])

    def until_paying(self):
        """Both workers must be busy, so that whatever comes next catches payments in flight."""
        earliest, deadline = time.monotonic() + self.dice.uniform(1, 4), time.monotonic() + 120
        while time.monotonic() < earliest or self.bank.in_flight <= OPEN_RUNS // WORKERS:
            assert time.monotonic() < deadline, "the workers have stopped paying"
            self.tend(more=True)
            time.sleep(0.05)

    def tend(self, more):
        with suppress(AgentrtError):  # the server is coming back
            self.open = [run for run in self.open if run.refresh().status not in ("done", "failed")]
            while more and len(self.open) < 2 * OPEN_RUNS:
                name = f"order-{len(self.runs)}"
                self.runs.append(run := orders.run(name, id=name, detach=True))
                self.open.append(run)
        return self.open

    def verdict(self):
        events = [event for run in self.runs for event in run.refresh().events]
        whole = [run.output == [f"{run.id}-{n}" for n in range(PARTS)] for run in self.runs]
        return dict(self.counts) | {
            "runs": len(self.runs),
            "runs lost": whole.count(False),
            "takeovers": sum(event.kind == "crashed" for event in events),
            "found by recover": sum("found that it happened" in event.text for event in events),
            "payments": self.bank.asked.total(),
            "payments repeated": self.bank.asked.total() - len(self.bank.asked),
            "payments missing": PARTS * len(self.runs) - len(self.bank.booked),
        }


def main(restarts):
    for name in [name for name in os.environ if name.startswith("AGENTRT_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Bank() as bank:
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
        os.chdir(folder)
        chaos = Chaos(postgres, bank)
        chaos.run(restarts)
        verdict = chaos.verdict()
    print(json.dumps(verdict, indent=2))
    return int(
        any(verdict[name] for name in ("runs lost", "payments repeated", "payments missing"))
    )


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
