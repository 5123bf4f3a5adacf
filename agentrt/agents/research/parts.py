"""Splitting work that is too much for one request."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from agentrt.core.context import Context
from agentrt.core.errors import ContextOverflow

T = TypeVar("T")
R = TypeVar("R")


async def in_parts(
    items: Sequence[T], work: Callable[[Sequence[T]], Awaitable[R]], most: int, ctx: Context
) -> list[R]:
    """Halve the items until each part has at most `most` and fits the model's context."""
    if len(items) <= most:
        try:
            return [await work(items)]
        except ContextOverflow:
            if len(items) <= 1:
                raise
    half = len(items) // 2
    halves = await ctx.gather(
        in_parts(part, work, most, ctx) for part in (items[:half], items[half:])
    )
    return [result for results in halves for result in results]
