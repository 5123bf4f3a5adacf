"""How fast this process sends requests to each provider, whichever run they are for.

A 429 pauses them all, and spaces them out more widely. Each reply narrows the spacing again.
"""

import asyncio
import threading
import time

from tenacity import RetryCallState, Retrying

from agentrt import retries
from agentrt.core.errors import RateLimited
from agentrt.core.messages import Model
from agentrt.forks import reset_after_fork

MOST_PAUSES = 10  # with no reply between them, after which the provider counts as being down
FORGET_SECONDS = 60  # since the last pause ended
NARROWEST, WIDEST, NARROWING = 0.005, 1.0, 0.95  # seconds between requests, and its factor


class Pacer:
    def __init__(self) -> None:
        self._spacing = self._last_sent = self._paused_at = self._paused_until = 0.0
        self._pauses = 0
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._guard = threading.Lock()
        self._queues: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    async def turn(self, per_minute: float) -> float:
        """Wait until a request may be sent, and give that time."""
        loop, spacing = asyncio.get_running_loop(), 60 / per_minute if per_minute else 0.0
        queue = self._queues.get(loop)
        if (queue and queue.locked()) or self._take_turn(spacing):
            with self._guard:
                self._queues = {k: v for k, v in self._queues.items() if not k.is_closed()}
                queue = self._queues.setdefault(loop, asyncio.Lock())
            async with queue:  # first come, first served
                while wait := self._take_turn(spacing):
                    await asyncio.sleep(wait)
        return time.monotonic()

    def _take_turn(self, spacing: float) -> float:
        """0 if it was taken, and otherwise how long to wait."""
        with self._guard:
            now = time.monotonic()
            if now > self._paused_until + FORGET_SECONDS:
                self._spacing, self._pauses = 0.0, 0
            free_at = max(self._last_sent + max(spacing, self._spacing), self._paused_until)
            if free_at <= now:
                self._last_sent = now
            return max(free_at - now, 0.0)

    def answered(self) -> None:
        with self._guard:
            self._spacing, self._pauses = self._spacing * NARROWING, 0

    def refused(self, sent_at: float, refusal: RateLimited) -> None:
        with self._guard:
            if sent_at > self._paused_at and retries.transient(refusal):  # else it is old news
                self._pauses += 1
                self._paused_at = time.monotonic()
                self._paused_until = self._paused_at + (refusal.retry_after or self._backoff())
                self._spacing = min(max(2 * self._spacing, NARROWEST), WIDEST)
            if self._pauses >= MOST_PAUSES:  # each call that is queued fails at its next refusal
                refusal.transient, self._spacing = False, 0.0
                self._paused_until = time.monotonic()
                if not any(queue.locked() for queue in self._queues.values()):
                    self._pauses = 0  # so that a resume is given as long again

    def _backoff(self) -> float:
        state = RetryCallState(Retrying(), None, (), {})
        state.attempt_number = self._pauses
        return retries.backoff(state)


_pacers: dict[str, Pacer] = {}


def pacer_of(model: Model) -> Pacer:
    provider = str(getattr(model, "provider", model.name))
    return _pacers.get(provider) or _pacers.setdefault(provider, Pacer())
