"""A model request of Pydantic AI's as a model call, which is priced and reserved like any other."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_ai.durable_exec import record_durable_unit
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models import Model

from agentrt.core.calls import ModelCall
from agentrt.core.errors import (
    AgentrtError,
    ModelError,
    Outage,
    RateLimited,
    Rejected,
    TooManyTokens,
)
from agentrt.core.messages import Reply, Request, Usage, emit
from agentrt.integrations.pydantic_ai import errors
from agentrt.integrations.pydantic_ai.messages import said
from agentrt.integrations.pydantic_ai.units import Unit
from agentrt.models import endpoints, failures, prices
from agentrt.models.adapter import learn_credentials
from agentrt.retries import ATTEMPTS
from agentrt.store.matching import cleaned

# Takes the longest reply to ask for, and gives the response with the form in which it is stored.
Send = Callable[[int], Awaitable[tuple[theirs.ModelResponse, object]]]


@dataclass(frozen=True)
class _Call(ModelCall):
    """A request that is known by what its phase has put into it, as `AgentRun.identity` says."""

    known_as: str = ""

    @property
    def identity(self) -> str:
        return self.known_as

    def is_answered_by(self, digest: str, request: Any) -> bool:
        """Format 3 knew a request by its turn alone, and let any instructions stand."""
        parts = ["messages"] if digest.startswith("=turn") else ["messages", "system"]
        now = cleaned(self.request)
        return all(cleaned(request[part]) == now[part] for part in parts)


class Sender:
    """The `Model` of one call."""

    def __init__(self, model: Model, send: Send, has_fallback: bool, retries: int) -> None:
        """`retries` are those that the model's client would have made."""
        self._model, self._send, self._unit = model, send, Unit()
        self.name, self.provider = model.model_id, model.base_url or model.system
        self.hosted = bool(model.base_url) and not endpoints.is_local(model.base_url or "")
        self._has_fallback, self._has_sent, self._failures = has_fallback, False, 0
        self._retries = retries
        learn_credentials(getattr(model, "client", None))

    async def request(self, shown: Request, identity: str) -> Any:
        """The stored form of the response. A failure is raised as Pydantic AI's own."""
        outcome = await _Call(shown, self, known_as=identity)
        record_durable_unit(executed=self._has_sent)
        if outcome.error is None:
            return json.loads(outcome.value["message"]["raw"])[0]
        cause = ModelError(outcome.error, outcome.call)
        raise errors.rebuilt(outcome.error, self._model.model_name) from cause

    def price(self, usage: Usage) -> float | None:
        return prices.cost(self._model.model_name, usage, self._model.base_url or "")

    async def complete(self, request: Request) -> Reply:
        self._has_sent = True
        try:
            response, stored = await self._unit.run(partial(self._send, request.max_tokens))
        except ModelAPIError as error:
            raise self._refusal(error, request.max_tokens) from error
        except Exception as error:
            if isinstance(error, AgentrtError) or not self._has_fallback:
                raise
            problem = errors.recorded(self.name, error, str(error))
            raise Rejected(problem, billed=not failures.is_unsent(error)) from error
        used = response.usage
        return Reply(
            replace(said(response), provider="pydantic-ai", raw=json.dumps([stored])),
            "max_tokens" if response.finish_reason == "length" else "end",
            Usage(
                used.input_tokens,
                used.output_tokens,
                used.cache_read_tokens,
                used.cache_write_tokens,
            ),
        )

    def _refusal(self, error: ModelAPIError, max_tokens: int) -> Outage:
        """An outage stops the run, unless the agent has another model to turn to."""
        status = getattr(error, "status_code", None)
        body = getattr(error, "body", None)
        said, detail = str(body), failures.message_of(body) or error.message
        if status == 400 and failures.is_about_max_tokens(detail, max_tokens):
            return TooManyTokens(f"{self.name}: {detail}", lasting=True, billed=False)
        problem = errors.recorded(self.name, error, detail)
        billed = (
            status in (200, *failures.MAY_BE_BILLED) if status else not failures.is_unsent(error)
        )
        self._failures += 1
        may_pass = not status or failures.may_pass(status, said)
        is_last = not may_pass or self._failures > min(self._retries, ATTEMPTS - 1)
        if failures.is_about_the_request(status, said) or (self._has_fallback and is_last):
            return Rejected(problem, billed=billed)
        wait = failures.retry_after(getattr(error, "headers", None) or {})
        kind = RateLimited if status == 429 else Outage
        return kind(problem, transient=may_pass, retry_after=wait, billed=billed)


async def shown_live(events: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """Passes them on, having given their text to the run's readers."""
    async for event in events:
        is_start = isinstance(event, theirs.PartStartEvent)
        match event.part if is_start else getattr(event, "delta", None):
            case theirs.TextPart(content=text) | theirs.TextPartDelta(content_delta=text):
                emit(text)
            case theirs.ThinkingPart(content=idea) | theirs.ThinkingPartDelta(content_delta=idea):
                emit(idea or "", thinking=True)
        yield event
