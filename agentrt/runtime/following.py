"""Waits for a run that something else drives."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from agentrt.core.errors import StoreError
from agentrt.history.observer import Observer
from agentrt.history.snapshot import Snapshot
from agentrt.runtime.watch import Pulse, watching
from agentrt.store.records import Batch
from agentrt.threads import in_thread

LOOK_SECONDS = 1  # for what is not in its row: an owner's death, or an earlier run of its thread


def needs_someone(run: Snapshot) -> bool:
    """Whether it has ended, or will stay as it is until a person acts."""
    if run.status == "waiting":
        return _held_up(run, needs_someone) or any(one.needs_person for one in run.waiting)
    return run.record.finished or run.status in ("failed", "interrupted")


def would_return(run: Snapshot) -> bool:
    """Whether `run()` would have returned by now: it only sleeps through timers."""
    if run.status != "waiting":
        return needs_someone(run)
    reasons = {waiting.reason for waiting in run.waiting}
    return needs_someone(run) or _held_up(run, would_return) or reasons == {"message"}


def _held_up(run: Snapshot, stopped: Callable[[Snapshot], bool]) -> bool:
    """By an earlier run of its thread. One that has merely failed is about to be cancelled."""
    ahead = run.behind
    stays = ahead and (ahead.status == "waiting" or ahead.record.cancelling)
    return bool(ahead and stays and not ahead.record.finished and stopped(ahead))


async def until(
    run: Snapshot, over: Callable[[Snapshot], bool], observer: Observer | None = None
) -> None:
    changed = asyncio.Event()
    step, seen = run.record.step + 1, {(call.id, call.status) for call in run.open_calls}

    def hear(pulse: Pulse | None) -> None:
        if observer or not pulse or pulse.status != "running":
            changed.set()

    def look() -> tuple[bool, Batch]:
        ended = over(run.refresh())
        calls = run.store.calls(run.record, step) if observer else ()
        return ended, Batch(calls=[call for call in calls if (call.id, call.status) not in seen])

    with watching(run.store, run.record.key, hear):
        while True:
            changed.clear()
            patience: float | None = LOOK_SECONDS
            with suppress(StoreError):  # workers outlast a restart of the database, and so do we
                ended, news = await in_thread(look)
                seen.update((call.id, call.status) for call in news.calls)
                step = run.record.step + 1
                if run.record.queue and (run.record.step or not run.record.thread):
                    patience = None
                if observer:
                    observer.committed(run.record, news)
                if ended:
                    return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), patience)
