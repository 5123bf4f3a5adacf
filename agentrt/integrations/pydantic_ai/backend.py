"""Turns each operation that Pydantic AI wants recorded into a call of the phase that it runs in."""

from collections.abc import Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, cast

from pydantic_ai import ApprovalRequired
from pydantic_ai import durable_exec as theirs
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from agentrt.agents.loop import SETUP
from agentrt.core.errors import UsageError
from agentrt.core.secrets import mask
from agentrt.core.tool import ToolContext
from agentrt.core.tuning import hold_credentials, tuning
from agentrt.integrations.pydantic_ai import fallbacks, format_3, requests, tools
from agentrt.integrations.pydantic_ai.messages import Transcript, masked
from agentrt.runtime import deps
from agentrt.store.matching import Step

_CHANGED = "changed_deps"  # in a stored result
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
    step: Step
    origin: str  # the agent's name, and the deps that the phase gave it
    # The static instructions that come with the agent's code, and so may be edited while runs wait.
    own_instructions: Collection[str]
    deferred: list[tuple[str, Any]]  # see `format_3`
    transcript: Transcript = field(default_factory=Transcript)
    schemas: dict[str, Any] = field(default_factory=dict)  # of its tools' arguments
    credentials: list[object] = field(default_factory=list)  # held, so that they stay known

    def identity(self, asked: Any) -> str:
        """Return what the phase has put into a request. What a function adds to the instructions,
        such as today's date, is left out, so that a reply which is paid for stands."""
        parts = asked.model_request_parameters.instruction_parts or ()
        static = {part.content.strip() for part in parts if not part.dynamic}
        given = sorted(
            one for one in static if not any(one in own for own in self.own_instructions)
        )
        text = f"{self.origin} {given} {self.transcript.digest}"
        return f"={sha256(text.encode(errors='replace')).hexdigest()[:16]}"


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
        run = agent_run.get()
        shown = run.transcript.request(asked.messages, asked.model_request_parameters)
        for given in (settings, model.settings or {}):
            checked = tuning(extra_body=cast(Any, given.get("extra_body")))  # for the ceilings
            run.credentials += hold_credentials(checked)
        longest = settings.get("max_tokens") or (model.settings or {}).get("max_tokens")
        # The SDK's own retries would be outside the budget, so we make them in its place.
        retries = getattr(getattr(model, "client", None), "max_retries", None)
        retries = {**(model.settings or {}), **settings}.get("max_retries", retries)
        once = {"max_retries": 0} if isinstance(retries, int) and retries else {}
        handler = operation.handler
        # A model with no address is a test's, which may have no stream.
        if self.stream and self._streaming and not inside and model.base_url:
            handler = self._streaming.handler

        async def send(max_tokens: int) -> tuple[ModelResponse, object]:
            limited = replace(asked, model_settings={**settings, **once, "max_tokens": max_tokens})
            if shown.masked() != shown:
                limited = _without_credentials(limited)
            result = await handler(replace(params, **{inside: limited}) if inside else limited)
            response: Any = getattr(result, "response", result)
            is_as_asked = getattr(operation.operation_id, "streaming", False)
            return response, operation.result_codec.dump(result if is_as_asked else response)

        shown = replace(shown, max_tokens=longest or shown.max_tokens)
        sender = requests.Sender(
            model,
            send,
            fallbacks.has_fallback(params.run_context),
            cast(int, retries) if once else 0,
        )
        return await sender.request(shown, run.identity(asked))

    async def _call_tool(self, operation: Operation, params: Any) -> Any:
        name, run, approved = params.name, agent_run.get(), params.ctx.tool_call_approved
        # As the model wrote them, since a default that validation fills in may differ next time.
        arguments = current_call.get().args_as_dict()
        if not approved and format_3.was_deferred(run.step, run.deferred, name, arguments):
            raise ApprovalRequired
        # The run's own deps are watched by the kernel. Others are the phase's data.
        own = None if params.ctx.deps is run.step.settings.deps else params.ctx.deps

        async def body(_: ToolContext) -> Any:
            before = deps.fingerprints(own)
            payload: Any = operation.result_codec.dump(await operation.handler(params))
            changed = deps.changed(before, deps.fingerprints(own))
            return tools.as_result(payload | {_CHANGED: changed} if changed else payload)

        outcome = await tools.perform(
            name,
            arguments,
            body,
            idempotent=name in self.idempotent,
            repeats=name in self.repeats or None,
            spellings=(to_jsonable_python(params.tool_args, fallback=repr, bytes_mode="base64"),),
            approved=approved,
        )
        payload = tools.as_payload(outcome, name)
        if changed := payload.pop(_CHANGED, None):
            raise UsageError(
                f"{name} changed {deps.named(changed)}, which a resume would lose, since the tool "
                f"does not run again. {deps.ADVICE} Then fork the run, or start another."
            )
        return payload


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
