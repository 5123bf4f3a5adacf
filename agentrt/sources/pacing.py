"""Spaces out requests to one service, across all the tasks and runs of a process."""

import asyncio
import time

from agentrt import forks

_lock = forks.Lock()
_next_turn: dict[str, float] = {}


async def take_turn(service: str, seconds_apart: float) -> None:
    with _lock:
        now = time.monotonic()
        for idle in [name for name, turn in _next_turn.items() if turn < now]:
            del _next_turn[idle]
        turn = _next_turn.get(service, now)
        _next_turn[service] = turn + seconds_apart
    await asyncio.sleep(turn - now)
