"""Performs model calls within the run's ceilings.

Invariants:
- The most an attempt can cost is reserved with its intent. It is settled with the reply, released
  if the provider refused the request, and otherwise stays charged.
- A reply is cut to fit the ceilings only when nothing else is in flight. If the cut mattered, the
  reply is dropped and the call waits, so a ceiling never changes what is recorded.
"""

import asyncio
import math
from dataclasses import replace
from functools import partial
from operator import attrgetter

from agentrt.core import budget
from agentrt.core.budget import Price, Reservation
from agentrt.core.calls import ModelCall, Outcome
from agentrt.core.errors import Adjusted, Outage, RateLimited, Rejected, TooManyTokens
from agentrt.core.messages import Model, Reply, Request, Usage, streaming
from agentrt.core.secrets import each_text, scrub
from agentrt.core.settings import Settings
from agentrt.core.text import valid
from agentrt.core.values import plain
from agentrt.models import files
from agentrt.models.selection import Models
from agentrt.runtime import drafts
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.pacing import pacer_of
from agentrt.runtime.stops import Wait
from agentrt.runtime.token_count import closer_bound
from agentrt.store.records import CallRecord
from agentrt.threads import in_thread

OVERTIME_SECONDS = 5  # of silence, for a reply that is still coming at the run's time limit
SMALLEST_WINDOW = 1000  # tokens


class _NoRoom(Exception):
    pass


class ModelCalls:
    def __init__(self, attempts: Attempts, models: Models, settings: Settings) -> None:
        self._attempts, self._journal, self._models = attempts, attempts.journal, models
        self._settings, self._ceilings = settings, attempts.ceilings
        self._longest: dict[str, int] = {}  # the reply that a model, or one call, has room for

    async def perform(self, record: CallRecord, call: ModelCall) -> Outcome:
        phase = self._journal.run.phase
        model = await self._models.get(call.model, phase)
        record.name = model.name
        tuning = self._models.tuning(call.model, phase, call.request.tuning)
        request = replace(call.request.masked(), tuning=tuning)
        if any(map(attrgetter("all_files"), request.messages)):
            request = await in_thread(files.fitted, request)
        attempt = partial(self._adjusting, record, request, model, call.reserve_fraction)
        try:
            reply = await self._attempts.retrying(record, attempt)
        except _NoRoom as error:
            if call.reserve_fraction:
                return self._journal.fail(
                    record, call, "Not made, to leave budget for the rest of the run."
                )
            raise Wait("budget", str(error)) from None
        except Rejected as error:
            return self._journal.fail(record, call, scrub(str(error)), "rejected")
        # Half of an emoji could never be sent back with the rest of the conversation.
        return self._journal.succeed(record, call, each_text(plain(reply), valid))

    async def _adjusting(
        self, record: CallRecord, request: Request, model: Model, reserve: float
    ) -> Reply:
        """This ends, since each refusal takes something out of the request for good."""
        while True:
            try:
                return await self._attempt(record, request, model, reserve)
            except Adjusted as refusal:
                self._attempts.note_retry(record, refusal)

    async def _attempt(
        self, record: CallRecord, request: Request, model: Model, reserve: float
    ) -> Reply:
        price, pacer = self._models.price(model), pacer_of(model)
        sent_at = await pacer.turn(self._settings.requests_per_minute)
        wanted = await self._wanted(record, request, model, reserve)
        held = await self._reserve(record, wanted, price, reserve)
        billed = False
        try:
            await self._attempts.begin(record)
            billed = True
            with drafts.being_written(self._journal.run, record):
                reply = await self._watched(model, replace(request, max_tokens=held.max_tokens))
            pacer.answered()
            if reply.usage.input_tokens or reply.usage.output_tokens or reply.stop == "overflow":
                billed = False  # a server that reports no usage leaves the reservation standing
            self._journal.charge(record, **vars(reply.usage), cost=price(reply.usage) or 0.0)
        except Outage as outage:
            billed = outage.billed
            if isinstance(outage, RateLimited):
                pacer.refused(sent_at, outage)
            if isinstance(outage, TooManyTokens):
                self._longest[model.name if outage.lasting else record.id] = held.max_tokens // 2
            self._journal.transition(record, "release")
            raise
        finally:
            if not billed:
                self._journal.charge(record, held_tokens=-held.tokens, held_cost=-held.dollars)
            await self._ceilings.settle()
        reply = replace(reply, window=self._settings.context_window or reply.window)
        if reply.stop != "max_tokens":
            return reply
        size = reply.usage.input_tokens + reply.usage.output_tokens
        if reply.usage.output_tokens < 0.9 * held.max_tokens and size >= SMALLEST_WINDOW:
            # The server stopped it before our limit did, so its window is full.
            return replace(reply, full=True, window=reply.window or size)
        if held is not wanted:
            raise _NoRoom(self._ceilings.shortfall(wanted))
        roomier = min(2 * request.max_tokens, budget.LONGEST_REPLY)
        return replace(reply, full=self._limit(record, roomier) <= held.max_tokens)

    async def _watched(self, model: Model, request: Request) -> Reply:
        """Give up on a stream that has stalled. Past the time limit there is little patience."""
        loop = asyncio.get_running_loop()

        def heard(seconds: float | None) -> None:
            limit = min(seconds or math.inf, max(self._ceilings.time_left, OVERTIME_SECONDS))
            if not silence.expired():
                silence.reschedule(None if limit == math.inf else loop.time() + limit)

        marker = streaming.set(heard)
        try:
            async with asyncio.timeout(None) as silence:
                return await model.complete(request)
        except TimeoutError:
            if not silence.expired():
                raise
            raise Outage(f"The reply of {model.name} stalled.", transient=True) from None
        finally:
            streaming.reset(marker)

    def _limit(self, record: CallRecord, max_tokens: int) -> int:
        known = map(self._longest.get, (record.name, record.id))
        return min(filter(None, (max_tokens, self._settings.context_window // 4, *known)))

    async def _wanted(
        self, record: CallRecord, request: Request, model: Model, reserve: float
    ) -> Reservation:
        price, longest = self._models.price(model), self._limit(record, request.max_tokens)
        rough = budget.worst_case(budget.rounded_up(budget.input_bound(request)), longest, price)
        if self._ceilings.fits(rough, reserve) or not self._ceilings.fits(
            budget.worst_case(0, min(longest, budget.SHORTEST_REPLY), price), reserve, settled=True
        ):
            return rough
        inputs = await closer_bound(self._journal, record, model, request)
        return budget.worst_case(inputs, longest, price)

    async def _reserve(
        self, record: CallRecord, wanted: Reservation, price: Price, reserve: float
    ) -> Reservation:
        held = await self._ceilings.largest_that_fits(wanted, price, reserve)
        if held is None or (held is not wanted and held.max_tokens <= record.output_tokens):
            raise _NoRoom(self._ceilings.shortfall(wanted))
        self._ceilings.hold()
        unpriced = price(Usage()) is None
        self._journal.charge(
            record, held_tokens=held.tokens, held_cost=held.dollars, unpriced=unpriced
        )
        return held
