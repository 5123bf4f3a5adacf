"""When an attempt at a call may start, and how a failed one is retried.

Invariant: `begin` is the only way to start a call that acts on the world, and it returns only once
the intent is on disk under this owner's fence.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState

from agentrt import retries
from agentrt.core.errors import describe
from agentrt.core.text import clip
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import stop_signals

T = TypeVar("T")


class Wait(Exception):
    """The call can go no further until a person acts. `note` is sealed text to show them; without
    one, the call keeps the note that it has."""

    def __init__(self, reason: str, note: str | None = None) -> None:
        self.reason, self.note = reason, note


class NotRun(Exception):
    """The call fails before any attempt, for this reason."""


class Attempts:
    def __init__(self, journal: Journal, in_flight: InFlight, time_limit: float) -> None:
        self.journal, self.in_flight, self._time_limit = journal, in_flight, time_limit
        self._stopped, self._stop_signals = False, stop_signals.get()

    def stop(self) -> None:
        """Let no more attempts begin."""
        self._stopped = True

    @property
    def stopping(self) -> bool:
        return self._stopped or bool(self._stop_signals)

    @property
    def time_left(self) -> float:
        return self._time_limit - self.journal.seconds if self._time_limit else float("inf")

    def check_time(self) -> None:
        if self.time_left <= 0:
            reached = f"The time limit of {self._time_limit:g} s is reached."
            raise Wait("budget", f"{reached} Raise it with `time_limit=`.")

    async def begin(self, record: CallRecord) -> None:
        journal = self.journal
        self.check_time()
        started = record.started or time.time()
        journal.transition(record, "start", attempts=record.attempts + 1, started=started)
        try:
            await journal.save()
            if self.stopping or journal.cancelled:
                raise asyncio.CancelledError
            for observer in journal.observers:
                await observer.performing(record)
        except BaseException:
            journal.transition(record, "release", attempts=record.attempts - 1)
            raise
        self.in_flight.began(record)

    async def retrying(
        self,
        record: CallRecord,
        work: Callable[[], Awaitable[T]],
        worth_it: Callable[[BaseException], bool] = retries.transient,
        attempts: int = retries.ATTEMPTS,
    ) -> T:
        def announce(state: RetryCallState) -> None:
            self.note_retry(record, retries.last_error(state), state.upcoming_sleep)

        async for attempt in AsyncRetrying(
            **retries.policy(worth_it, attempts), before_sleep=announce
        ):
            with attempt:
                return await work()
        raise AssertionError("tenacity raises the last error")

    def note_retry(self, record: CallRecord, error: BaseException, seconds: float = 0) -> None:
        self.in_flight.ended(record)
        if self.stopping:
            raise asyncio.CancelledError
        when = f" in {seconds:.1f} s" if seconds else ""
        self.journal.note("retry", f"{clip(describe(error), 500)} Trying again{when}.", record.id)
        self.journal.save_soon()
