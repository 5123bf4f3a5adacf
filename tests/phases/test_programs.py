"""Random asyncio programs, under shuffled completion orders and a crash at every commit."""

import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt import tool, workflow
from agentrt.testing import crash_everywhere

WAYS = "in_turn gather ours group tasks wait completed timeout lock queue".split()
programs = st.recursive(
    st.sampled_from(["effect", "effect", "read", "sleep"]),
    lambda inner: st.tuples(st.sampled_from(WAYS), st.lists(inner, min_size=2, max_size=2)),
    max_leaves=3,
)


async def combine(way, parts, ctx):
    """The results in the order given, whichever way the parts are run."""
    match way:
        case "in_turn":
            return [await part() for part in parts]
        case "gather":
            return await asyncio.gather(*(part() for part in parts))
        case "ours":
            return list(await ctx.gather(part() for part in parts))
        case "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(part()) for part in parts]
        case "tasks":
            tasks = [asyncio.create_task(part()) for part in parts]
            return [await task for task in tasks]
        case "wait":
            pending = tasks = [asyncio.create_task(part()) for part in parts]
            while pending:
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        case "completed":

            async def numbered(at, part):
                return at, await part()

            ending = asyncio.as_completed([numbered(*one) for one in enumerate(parts)])
            return [result for _, result in sorted([await one for one in ending])]
        case "timeout":
            async with asyncio.timeout(600):
                return await combine("gather", parts, ctx)
        case "lock":
            lock = asyncio.Semaphore(max(len(parts) - 1, 1))

            async def locked(part):
                async with lock:
                    return await part()

            return await asyncio.gather(*map(locked, parts))
        case "queue":
            queue, results = asyncio.Queue(), {}

            async def worker():
                while True:
                    at, part = await queue.get()
                    results[at] = await part()
                    queue.task_done()

            workers = [asyncio.create_task(worker()) for _ in range(2)]
            for one in enumerate(parts):
                await queue.put(one)
            await queue.join()
            for one in workers:
                one.cancel()
            return [results[at] for at in range(len(parts))]
    return [task.result() for task in tasks]


def expected(program, name="p"):
    if isinstance(program, str):
        return f"{program} {name}"
    return [expected(part, f"{name}{at}") for at, part in enumerate(program[1])]


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=3)
@given(st.lists(programs, min_size=2, max_size=3), st.integers(0, 99))
def test_effects_and_output_are_the_same_and_no_task_sees_another_order(way, parts, seed):
    program = way, parts
    ledger, witnessed, dice = [], [], random.Random(seed)

    @tool
    async def effect(name: str) -> str:
        ledger.append(name)
        return f"effect {name}"

    @tool(idempotent=True)
    async def read(name: str, seen: list[str]) -> str:
        """It starts only once all that the program has seen is on disk, so that must stand."""
        witnessed.append(seen)
        await asyncio.sleep(dice.random() / 200)
        return f"read {name}"

    @workflow
    async def running(goal, ctx):
        seen = []  # in the order in which things ended, which all tasks share

        async def run(part, name):
            if isinstance(part, tuple):
                parts = [lambda p=p, n=n: run(p, f"{name}{n}") for n, p in enumerate(part[1])]
                return await combine(part[0], parts, ctx)
            if part == "effect":
                result = await ctx.call(effect, name=name)
            elif part == "read":
                result = await ctx.call(read, name=name, seen=list(seen))
            else:
                result = await asyncio.sleep(0.002, f"sleep {name}")
            seen.append(name)
            return result

        output = await run(program, "p")
        await ctx.call(read, name="end", seen=list(seen))
        assert output == expected(program)
        return output

    def effects():
        assert all(seen == max(witnessed, key=len)[: len(seen)] for seen in witnessed)
        assert len(ledger) == len(set(ledger)) == str(expected(program)).count("effect")
        return sorted(ledger)

    def reset():
        ledger.clear()
        witnessed.clear()

    report = crash_everywhere(running, "go", seed=seed, reset=reset, effects=effects)
    assert (report.problems, report.crashes > 5) == ([], True)
