"""Performs model calls within the run's ceilings.

Invariants:
- The most an attempt can cost is reserved with its intent. It is settled with the reply, released
  if the provider refused the request, and otherwise stays charged.
- A reply is cut to fit the ceilings only when nothing else is in flight. If the cut mattered, the
  reply is dropped and the call waits, so a ceiling never changes what is recorded.
"""

import asyncio
from dataclasses import replace
from functools import partial

from agentrt.core import budget
from agentrt.core.budget import Price, Reservation
from agentrt.core.calls import ModelCall, Outcome
from agentrt.core.errors import Outage, Rejected, TooManyTokens
from agentrt.core.messages import Model, Reply, Usage
from agentrt.core.secrets import each_text, scrub
from agentrt.core.text import valid
from agentrt.core.values import plain
from agentrt.models.choosing import Models
from agentrt.models.prices import price_of
from agentrt.runtime.attempts import Attempts, Wait
from agentrt.runtime.retries import retrying, transient
from agentrt.store.records import CallRecord


class _NoRoom(Exception):
    pass


class ModelCalls:
    def __init__(self, attempts: Attempts, models: Models) -> None:
        self._attempts, self._journal, self._models = attempts, attempts.journal, models
        self._reservations = 0
        self._longest: dict[str, int] = {}  # replies that each model has turned out to allow
        self._settled = asyncio.Condition()

    async def perform(self, record: CallRecord, call: ModelCall) -> Outcome:
        model = await self._models.get(call.model, self._journal.run.phase)
        record.name = model.name
        try:
            reply = await retrying(
                partial(self._attempt, record, call, model),
                transient,
                partial(self._attempts.announce, record),
            )
        except _NoRoom as error:
            if call.keep:
                return self._attempts.fail(
                    record, call, "Not made, to leave budget for the rest of the run."
                )
            raise Wait("budget", str(error)) from None
        except Rejected as error:
            return self._attempts.fail(record, call, scrub(str(error)), "rejected")
        reply = replace(reply, window=self._attempts.settings.context_window or reply.window)
        # Half of an emoji could never be sent back with the rest of the conversation.
        return self._attempts.succeed(record, call, each_text(plain(reply), valid))

    async def _attempt(self, record: CallRecord, call: ModelCall, model: Model) -> Reply:
        price = price_of(model)
        request = call.request.masked()
        limits = (
            request.max_tokens,
            self._attempts.settings.context_window // 4,
            self._longest.get(model.name),
        )
        wanted = budget.worst_case(budget.input_bound(request), min(filter(None, limits)), price)
        held = await self._reserve(record, wanted, price, call.keep)
        billed = False
        try:
            await self._attempts.begin(record)
            billed = True
            reply = await model.complete(replace(request, max_tokens=held.max_tokens))
            if reply.usage.input_tokens or reply.usage.output_tokens or reply.stop == "overflow":
                billed = False  # a server that reports no usage leaves the reservation standing
            self._journal.charge(record, **vars(reply.usage), cost=price(reply.usage) or 0.0)
        except Outage as outage:
            billed = outage.billed
            if isinstance(outage, TooManyTokens):
                self._longest[model.name] = held.max_tokens // 2
            self._journal.update(record, status="new")
            raise
        finally:
            if not billed:
                self._journal.charge(record, held_tokens=-held.tokens, held_cost=-held.dollars)
            self._reservations -= 1
            async with self._settled:
                self._settled.notify_all()
        if reply.stop == "max_tokens" and held is not wanted:
            raise _NoRoom(self._shortfall(wanted))
        return reply

    async def _reserve(
        self, record: CallRecord, wanted: Reservation, price: Price, keep: float
    ) -> Reservation:
        def fits() -> bool:
            tokens, dollars = self._room(keep)
            return wanted.tokens <= tokens and wanted.dollars <= max(dollars, 0)

        if not fits():
            async with self._settled:  # calls in flight mostly cost far less than they reserved
                await self._settled.wait_for(lambda: fits() or not self._reservations)
        held = wanted if fits() else budget.shorten(wanted, price, *self._room(keep))
        if held is None or (held is not wanted and held.max_tokens <= record.output_tokens):
            raise _NoRoom(self._shortfall(wanted))
        self._reservations += 1
        unpriced = price(Usage()) is None
        self._journal.charge(
            record, held_tokens=held.tokens, held_cost=held.dollars, unpriced=unpriced
        )
        return held

    def _room(self, keep: float) -> tuple[float, float]:
        run, settings = self._journal.run, self._attempts.settings
        tokens = run.input_tokens + run.output_tokens + run.held_tokens
        return (
            settings.token_budget * (1 - keep) - tokens,
            max(settings.budget * (1 - keep) - run.cost - run.held_cost, 0),
        )

    def _shortfall(self, wanted: Reservation) -> str:
        tokens, dollars = self._room(0)
        settings = self._attempts.settings
        if wanted.dollars > dollars:
            return (
                f"The next call could cost up to ${wanted.dollars:.2f}, and ${dollars:.2f} of the "
                f"${settings.budget:g} budget is left. Raise it with --budget."
            )
        return (
            f"The next call could use up to {wanted.tokens:,} tokens, and {max(tokens, 0):,.0f} of "
            f"{settings.token_budget:,} are left. Raise the ceiling with --token-budget."
        )
