"""Agents for workers to serve, and a way to start workers."""

import asyncio
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from agentrt import DONE, Machine, tool
from tests.support.machines import SHOP
from tests.support.processes import spawn, until

ORDERS = Path(__file__).parents[2] / "docs/examples/orders.py"


def log(line):
    with open("ledger", "a") as ledger:
        ledger.write(f"{line} {os.getpid()}\n")


@tool(idempotent=True)
async def think(key: str, seconds: float) -> None:
    log(f"think {key}")
    await asyncio.sleep(seconds)


@tool
async def act(key: str) -> None:
    log(f"act {key}")
    await asyncio.sleep(0.02)


@dataclass(frozen=True)
class Job:
    name: str
    seconds: float = 0.3
    output: int = 0


async def working(state, ctx):
    await ctx.call(think, key=f"{state.name}/{state.output}", seconds=state.seconds)
    await ctx.call(act, key=f"{state.name}/{state.output}")
    return working if state.output < 2 else DONE, replace(state, output=state.output + 1)


job = Machine(Job, {working: [working, DONE]})


class Workers:
    def __init__(self, temporal=None):
        """Without Temporal, they take this machine's runs."""
        self.options, self.flags, self.processes = {}, [], []
        if temporal:
            queue = secrets.token_hex(4)
            self.options = {"temporal": temporal.address, "task_queue": queue}
            self.flags = ["--temporal", temporal.address, "--task-queue", queue]

    def start(self, *flags, **options):
        names = ("refunder", "napper", "clerk", "mailer", "bomb", "ponderer")
        agents = [f"{__file__}:job", f"{ORDERS}:orders", *(f"{SHOP}:{name}" for name in names)]
        log_file = Path(f"worker-{len(self.processes)}.log")
        environment = (
            os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | options.pop("env", {})
        )
        with log_file.open("w") as out:
            process = spawn(
                "worker",
                *self.flags,
                *(f"--agent={name}" for name in agents),
                *flags,
                stdout=out,
                stderr=out,
                env=environment,
                **options,
            )
        self.processes.append(process)
        until(lambda: "Serving" in log_file.read_text() or process.poll() is not None)
        assert "Serving" in log_file.read_text(), log_file.read_text()
        return process

    def said(self):
        return "".join(path.read_text() for path in sorted(Path().glob("worker-*.log")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
