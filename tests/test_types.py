"""What a user's type checker makes of a program."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from agentrt import DONE, Agent, Context, Machine, Runtime, ToolContext, open_run, tool


@dataclass
class Invoice:
    total: float


@tool(approval=lambda amount: amount > 50)
def refund(amount: float, context: ToolContext[Invoice]) -> str:
    assert_type(context.deps.total, float)
    return ""


async def adding(state: Invoice, ctx: Context) -> tuple[Any, Invoice]:
    assert_type(await ctx.receive("paid", type=Invoice), Invoice)
    assert_type(await ctx.run(clerk, "go"), Invoice)
    return DONE, state


def total(state: Invoice) -> float:
    return state.total


clerk = Agent([refund], output=Invoice, verify=lambda invoice: invoice.total > 0)
assert_type(Agent([refund, clerk]).run("go").output, str)
assert_type(clerk.run("go").approve().resume().output, Invoice)
assert_type(clerk.stream("go").run.fork(0).output, Invoice)
assert_type(Agent(output=list[int]).resume("r").output, list[int])
assert_type(Agent(output=Literal["a", "b"]).run("go").output, Literal["a", "b"])
assert_type(Machine(Invoice, {adding: [DONE]}, output=total).run("go").output, float)
assert_type(open_run("r").output, Any)


async def main() -> None:
    run = await Runtime([clerk]).start(clerk, "go")
    assert_type((await run.wait()).output, Invoice)
    async for event in run.stream():
        assert_type(event.text, str)


wrong: int = clerk.run("go").output
"""
MYPY = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={ROOT}/.mypy_cache/users"]
PYRIGHT = [ROOT / ".venv-mcp/node_modules/.bin/pyright", "--pythonpath", sys.executable]


@pytest.mark.parametrize(
    "checker", [MYPY, pytest.param(PYRIGHT, marks=pytest.mark.servers)], ids=["mypy", "pyright"]
)
def test_a_runs_output_has_its_agents_type(checker):
    Path("program.py").write_text(PROGRAM)
    said = subprocess.run([*checker, "program.py"], capture_output=True, text=True).stdout
    errors = [line for line in said.splitlines() if " error: " in line]
    assert [f"program.py:{PROGRAM.count(chr(10))}:" in line for line in errors] == [True], said
