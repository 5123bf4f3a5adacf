"""Which model a call goes to, at what price, and with what added to its request."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from agentrt.core.budget import Price
from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError
from agentrt.core.messages import Model, Tuning, Usage
from agentrt.core.settings import Settings
from agentrt.models import endpoints, prices
from agentrt.models.clients import NO_MODEL, OBJECT, Clients, Target
from agentrt.models.endpoints import is_openai


class Models:
    """The models of one run. The most specific choice wins: the call's, the phase's, the run's."""

    def __init__(self, clients: Clients, machine: Definition[Any], settings: Settings) -> None:
        self._clients, self._machine, self._settings = clients, machine, settings
        self._main = settings.model_object or settings.model or machine.model or ""
        self._main_name = self._main if isinstance(self._main, str) else self._main.name
        self._by_phase = {**machine.models, **settings.phase_models}
        self._connected: dict[str, Model] = {}
        extra_body = json.dumps(settings.extra_body) if settings.extra_body else ""
        of_run = Tuning(settings.temperature, extra_body, tuple(settings.headers.items()))
        # An agent's headers are for its own provider, and not for another that the run has chosen.
        own = machine.tuning if self._has_main_provider(machine.model or self._main) else Tuning()
        self._tuning = own.under(of_run)

    async def resolve_name(self) -> str:
        """The full name of the run's model, or "" if that is an object. Raises if any of the run's
        models lacks credentials or a price."""
        main = self._main
        if isinstance(main, str) and self._machine.needs_model(replace(self._settings, model=main)):
            for name in self._settings.phase_models.values():
                await self._connect(name)
            main = self._main_name = (await self._connect(main)).name
        for model in (main, *self._by_phase.values()):
            self._require_price(model)
        return main if isinstance(main, str) else ""

    async def get(self, choice: str | Model | None, phase: str) -> Model:
        choice = choice or self._by_phase.get(phase) or self._main
        model = await self._connect(choice) if isinstance(choice, str) else choice
        self._require_price(model)
        return model

    def price(self, model: Model) -> Price:
        rates = self._stated_rates(model.name, self._main_name or model.name)
        return prices.stated(rates) if rates else prices.price_of(model)

    def tuning(self, choice: str | Model | None, phase: str, own: Tuning) -> Tuning:
        """Like the address, the run's is for the provider of the run's model."""
        chosen = choice or self._by_phase.get(phase) or self._main
        return self._tuning.under(own) if self._has_main_provider(chosen) else own

    async def _connect(self, name: str) -> Model:
        if name not in self._connected:
            settings = self._settings
            target = Target(name, self._base_url(name), settings.effort, settings.model_timeout)
            self._connected[name] = await self._clients.get(target)
        return self._connected[name]

    def _base_url(self, name: str) -> str:
        return self._settings.base_url if is_openai(name) == is_openai(self._main_name) else ""

    def _has_main_provider(self, choice: str | Model) -> bool:
        if isinstance(choice, str) and isinstance(self._main, str):
            return is_openai(choice) == is_openai(self._main)
        return choice is self._main

    def _stated_rates(self, name: str, main: str) -> tuple[float, ...] | None:
        """A price without a model's name is for the run's model."""
        names = (name, name.removeprefix("openai:"), *([""] if name == main else ()))
        return next(filter(None, map(self._settings.price.get, names)), None)

    def _require_price(self, model: str | Model) -> None:
        """A budget cannot hold a model whose price is unknown, and must not seem to. Unless the
        user has chosen a budget, a model that is not hosted is taken to be free."""
        name, settings = model if isinstance(model, str) else model.name, self._settings
        is_capped = settings.tokens_capped and not (
            settings.needs_prices or settings.dollars_capped
        )
        if is_capped or self._stated_rates(name, self._main_name or name):
            return
        if not isinstance(model, str):
            hosted, price = getattr(model, "hosted", False), prices.price_of(model)
        elif name in ("", NO_MODEL) or name.startswith(OBJECT):
            return
        else:
            url = endpoints.address(name, self._base_url(name))
            hosted, price = not endpoints.is_local(url), partial(prices.cost, name, url=url)
        if (hosted or settings.dollars_capped) and price(Usage()) is None:
            otherwise = (
                "with 0,0 if it is free" if settings.dollars_capped else "or set `token_budget=`"
            )
            raise UsageError(
                f"The price of {name} is not known, so `budget=` could not hold. Give it in "
                f"dollars for a million tokens, as `price='{name}=INPUT,OUTPUT'`, {otherwise}."
            )
