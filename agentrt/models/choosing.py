"""Which model a call goes to. A provider's SDK is imported only when it is first needed."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from agentrt.core.budget import Price
from agentrt.core.errors import UsageError, missing_extra
from agentrt.core.messages import Model, Tuning, Usage
from agentrt.core.settings import NO_MODEL, Settings
from agentrt.models import endpoints, prices
from agentrt.models.endpoints import is_openai
from agentrt.threads import in_thread

OBJECT = "object:"  # stored for a model that was passed as an object, which a name cannot rebuild


def check_name(name: str) -> None:
    provider, colon, rest = name.partition(":")
    if not name.strip() or (colon and provider == "openai" and not rest):
        raise UsageError("--model takes claude-..., openai:NAME or none.")


def connect(name: str, settings: Settings, main: str) -> Any:
    """A model by name. `--base-url` is the address of the provider of `main`, the run's model."""
    if name == NO_MODEL:
        raise UsageError("This agent needs a language model, and the run has --model none.")
    if name.startswith(OBJECT):
        raise UsageError(
            f"The run's model, {name.removeprefix(OBJECT)}, was passed as an object. Pass it "
            "again, or name one with --model."
        )
    options: dict[str, Any] = {
        "base_url": _base_url(name, settings, main),
        "effort": settings.effort,
        "timeout": settings.model_timeout,
    }
    if is_openai(name):
        try:
            from agentrt.models.openai import OpenAI
        except ImportError:
            raise missing_extra("An openai: model", "openai") from None
        return OpenAI(name, **options)
    if name and not name.startswith("claude-") and not options["base_url"]:
        raise UsageError(
            f"Unknown model '{name}'. Use claude-..., openai:NAME or none, or add --base-url."
        )
    from agentrt.models.anthropic import Claude

    return Claude(name, **options)


def _base_url(name: str, settings: Settings, main: str) -> str:
    return settings.base_url if is_openai(name) == is_openai(main) else ""


def require_credentials(name: str, settings: Settings) -> str:
    """Raise if the model could not be called, and otherwise give its full name."""
    for other in settings.phase_models.values():
        connect(other, settings, name)
    return str(connect(name, settings, name).name)


def require_price(model: str | Model, settings: Settings, main: str) -> None:
    """A budget cannot hold a hosted model whose price is unknown, and must not seem to."""
    name = model if isinstance(model, str) else model.name
    if settings.tokens_capped or _stated(name, settings, main):
        return
    if not isinstance(model, str):
        unpriced = getattr(model, "hosted", False) and prices.price_of(model)(Usage()) is None
    elif name in ("", NO_MODEL) or name.startswith(OBJECT):
        return
    else:
        url = endpoints.address(name, _base_url(name, settings, main))
        unpriced = not endpoints.is_local(url) and prices.cost(name, Usage(), url) is None
    if unpriced:
        raise UsageError(
            f"The price of {name} is not known, so --budget could not hold. Give it in dollars for "
            f"a million tokens, as --price {name}=INPUT,OUTPUT, or set --token-budget."
        )


def _stated(name: str, settings: Settings, main: str) -> tuple[float, ...] | None:
    """A price without a model's name is for the run's model."""
    names = (name, name.removeprefix("openai:"), *([""] if name == main else ()))
    return next(filter(None, map(settings.price.get, names)), None)


class Models:
    """The models of one run. The most specific choice wins: the call's, the phase's, the run's."""

    def __init__(
        self,
        settings: Settings,
        given: Model | None,
        default: str | Model | None,
        by_phase: Mapping[str, str | Model],
        tuning: Tuning,
        cleanup: AsyncExitStack,
    ) -> None:
        self._settings, self._cleanup = settings, cleanup
        self._main = given or settings.model or default or ""
        self._main_name = self._main if isinstance(self._main, str) else self._main.name
        self._by_phase = {**by_phase, **settings.phase_models}
        self._connected: dict[str, Model] = {}
        self._connecting = asyncio.Lock()
        extra_body = json.dumps(settings.extra_body) if settings.extra_body else ""
        of_run = Tuning(settings.temperature, extra_body, tuple(settings.headers.items()))
        # An agent's headers are for its own provider, and not for another that the run has chosen.
        self._tuning = (tuning if self._is_mains(default or self._main) else Tuning()).under(of_run)

    async def get(self, choice: str | Model | None, phase: str) -> Model:
        choice = choice or self._by_phase.get(phase) or self._main
        if isinstance(choice, str):
            async with self._connecting:
                if choice not in self._connected:
                    model = self._connected[choice] = await in_thread(
                        connect, choice, self._settings, self._main_name
                    )
                    self._cleanup.push_async_callback(model.aclose)
            choice = self._connected[choice]
        require_price(choice, self._settings, self._main_name)
        return choice

    def price(self, model: Model) -> Price:
        rates = _stated(model.name, self._settings, self._main_name or model.name)
        return prices.stated(rates) if rates else prices.price_of(model)

    def tuning(self, choice: str | Model | None, phase: str, own: Tuning) -> Tuning:
        """Like `--base-url`, the run's is for the provider of the run's model."""
        chosen = choice or self._by_phase.get(phase) or self._main
        return self._tuning.under(own) if self._is_mains(chosen) else own

    def _is_mains(self, choice: str | Model) -> bool:
        if isinstance(choice, str) and isinstance(self._main, str):
            return is_openai(choice) == is_openai(self._main)
        return choice is self._main
