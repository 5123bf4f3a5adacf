"""What users really run: a tool agent's turns, beside other frameworks and the bare SDK."""

import json
import os
import signal
import subprocess
import sys
from statistics import median

from tests.benchmarks.agents import AGENTS
from tests.benchmarks.beside_peers import scratch
from tests.benchmarks.turn_trial import WORKLOADS

PATIENCE = 300  # seconds, after which a contender has no figure


def run(module, *arguments):
    with scratch() as empty:
        keys = {"ANTHROPIC_API_KEY": "made-up", "ANTHROPIC_CONFIG_DIR": str(empty)}
        return subprocess.run(
            [sys.executable, "-m", f"tests.benchmarks.{module}", *arguments],
            env=os.environ | keys,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )


def figures_of(done):
    if done.returncode:
        raise RuntimeError(f"{done.args} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def trial(workload, agent, port):
    with scratch() as folder:
        try:
            return figures_of(run("turn_trial", workload, agent, folder, port))
        except subprocess.TimeoutExpired:
            return {}


def killed_while_paying(agent, port):
    with scratch() as folder:
        assert run("payment_trial", agent, folder, port).returncode == -signal.SIGKILL
        return figures_of(run("payment_trial", agent, folder, port))


def measure(rounds, agents=AGENTS, workloads=WORKLOADS):
    """The median of each figure, by agent and workload."""
    found = {agent: {} for agent in agents}
    command = [sys.executable, "-m", "tests.benchmarks.model_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            for workload in workloads:
                print(f"turns: {workload}", file=sys.stderr)
                # The long run has a sixth of the others' turns, and so varies more.
                count = {"crowd": 1, "long": 3 * rounds}.get(workload, rounds)
                taken = [{a: trial(workload, a, port) for a in agents} for _ in range(count)]
                for agent, figures in taken[0].items():
                    found[agent][workload] = {
                        name: median(one[agent][name] for one in taken) for name in figures
                    }
            for agent in filter(lambda name: name.startswith("Pydantic AI on"), agents):
                found[agent]["kill"] = killed_while_paying(agent, port)
        finally:
            server.kill()
    return found
