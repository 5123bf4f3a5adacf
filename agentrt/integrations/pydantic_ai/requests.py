"""A model request of Pydantic AI's as a model call, which is priced and reserved like any other."""

import json
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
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

# Takes the longest reply to ask for, and gives the response with the form in which it is stored.
Send = Callable[[int], Awaitable[tuple[theirs.ModelResponse, object]]]
_borrowed: dict[int, tuple[int, int]] = {}  # by client: its retries, and our requests in flight
_lock = threading.Lock()


@dataclass(frozen=True)
class _NumberedCall(ModelCall):
    """Known by its turn alone. Instructions often hold today's date, and are edited while runs
    wait: a reply that is paid for, and has perhaps been acted on, has to stand."""

    turn: int = 0

    @property
    def identity(self) -> str:
        return f"=turn{self.turn}"


class Sender:
    """The `Model` of one call."""

    def __init__(self, model: Model, send: Send, has_fallback: bool) -> None:
        self._model, self._send, self._unit = model, send, Unit()
        self.name, self.provider = model.model_id, model.base_url or model.system
        self.hosted = bool(model.base_url) and not endpoints.is_local(model.base_url or "")
        self._has_fallback, self._has_sent, self._failures = has_fallback, False, 0
        self._client = getattr(model, "client", None)
        learn_credentials(self._client)

    async def request(self, shown: Request, turn: int) -> Any:
        """The stored form of the response. A failure is raised as Pydantic AI's own."""
        outcome = await _NumberedCall(shown, self, turn=turn)
        record_durable_unit(executed=self._has_sent)
        if outcome.error is None:
            return json.loads(outcome.value["message"]["raw"])[0]
        cause = ModelError(outcome.error, outcome.call)
        raise errors.rebuilt(outcome.error, self._model.model_name) from cause

    def price(self, usage: Usage) -> float | None:
        return prices.cost(self._model.model_name, usage, self._model.base_url or "")

    async def complete(self, request: Request) -> Reply:
        self._has_sent = True
        # The SDK's own retries would be outside the budget, so we make them in its place.
        with _without_retries(self._client) as retries:
            try:
                response, stored = await self._unit.run(partial(self._send, request.max_tokens))
            except ModelAPIError as error:
                raise self._refusal(error, request.max_tokens, retries) from error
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

    def _refusal(self, error: ModelAPIError, max_tokens: int, retries: int) -> Outage:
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
        is_last = not may_pass or self._failures > min(retries, ATTEMPTS - 1)
        if failures.is_about_the_request(status, said) or (self._has_fallback and is_last):
            return Rejected(problem, billed=billed)
        wait = failures.retry_after(getattr(error, "headers", None) or {})
        kind = RateLimited if status == 429 else Outage
        return kind(problem, transient=may_pass, retry_after=wait, billed=billed)


@contextmanager
def _without_retries(client: Any) -> Iterator[int]:
    """Gives how many it would make. It has them back once no request of ours is using it."""
    if not isinstance(getattr(client, "max_retries", None), int):
        yield 0
        return
    with _lock:
        retries, users = _borrowed.get(id(client), (client.max_retries, 0))
        _borrowed[id(client)], client.max_retries = (retries, users + 1), 0
    try:
        yield retries
    finally:
        with _lock:
            if users := _borrowed.pop(id(client))[1] - 1:
                _borrowed[id(client)] = retries, users
            else:
                client.max_retries = retries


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
