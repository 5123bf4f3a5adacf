"""A run's place in its thread: when it may begin, and what it is told of those before it.

Invariant: a run whose caller is waiting for it stays owned, so nobody else drives it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from agentrt.core.calls import Earlier
from agentrt.core.errors import NotOwner, UsageError
from agentrt.history.earlier import left_by
from agentrt.history.snapshot import Snapshot
from agentrt.runtime.journal import Journal
from agentrt.store import signals, threads
from agentrt.threads import finished, in_thread, spawn

LOOK_SECONDS = 0.05
MOST_RECALLED = 50  # runs, beside the last that the same machine finished
Resume = Callable[[Snapshot], Coroutine[Any, Any, object]]


async def has_turn(journal: Journal, resume: Resume | None, check_stop: Callable[[], None]) -> bool:
    """Whether all before it have finished. A worker, which has no `resume`, does not wait for that.

    A run that failed, or that someone stopped, is cancelled: the thread has moved on from it.
    """
    store = journal.store

    def look() -> Snapshot | None:
        # A cancelled run's last side effect has a few seconds to end.
        for run in threads.recent(store.query, journal.run):
            if not run.finished or (run.status == "cancelled" and store.alive(run)):
                return Snapshot(store, run)
        return None

    while ahead := await in_thread(look, pool=store.readers):
        check_stop()
        run = ahead.record
        if run.status in ("failed", "interrupted") and not run.cancelling:
            with suppress(UsageError):  # it has just been resumed to its end, or deleted
                await finished(signals.cancel(store, run))
        elif run.finished or (resume and ahead.alive):
            await asyncio.sleep(LOOK_SECONDS)
        elif (
            not resume
            or ahead.status in ("waiting", "failed")
            or run.queue == "temporal"
            or not await _resumed(resume(ahead), check_stop)
        ):
            return False
    return True


async def _resumed(work: Coroutine[Any, Any, object], check_stop: Callable[[], None]) -> bool:
    """False if this process lacks something that the run needs, such as its deps."""
    task = spawn(work)
    try:
        while not (await asyncio.wait([task], timeout=LOOK_SECONDS))[0]:
            check_stop()
        with suppress(NotOwner):
            task.result()
    except UsageError:
        return False
    finally:
        if task.cancel():
            await asyncio.wait([task])
    return True


async def recall(journal: Journal) -> list[Earlier]:
    def read() -> tuple[list[Earlier], list[Snapshot]]:
        store = journal.store
        runs: list[Snapshot] = []
        for run in threads.earlier(store.query, own := journal.run):
            has_the_rest = (run.status, run.agent, run.edges) == ("done", own.agent, own.edges)
            if has_the_rest or len(runs) < MOST_RECALLED:
                runs.insert(0, Snapshot(store, run))
            if has_the_rest:
                break
        return list(map(left_by, runs)), runs

    earlier, runs = await in_thread(read)
    for run in runs:  # they cannot be deleted meanwhile, so their rows need not be written again
        journal.codec.packer.known.update(run.values.rows)
    return earlier
