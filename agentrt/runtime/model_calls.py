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

from agentrt.core import budget
from agentrt.core.budget import Price, Reservation
from agentrt.core.calls import ModelCall, Outcome
from agentrt.core.errors import Adjusted, Outage, Rejected, TooManyTokens
from agentrt.core.messages import Model, Reply, Request, Usage, streaming
from agentrt.core.secrets import each_text, scrub
from agentrt.core.settings import Settings
from agentrt.core.text import valid
from agentrt.core.values import plain
from agentrt.models.selection import Models
from agentrt.runtime.attempts import Attempts, Wait
from agentrt.runtime.token_count import closer_bound
from agentrt.store.records import CallRecord

OVERTIME_SECONDS = 5  # of silence, for a reply that is still coming at the run's time limit
SMALLEST_WINDOW = 1000  # tokens


class _NoRoom(Exception):
    pass


class ModelCalls:
    def __init__(self, attempts: Attempts, models: Models, settings: Settings) -> None:
        self._attempts, self._journal, self._models = attempts, attempts.journal, models
        self._settings, self._reservations = settings, 0
        self._longest: dict[str, int] = {}  # the reply that a model, or one call, has room for
        self._settled = asyncio.Condition()

    async def perform(self, record: CallRecord, call: ModelCall) -> Outcome:
        phase = self._journal.run.phase
        model = await self._models.get(call.model, phase)
        record.name = model.name
        tuning = self._models.tuning(call.model, phase, call.request.tuning)
        request = replace(call.request.masked(), tuning=tuning)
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
        price = self._models.price(model)
        wanted = await self._wanted(record, request, model, reserve)
        held = await self._reserve(record, wanted, price, reserve)
        billed = False
        try:
            await self._attempts.begin(record)
            billed = True
            reply = await self._watched(model, replace(request, max_tokens=held.max_tokens))
            if reply.usage.input_tokens or reply.usage.output_tokens or reply.stop == "overflow":
                billed = False  # a server that reports no usage leaves the reservation standing
            self._journal.charge(record, **vars(reply.usage), cost=price(reply.usage) or 0.0)
        except Outage as outage:
            billed = outage.billed
            if isinstance(outage, TooManyTokens):
                self._longest[model.name if outage.lasting else record.id] = held.max_tokens // 2
            self._journal.transition(record, "release")
            raise
        finally:
            if not billed:
                self._journal.charge(record, held_tokens=-held.tokens, held_cost=-held.dollars)
            self._reservations -= 1
            async with self._settled:
                self._settled.notify_all()
        reply = replace(reply, window=self._settings.context_window or reply.window)
        if reply.stop != "max_tokens":
            return reply
        size = reply.usage.input_tokens + reply.usage.output_tokens
        if reply.usage.output_tokens < 0.9 * held.max_tokens and size >= SMALLEST_WINDOW:
            # The server stopped it before our limit did, so its window is full.
            return replace(reply, full=True, window=reply.window or size)
        if held is not wanted:
            raise _NoRoom(self._shortfall(wanted))
        roomier = min(2 * request.max_tokens, budget.LONGEST_REPLY)
        return replace(reply, full=self._limit(record, roomier) <= held.max_tokens)

    async def _watched(self, model: Model, request: Request) -> Reply:
        """Give up on a stream that has stalled. Past the time limit there is little patience."""
        loop = asyncio.get_running_loop()

        def heard(seconds: float | None) -> None:
            limit = min(seconds or math.inf, max(self._attempts.time_left, OVERTIME_SECONDS))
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
        if self._fits(rough, reserve) or not self._fits(
            budget.worst_case(0, min(longest, budget.SHORTEST_REPLY), price), reserve, settled=True
        ):
            return rough
        inputs = await closer_bound(self._journal, record, model, request)
        return budget.worst_case(inputs, longest, price)

    def _fits(self, wanted: Reservation, reserve: float, *, settled: bool = False) -> bool:
        """`settled` asks whether it could fit once the calls in flight have ended."""
        tokens, dollars = self._room(reserve)
        now = wanted.tokens <= tokens and wanted.dollars <= dollars
        return now or (settled and self._reservations > 0)

    async def _reserve(
        self, record: CallRecord, wanted: Reservation, price: Price, reserve: float
    ) -> Reservation:
        fits = partial(self._fits, wanted, reserve)
        if not fits():
            async with self._settled:  # calls in flight mostly cost far less than they reserved
                await self._settled.wait_for(lambda: fits() or not self._reservations)
        held = wanted if fits() else budget.shorten(wanted, price, *self._room(reserve))
        if held is None or (held is not wanted and held.max_tokens <= record.output_tokens):
            raise _NoRoom(self._shortfall(wanted))
        self._reservations += 1
        unpriced = price(Usage()) is None
        self._journal.charge(
            record, held_tokens=held.tokens, held_cost=held.dollars, unpriced=unpriced
        )
        return held

    def _room(self, reserve: float) -> tuple[float, float]:
        run, settings = self._journal.run, self._settings
        tokens = run.input_tokens + run.output_tokens + run.held_tokens
        return (
            settings.token_budget * (1 - reserve) - tokens,
            max(settings.budget * (1 - reserve) - run.cost - run.held_cost, 0),
        )

    def _shortfall(self, wanted: Reservation) -> str:
        tokens, dollars = self._room(0)
        settings = self._settings
        if wanted.dollars > dollars:
            return (
                f"The next call could cost up to ${wanted.dollars:.2f}, and ${dollars:.2f} of the "
                f"${settings.budget:g} budget is left. Raise it with `budget=`."
            )
        return (
            f"The next call could use up to {wanted.tokens:,} tokens, and {max(tokens, 0):,.0f} of "
            f"{settings.token_budget:,} are left. Raise the ceiling with `token_budget=`."
        )
