"""The money, tokens and time that a run has left. Its child runs draw on the same."""

import asyncio

from agentrt.core import budget
from agentrt.core.budget import Price, Reservation
from agentrt.core.settings import Settings
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import Wait


class Ceilings:
    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal, self.settings = journal, settings
        self._reservations, self._settled = 0, asyncio.Condition()

    @property
    def time_left(self) -> float:
        limit = self.settings.time_limit
        return limit - self._journal.seconds if limit else float("inf")

    def check_time(self) -> None:
        if self.time_left <= 0:
            reached = f"The time limit of {self.settings.time_limit:g} s is reached."
            raise Wait("budget", f"{reached} Raise it with `time_limit=`.")

    def fits(self, wanted: Reservation, reserve: float, *, settled: bool = False) -> bool:
        """`settled` asks whether it could fit once the calls in flight have ended."""
        tokens, dollars = self._room(reserve)
        now = wanted.tokens <= tokens and wanted.dollars <= dollars
        return now or (settled and self._reservations > 0)

    async def largest_that_fits(
        self, wanted: Reservation, price: Price, reserve: float
    ) -> Reservation | None:
        """As much of it as there is room for. The caller must `hold` that before it awaits."""
        if not self.fits(wanted, reserve):
            async with self._settled:  # calls in flight mostly cost far less than they reserved
                await self._settled.wait_for(
                    lambda: self.fits(wanted, reserve) or not self._reservations
                )
        if self.fits(wanted, reserve):
            return wanted
        return budget.shorten(wanted, price, *self._room(reserve))

    def hold(self) -> None:
        self._reservations += 1

    async def settle(self) -> None:
        self._reservations -= 1
        async with self._settled:
            self._settled.notify_all()

    def _room(self, reserve: float) -> tuple[float, float]:
        run, settings = self._journal.run, self.settings
        tokens = run.input_tokens + run.output_tokens + run.held_tokens
        return (
            settings.token_budget * (1 - reserve) - tokens,
            max(settings.budget * (1 - reserve) - run.cost - run.held_cost, 0),
        )

    def shortfall(self, wanted: Reservation) -> str:
        tokens, dollars = self._room(0)
        settings = self.settings
        if wanted.dollars > dollars:
            return (
                f"The next call could cost up to ${wanted.dollars:.2f}, and ${dollars:.2f} of the "
                f"${settings.budget:g} budget is left. Raise it with `budget=`."
            )
        return (
            f"The next call could use up to {wanted.tokens:,} tokens, and {max(tokens, 0):,.0f} of "
            f"{settings.token_budget:,} are left. Raise the ceiling with `token_budget=`."
        )
