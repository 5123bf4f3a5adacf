"""Which model a call goes to. A provider's SDK is imported only when it is first needed."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from agentrt.core.errors import UsageError, missing_extra
from agentrt.core.messages import Model
from agentrt.core.settings import NO_MODEL, Settings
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
    is_openai = name.startswith("openai:")
    options: dict[str, Any] = {
        "base_url": settings.base_url if is_openai == main.startswith("openai:") else "",
        "effort": settings.effort,
        "timeout": settings.model_timeout,
    }
    if is_openai:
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


def require_credentials(name: str, settings: Settings) -> str:
    """Raise if the model could not be called, and otherwise give its full name."""
    for other in settings.phase_models.values():
        connect(other, settings, name)
    return str(connect(name, settings, name).name)


class Models:
    """The models of one run. The most specific choice wins: the call's, the phase's, the run's."""

    def __init__(
        self,
        settings: Settings,
        given: Model | None,
        default: str | Model | None,
        by_phase: Mapping[str, str | Model],
        cleanup: AsyncExitStack,
    ) -> None:
        self._settings, self._cleanup = settings, cleanup
        self._main = given or settings.model or default or ""
        self._by_phase = {**by_phase, **settings.phase_models}
        self._connected: dict[str, Model] = {}
        self._connecting = asyncio.Lock()

    async def get(self, choice: str | Model | None, phase: str) -> Model:
        choice = choice or self._by_phase.get(phase) or self._main
        if not isinstance(choice, str):
            return choice
        async with self._connecting:
            if choice not in self._connected:
                main = self._main if isinstance(self._main, str) else self._main.name
                model = self._connected[choice] = await in_thread(
                    connect, choice, self._settings, main
                )
                self._cleanup.push_async_callback(model.aclose)
        return self._connected[choice]
