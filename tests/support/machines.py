from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentrt import DONE, Machine

SHOP = str(Path(__file__).with_name("shop.py"))


@dataclass(frozen=True)
class Box:
    goal: str
    output: Any = None


def one_phase(body):
    """A machine whose output is whatever `await body(ctx)` gives."""

    async def only(state, ctx):
        return DONE, replace(state, output=await body(ctx))

    return Machine(Box, {only: [DONE]})


def stored_bytes(folder="runs"):
    return b"".join(
        path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix != ".lock"
    )
