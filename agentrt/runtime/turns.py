"""A run's place in its thread: when it may begin, and what it is told of those before it."""

import asyncio
from contextlib import suppress

from agentrt.core.calls import Earlier
from agentrt.core.errors import UsageError
from agentrt.history.earlier import left_by
from agentrt.history.snapshot import Snapshot
from agentrt.runtime.journal import Journal
from agentrt.store import signals, threads
from agentrt.threads import finished, in_thread


async def has_turn(journal: Journal) -> bool:
    """A run that failed, or that someone stopped, is cancelled: the thread has moved on from it."""
    store = journal.store
    while True:
        earlier = await in_thread(threads.recent, store.query, journal.run)
        run = next((run for run in earlier if not run.finished), None)
        if run and run.status in ("failed", "interrupted") and not run.cancelling:
            with suppress(UsageError):  # it has just been resumed to its end, or deleted
                await finished(signals.cancel(store, run))
        elif run:
            return False
        elif any(run.status == "cancelled" and store.alive(run) for run in earlier):
            await asyncio.sleep(0.05)  # its last side effect has a few seconds to end
        else:
            return True


async def recall(journal: Journal) -> list[Earlier]:
    def read() -> tuple[list[Earlier], list[Snapshot]]:
        store = journal.store
        runs = [Snapshot(store, run) for run in threads.recent(store.query, journal.run)]
        return list(map(left_by, runs)), runs

    earlier, runs = await in_thread(read)
    for run in runs:  # they cannot be deleted meanwhile, so their rows need not be written again
        journal.codec.packer.known.update(run.values.rows)
    return earlier
