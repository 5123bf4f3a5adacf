"""The workloads that only agentrt runs."""

import subprocess
import sys
import time
from dataclasses import replace
from statistics import median

from agentrt import Agent, research, tool
from agentrt.models import Message, Reply, ToolUse, Usage
from agentrt.store.records import Batch
from agentrt.testing import ScriptedModel, use
from tests.benchmarks.beside_peers import scratch, size, trial
from tests.benchmarks.trial import PAYLOAD, text
from tests.support import library
from tests.support.provider import Provider


def long_machine():
    with scratch() as folder:
        curve = trial("steps", "agentrt", folder, 10_000)["curve"]
        # The phase's own `texts + (new,)` grows with the run, and is not the runtime's work.
        texts = tuple(text() for _ in range(9_950))
        began = time.process_time()
        for _ in range(1000):
            _ = texts + ("",)  # noqa: RUF005
        own = (time.process_time() - began) / 1000
        return {
            "growth": (curve[-1] - own) / curve[0],
            "gross": curve[-1] / curve[0],
            "file": size(folder) / 10_000 / PAYLOAD,
        }


def long_agent():
    marks = []

    class Instant:
        name = "instant"

        async def complete(self, request):
            marks.append(time.process_time())
            call = ToolUse(f"c{len(marks)}", "page", f'{{"n": {len(marks)}}}')
            return Reply(
                Message("assistant", calls=(call,))
                if not request.final
                else Message("assistant", "Done."),
                usage=Usage(1, 1),
            )

    def bytes_per_turn(turns):
        marks.clear()
        with scratch() as folder:
            agent = Agent(
                [tool(lambda n: text(), name="page", idempotent=True)],
                model=Instant(),
                max_turns=turns,
            )
            assert agent.run("go", runs_dir=folder, token_budget=10**9).status == "done"
            return size(folder) / turns

    short, long = bytes_per_turn(250), bytes_per_turn(1000)
    return {
        "growth": (marks[-1] - marks[-101]) / (marks[100] - marks[0]),
        "cpu": (marks[-1] - marks[0]) / 1000,
        "bytes_250": short,
        "bytes_1000": long,
    }


def start_up():
    def seconds(*arguments):
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - began

    with scratch() as few, scratch() as many:
        for folder in (few, many):
            run = research.run(
                "Orla",
                docs=library.write(folder / "docs"),
                model=ScriptedModel(library.researcher),
                runs_dir=folder,
                id="first",
            )
        history = Batch(steps=run.store.steps(run.record), calls=run.calls[:3])
        for added in [
            run.store.create(replace(run.record, id=f"r{n}"), history) for n in range(100_000)
        ]:
            added.result()
        commands = {
            "langgraph": ["-c", "import langgraph.graph"],
            "--help": ["-m", "agentrt", "--help"],
        }
        for label, folder in (("", few), (", 100,000 runs", many)):
            commands |= {
                f"{words[0]}{label}": ["-m", "agentrt", *words, "--runs-dir", folder]
                for words in (["list"], ["inspect", "first"])
            }
        rounds = [{name: seconds(*words) for name, words in commands.items()} for _ in range(7)]
    return {name: median(found[name] for found in rounds) for name in commands}


def parallel_tasks():
    def tasking_seconds(count):
        tasks = [{"question": f"Orla {n}?", "search": "Orla"} for n in range(count)]
        model = ScriptedModel(
            library.script(planning=lambda request: {"tasks": tasks}), latency=0.5
        )
        with scratch() as folder:
            # With room for more tasks, the step would also ask what is still unknown.
            docs = library.write(folder / "docs")
            step = research.run(
                "Orla?", docs=docs, model=model, max_tasks=count, runs_dir=folder
            ).steps[1]
        return step.ended - step.started

    return {"ratio": tasking_seconds(5) / tasking_seconds(1)}


def cache():
    page = tool(lambda n: text(), name="page", idempotent=True)
    gate = tool(lambda: "Go on.", name="gate", approval=True)
    script = [use(gate) if n == 10 else use(page, n=n) for n in range(19)] + ["Done."]
    with scratch() as folder, Provider(script) as provider:
        usage = (
            Agent([page, gate])
            .run("go", runs_dir=folder, **provider.options)
            .approve()
            .resume()
            .usage
        )
    return {"share": usage["cache_read_tokens"] / usage["input_tokens"]}


def measure(rounds):
    found = {}
    for work in (long_machine, long_agent, start_up, parallel_tasks, cache):
        print(work.__name__, file=sys.stderr)
        samples = [work() for _ in range(1 if work in (start_up, cache) else rounds)]
        found[work.__name__] = {
            name: median(sample[name] for sample in samples) for name in samples[0]
        }
    return found
