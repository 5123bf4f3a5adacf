"""When an attempt at a call may start, which are in flight, and how a failed one is retried.

Invariant: `begin` is the only way to start an attempt, and it returns only once the intent is on
disk under this owner's fence.
"""

import asyncio
import time
from collections.abc import Callable

from tenacity import AsyncRetrying

from agentrt import retries
from agentrt.core.errors import describe
from agentrt.core.text import clip
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import stop_signals


class Wait(Exception):
    """The call can go no further until a person acts. `note` is sealed text to show them; without
    one, the call keeps the note that it has."""

    def __init__(self, reason: str, note: str | None = None) -> None:
        self.reason, self.note = reason, note


class NotRun(Exception):
    """The call fails before any attempt, for this reason."""


class Attempts:
    def __init__(self, journal: Journal, time_limit: float) -> None:
        self.journal, self._time_limit = journal, time_limit
        self._stopped, self._stop_signals = False, stop_signals.get()
        self._in_flight: set[int] = set()  # by id(), since two records may have one call's id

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
        self._in_flight.add(id(record))

    def end(self, record: CallRecord) -> None:
        self._in_flight.discard(id(record))

    @property
    def any_in_flight(self) -> bool:
        return bool(self._in_flight)

    def is_in_flight(self, record: CallRecord) -> bool:
        return id(record) in self._in_flight

    def retrying(
        self,
        record: CallRecord,
        worth_it: Callable[[BaseException], bool] = retries.transient,
        attempts: int = retries.ATTEMPTS,
    ) -> AsyncRetrying:
        return AsyncRetrying(
            **retries.policy(worth_it, attempts),
            before_sleep=lambda state: self.note_retry(
                record, retries.last_error(state), state.upcoming_sleep
            ),
        )

    def note_retry(self, record: CallRecord, error: BaseException, seconds: float = 0) -> None:
        self.end(record)
        if self.stopping:
            raise asyncio.CancelledError
        when = f" in {seconds:.1f} s" if seconds else ""
        self.journal.note("retry", f"{clip(describe(error), 500)} Trying again{when}.", record.id)
        self.journal.save_soon()
