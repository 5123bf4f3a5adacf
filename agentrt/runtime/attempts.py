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
from agentrt.phases.stepper import Stepper
from agentrt.runtime.ceilings import Ceilings
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import stop_signals

T = TypeVar("T")


class Attempts:
    def __init__(self, journal: Journal, in_flight: InFlight, ceilings: Ceilings) -> None:
        self.journal, self.in_flight, self.ceilings = journal, in_flight, ceilings
        self._stopped, self._stop_signals = False, stop_signals.get()
        self.step: Stepper | None = None  # the open one

    def stop(self) -> None:
        """Let no more attempts begin."""
        self._stopped = True

    @property
    def stopping(self) -> bool:
        return self._stopped or bool(self._stop_signals)

    def is_unwanted(self, record: CallRecord) -> bool:
        """Whether its run is cancelled, or its branch has lost a race."""
        return bool(
            self.step and self.step.calls.is_unwanted(record.id, self.journal.run.cancelling > 0)
        )

    async def begin(self, record: CallRecord, *, even_unwanted: bool = False) -> None:
        journal = self.journal
        if self.is_unwanted(record) and not even_unwanted:
            if record.status != "new":
                journal.transition(record, "release")
            raise asyncio.CancelledError
        record.due = record.settles = 0.0  # whatever it waited for has come
        self.ceilings.check_time()
        started = record.started or time.time()
        journal.transition(record, "start", attempts=record.attempts + 1, started=started)
        try:
            await journal.save()
            unwanted = self.is_unwanted(record) and not even_unwanted
            if self.stopping or journal.cancelled or unwanted:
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

        try:  # most calls work at once, and setting up tenacity costs a tenth of a step
            return await work()
        except Exception as error:
            failures = [error]
        async for attempt in AsyncRetrying(
            **retries.policy(worth_it, attempts), before_sleep=announce
        ):
            with attempt:
                if failures:
                    raise failures.pop()
                return await work()
        raise AssertionError("tenacity raises the last error")

    def note_retry(self, record: CallRecord, error: BaseException, seconds: float = 0) -> None:
        self.in_flight.ended(record)
        if self.stopping:
            raise asyncio.CancelledError
        when = f" in {seconds:.1f} s" if seconds else ""
        self.journal.note("retry", f"{clip(describe(error), 500)} Trying again{when}.", record.id)
        self.journal.save_soon()
