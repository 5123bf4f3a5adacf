"""Keeps the garbage collector's finalizers out of a phase, since they run at no fixed point.

A client that closes itself in a new task, as the model SDKs' do, would otherwise take a place in
the phase, and so move the id of every later call.
"""

import asyncio
import gc
import os

from agentrt.core.awaiting import Watch, in_phase
from agentrt.phases.loop import PhaseLoop

_paused: list[tuple[PhaseLoop, Watch | None]] = []  # at most one, as collections never overlap


def _on_collection(stage: str, _: object) -> None:
    if stage == "stop" and _paused:
        loop, watch = _paused.pop()
        _switch(loop, watch, running=True)
    elif stage == "start" and isinstance(running := asyncio._get_running_loop(), PhaseLoop):
        watch = in_phase.get()
        _paused.append((running, watch := watch if watch and watch.running else None))
        _switch(running.outer, watch, running=False)


def _switch(loop: asyncio.AbstractEventLoop | None, watch: Watch | None, *, running: bool) -> None:
    asyncio._set_running_loop(loop)
    if watch:
        watch.running = running


gc.callbacks.append(_on_collection)
os.register_at_fork(after_in_child=_paused.clear)
