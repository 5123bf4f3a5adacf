"""Turns each operation that Pydantic AI wants recorded into a call of the phase that it runs in."""

import json
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, cast

from pydantic_ai import ApprovalRequired
from pydantic_ai import durable_exec as theirs
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model
from pydantic_core import to_json

from agentrt.agents.loop import SETUP
from agentrt.core.secrets import mask
from agentrt.core.tool import ToolContext
from agentrt.core.tuning import tuning
from agentrt.integrations.pydantic_ai import fallbacks, requests, tools
from agentrt.integrations.pydantic_ai.messages import Transcript, masked

REPEATS = "agentrt_repeats"  # in an approval's metadata
Operation = theirs.DurableOperation[Any, Any, Any]
_WITHOUT_EFFECTS = (
    theirs.ToolsetGetToolsId
    | theirs.ToolsetGetInstructionsId
    | theirs.ToolsetValidateToolArgumentsId
    | theirs.ModelCountTokensId
    | theirs.ModelCancelSuspendedResponseId
    | theirs.EventStreamHandlerId
)


@dataclass
class AgentRun:
    transcript: Transcript = field(default_factory=Transcript)
    effects: set[str] = field(default_factory=set)  # those that its model has asked for
    schemas: dict[str, Any] = field(default_factory=dict)  # of its tools' arguments


agent_run: ContextVar[AgentRun] = ContextVar("agent_run")
current_model: ContextVar[Model] = ContextVar("current_model")
current_call: ContextVar[ToolCallPart] = ContextVar("current_call")


@dataclass
class Backend(theirs.DurableOperationBackend[dict[str, Any]]):
    name: str
    idempotent: Collection[str]
    repeats: Collection[str]
    stream: bool
    _streaming: Operation | None = None

    def bind(self, operation: Operation) -> "_Bound":
        if getattr(operation.operation_id, "streaming", False):
            self._streaming = operation
        return _Bound(self, operation)

    def config_for_tool(self, operation: Operation, **_: Any) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Any]:
        return ()

    async def record(self, operation: Operation, params: Any) -> Any:
        """The operation's result, as it is stored."""
        match operation.operation_id:
            case theirs.ModelRequestId():
                return await self._request(operation, params, "")
            case theirs.ModelCompactMessagesId():
                return await self._request(operation, params, "request_context")
            case theirs.ToolsetCallToolId():
                return await self._call_tool(operation, params)
        namer = theirs.JournalOperationNamer(self.name)
        name = namer.operation_name(operation.operation_id).rpartition("__")[2]
        is_safe = isinstance(operation.operation_id, _WITHOUT_EFFECTS) or name in self.idempotent

        async def body(_: ToolContext) -> Any:
            return operation.result_codec.dump(await operation.handler(params))

        outcome = await tools.perform(name, {}, body, idempotent=is_safe, label=SETUP)
        return tools.value_of(outcome, name)

    async def _request(self, operation: Operation, params: Any, inside: str) -> Any:
        """`inside` is the field of the parameters that holds the request, unless they are it."""
        asked = getattr(params, inside) if inside else params
        model = fallbacks.unwrapped(current_model.get(params.run_context.model))
        settings = asked.model_settings or {}
        shown = agent_run.get().transcript.request(asked.messages, asked.model_request_parameters)
        for given in (settings, model.settings or {}):
            tuning(extra_body=cast(Any, given.get("extra_body")))  # it must not undo the ceilings
        longest = settings.get("max_tokens") or (model.settings or {}).get("max_tokens")
        handler = operation.handler
        # A model with no address is a test's, which may have no stream.
        if self.stream and self._streaming and not inside and model.base_url:
            handler = self._streaming.handler

        async def send(max_tokens: int) -> tuple[ModelResponse, object]:
            limited = replace(asked, model_settings={**settings, "max_tokens": max_tokens})
            if shown.masked() != shown:
                limited = _without_credentials(limited)
            result = await handler(replace(params, **{inside: limited}) if inside else limited)
            response: Any = getattr(result, "response", result)
            is_as_asked = getattr(operation.operation_id, "streaming", False)
            return response, operation.result_codec.dump(result if is_as_asked else response)

        shown = replace(shown, max_tokens=longest or shown.max_tokens)
        sender = requests.Sender(model, send, fallbacks.has_fallback(params.run_context))
        return await sender.request(shown, params.run_context.run_step)

    async def _call_tool(self, operation: Operation, params: Any) -> Any:
        name, call, made = params.name, current_call.get(), agent_run.get().effects
        # As the model wrote them, since a default that validation fills in may differ next time.
        arguments, idempotent = call.args_as_dict(), name in self.idempotent
        if not (idempotent or name in self.repeats):
            spellings = (to_json(one, fallback=repr) for one in (arguments, params.tool_args))
            keys = {json.dumps([name, json.loads(one)], sort_keys=True) for one in spellings}
            if keys & made and not params.ctx.tool_call_approved:
                raise ApprovalRequired({REPEATS: "an earlier call"})
            made |= keys

        async def body(_: ToolContext) -> Any:
            return tools.as_result(operation.result_codec.dump(await operation.handler(params)))

        repeats = name in self.repeats
        outcome = await tools.perform(name, arguments, body, idempotent=idempotent, repeats=repeats)
        return tools.as_payload(outcome, name)


@dataclass
class _Bound:
    backend: Backend
    operation: Operation

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        return self.operation.result_codec.load(await self.backend.record(self.operation, params))


def _without_credentials(asked: Any) -> Any:
    parameters = asked.model_request_parameters
    if parts := parameters.instruction_parts:
        parts = [replace(part, content=mask(part.content)) for part in parts]
        parameters = replace(parameters, instruction_parts=parts)
    messages = list(map(masked, asked.messages))
    return replace(asked, messages=messages, model_request_parameters=parameters)
