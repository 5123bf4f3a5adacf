"""Helpers for testing your own agent, with no key and no network."""

import functools
import inspect
import random
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from agentrt.core.errors import ToolError
from agentrt.core.tool import Tool
from agentrt.machine import Machine
from agentrt.models.scripted import ScriptedModel, use
from agentrt.runtime.runtime import default as runtime
from agentrt.testing.crashes import CrashReport, crash_everywhere

__all__ = ["CrashReport", "ScriptedModel", "assert_replays", "crash_everywhere", "flaky", "use"]
T = TypeVar("T", bound=Tool[..., Any])


def assert_replays(path: str | Path, agent: Machine[Any] | None = None) -> None:
    """Fail, with the first difference, unless today's code does what an exported run did."""
    if difference := runtime.replay_file(Path(path), agent):
        raise AssertionError(str(difference))


def flaky(tool: T, rate: float = 0.3, *, seed: int = 0) -> T:
    """The tool, but failing this share of its calls before it does anything."""
    dice = random.Random(seed)

    def roll() -> None:
        if dice.random() < rate:
            raise ToolError(f"{tool.name} is unavailable just now (an injected failure).")

    def plain(*args: Any, **kwargs: Any) -> Any:
        roll()
        return tool.function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    wrapper = awaited if inspect.iscoroutinefunction(tool.function) else plain
    return replace(tool, function=functools.wraps(tool.function)(wrapper))
