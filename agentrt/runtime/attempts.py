"""The life of one call's record: intent, then an outcome or a wait.

Invariant: `begin` is the only way to start an attempt, and it returns only once the intent is on
disk under this owner's fence.
"""

import asyncio
import time
from typing import Any

from agentrt.core.calls import Call, Outcome
from agentrt.core.errors import describe
from agentrt.core.secrets import each_text, mask
from agentrt.core.settings import Settings
from agentrt.core.text import clip
from agentrt.core.values import plain
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import signals

LONGEST_ERROR = 20_000  # characters


class Wait(Exception):
    """The call can go no further until a person acts. Without a sealed `note`, its last stays."""

    def __init__(self, reason: str, note: str | None = None) -> None:
        self.reason, self.note = reason, note


class NotRun(Exception):
    """The call fails before any attempt, for this reason."""


class Attempts:
    def __init__(self, journal: Journal, settings: Settings) -> None:
        self.journal, self.settings = journal, settings
        self._stopped, self._signals = False, signals.get()
        self.tasks: dict[asyncio.Task[None], CallRecord] = {}  # one for each call being made

    def stop(self) -> None:
        self._stopped = True

    @property
    def stopping(self) -> bool:
        return self._stopped or bool(self._signals)

    @property
    def alone(self) -> bool:
        return len(self.tasks) == 1

    @property
    def time_left(self) -> float:
        limit = self.settings.time_limit
        return limit - self.journal.seconds if limit else float("inf")

    def check_time(self) -> None:
        if self.time_left <= 0:
            limit = self.settings.time_limit
            raise Wait(
                "budget", f"The time limit of {limit:g} s is reached. Raise it with --time-limit."
            )

    async def begin(self, record: CallRecord) -> None:
        journal = self.journal
        self.check_time()
        journal.update(
            record,
            status="started",
            reason="",
            attempts=record.attempts + 1,
            started=record.started or time.time(),
        )
        try:
            await journal.save(alone=self.alone)
            if self.stopping or journal.cancelled:
                raise asyncio.CancelledError
            for observer in journal.observers:
                await observer.performing(record)
        except BaseException:
            journal.update(record, status="new", attempts=record.attempts - 1)  # nothing was done
            raise
        self.journal.in_flight.add(id(record))

    def succeed(self, record: CallRecord, call: Call, value: Any) -> Outcome:
        value = plain(value)
        self._end(record, status="done", result=self.journal.packer.pack(value), returns="")
        return Outcome(each_text(value, mask) if call.by_model else value, call=record.id)

    def fail(self, record: CallRecord, call: Call, error: str, reason: str = "") -> Outcome:
        error = clip(self.journal.seal(error), LONGEST_ERROR)
        self._end(record, status="failed", error=error, reason=reason)
        return self.journal.outcome(record, call)

    def deny(self, record: CallRecord, call: Call, sealed_reason: str) -> Outcome:
        self._end(record, status="denied", error=sealed_reason or "No reason was given.")
        return self.journal.outcome(record, call)

    def announce(self, record: CallRecord, error: BaseException, seconds: float) -> None:
        """Record that a failed attempt will be followed by another."""
        self.journal.in_flight.discard(id(record))
        if self.stopping:
            raise asyncio.CancelledError
        when = f" in {seconds:.1f} s" if seconds else ""
        self.journal.note("retry", f"{clip(describe(error), 500)} Trying again{when}.", record.id)
        self.journal.save_soon()

    def _end(self, record: CallRecord, *, reason: str = "", **fields: Any) -> None:
        now = time.time()
        self.journal.update(
            record, reason=reason, started=record.started or now, ended=now, **fields
        )
