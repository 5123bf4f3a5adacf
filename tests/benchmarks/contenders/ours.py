import asyncio
from dataclasses import dataclass

from agentrt import DONE, Machine, tool


@dataclass(frozen=True)
class Log:
    goal: str
    texts: tuple[str, ...] = ()


def machine(steps, work):
    call = tool(work, name="work", idempotent=True)

    async def step(state, ctx):
        texts = state.texts + (await ctx.call(call),)  # noqa: RUF005 (unpacking copies twice)
        return step if len(texts) < steps else DONE, Log(state.goal, texts)

    return Machine(Log, {step: [step, DONE]}, max_steps=steps, output="goal")


def run(path, config, name, steps, work):
    async def awaited() -> str:
        return work()

    assert (
        machine(steps, awaited if config == "async" else work)
        .run("go", id=name, runs_dir=path)
        .status
        == "done"
    )


async def many(path, config, runs, steps, work):
    looping = machine(steps, work)
    ended = await asyncio.gather(*(looping.arun("go", runs_dir=path) for _ in range(runs)))
    assert {run.status for run in ended} == {"done"}
