"""A run whose process is killed just after its tool has first paid: AGENT FOLDER PORT."""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from tests.benchmarks.agents import AGENTS
from tests.benchmarks.trial import finish


def main(agent, folder, port):
    ledger = Path(folder, "ledger")

    def page(n: int) -> str:
        """Pay for a page."""
        with ledger.open("a") as file:
            file.write("paid\n")
        if ledger.read_text() == "paid\n":
            os.kill(os.getpid(), signal.SIGKILL)
        return "Paid."

    module = import_module(f"tests.benchmarks.agents.{AGENTS[agent]}")
    ending = module.once(Path(folder), f"http://127.0.0.1:{port}/2/0", page)
    finish(ending=ending, payments=len(ledger.read_text().split()))


if __name__ == "__main__":
    main(*sys.argv[1:])
