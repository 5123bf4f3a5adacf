"""The capability that ties an agent to the journal whenever it runs inside a phase."""

import asyncio
import inspect
import json
import time
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar, cast

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext
from pydantic_ai._utils import override_now_utc
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.durable_exec._utils import DurableModel
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDefinition

from agentrt.core.awaiting import in_phase
from agentrt.core.calls import Gather, Question
from agentrt.core.errors import UsageError
from agentrt.core.internals import require
from agentrt.core.values import alike
from agentrt.integrations.pydantic_ai import backend, fallbacks, format_3, tools
from agentrt.integrations.pydantic_ai.backend import AgentRun, Backend
from agentrt.integrations.pydantic_ai.requests import shown_live
from agentrt.phases.clean_up import WORK_IN_EXITS
from agentrt.phases.loop import PhaseLoop
from agentrt.phases.monitor import Level, watched
from agentrt.runtime import deps, variables
from agentrt.store.matching import Step
from agentrt.threads import Daemons

T = TypeVar("T")
_THREADS = Daemons()  # a phase's loop runs their work on the spot, and a tool's on a thread
WORK_IN_EXITS.update(["pydantic_ai", "pydantic_graph"])  # its tools run as a stream is closed
variables.PASSED.add("_override_")  # or a test's `agent.override(model=...)` would be ignored
# The capabilities that every agent has, or that we add. Any other may run the user's code.
_WITHOUT_CALLBACKS = (
    "Durability",
    "ToolSearch",
    "PendingMessageDrainCapability",
    "ReinjectSystemPrompt",
)


class Durability(BaseDurabilityCapability[Any]):
    """Outside a durable run it does nothing.

    idempotent: the tools that may be run twice. Any other is taken to have side effects.
    repeats: the tools with side effects that a model may call again with the same arguments.
    stream: whether requests are streamed, so that readers see replies as they are written.
    The other options are those of Pydantic AI's own durability capabilities.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="agentrt",
        durable_unit_noun="call",
        durable_container_noun="run",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        thread_wakeable_loop=False,
    )
    _records_wrapper_toolset_leaves = True  # or such tools would run again at every resume

    _made_in_phase = False  # so that even its static instructions may be the phase's data

    def __init__(
        self,
        *,
        idempotent: Collection[str] = (),
        repeats: Collection[str] = (),
        stream: bool = True,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        for names in (idempotent, repeats):
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise UsageError(f"Durability takes lists of tools' names, not {names!r}.")
        self._options = frozenset(idempotent), frozenset(repeats), stream

    @property
    def in_durable_context(self) -> bool:
        return in_phase.get() is not None

    def for_agent(self, agent: Any) -> Any:
        bound = copy(self)
        bound._made_in_phase = self.in_durable_context
        return super(Durability, bound).for_agent(agent)

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, *self._options)

    def get_default_run_id(self) -> str | None:
        return _step().place_id if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def resolve_model_id(self, ctx: Any, *, model_id: str) -> Model | None:
        """Once for each name, or every request would make an HTTP client of its own."""
        model = await super().resolve_model_id(ctx, model_id=model_id)
        if model is None and self.in_durable_context:
            model = self._models_by_id[model_id] = infer_model(model_id)
        return model

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        if not self.in_durable_context:
            return await handler()
        step, agent = _step(), cast(Any, ctx.agent)
        given = {} if ctx.deps is step.settings.deps else deps.fingerprints(ctx.deps)
        static = [
            one.instruction for one in agent._instructions if isinstance(one.instruction, str)
        ]
        origin = [self.name, given, agent._system_prompts if self._made_in_phase else ()]
        own = AgentRun(
            step,
            json.dumps(origin),
            () if self._made_in_phase else ["\n".join(static), "\n\n".join(static)],
            format_3.deferred_repeats(step),
        )
        with (
            watched(Level.LENIENT if _runs_users_coroutines(ctx) else Level.FRAMEWORK),
            _set(backend.agent_run, own),
            replay_scope(),
            on_the_spot(),
            override_now_utc(_now),
        ):
            return await super().wrap_run(ctx, handler=handler)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, **others: Any
    ) -> Any:
        runs_in_phase = watched(Level.STRICT) if tool_def.durable is False else nullcontext()
        with _set(backend.current_call, call), runs_in_phase:
            return await super().wrap_tool_execute(ctx, call=call, tool_def=tool_def, **others)

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output: Any, **others: Any
    ) -> Any:
        """Refuse an output that a workflow's resume, which validates it again, would not get."""
        validate = partial(super().wrap_output_validate, ctx, output=output, **others)
        result = await validate()
        if (
            self.in_durable_context
            and _step().is_users_code
            and not alike(result, await validate())
        ):
            raise UsageError(
                f"The output of {self.name} would differ at a resume, since a default or a "
                "validator of its type makes a value up. Take that field out of the type, and use "
                "ctx.uuid() or ctx.now()."
            )
        return result

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, **others: Any
    ) -> Any:
        name, idempotent = output_context.function_name or "output", self._options[0]
        if self.in_durable_context and output_context.has_function and name not in idempotent:
            raise UsageError(
                f"The output function {name} would run again at each resume. If that is harmless, "
                f"write Durability(idempotent=[{name!r}]). If it has side effects, make it a tool."
            )
        # A function that was named as harmless is believed. Validators are code of the phase.
        with watched(Level.OFF if output_context.has_function else Level.STRICT):
            return await super().wrap_output_process(ctx, output_context=output_context, **others)

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        if self.in_durable_context:
            schemas = {tool.name: tool.parameters_json_schema for tool in tool_defs}
            backend.agent_run.get().schemas.update(schemas)
        return await super().prepare_tools(ctx, tool_defs)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not self.in_durable_context:
            return None
        schemas, results = backend.agent_run.get().schemas, DeferredToolResults()

        async def approve(call: ToolCallPart) -> None:
            verdict, edited = await tools.approval(call, schemas.get(call.tool_name, {}))
            results.approvals[call.tool_call_id] = verdict
            if edited:
                ctx.enqueue(
                    f"The approver changed that {call.tool_name} call to {json.dumps(edited)}."
                )

        async def ask(call: ToolCallPart) -> None:
            answer = await Question(f"The result of {call.tool_name} {call.args_as_json_str()}?")
            refused = answer.error is not None and ModelRetry(answer.error)
            results.calls[call.tool_call_id] = refused or answer.value

        await Gather((*map(approve, requests.approvals), *map(ask, requests.calls)))
        return results

    async def _build_durable_model(self, ctx: RunContext[Any], request_context: Any) -> Any:
        build, scope = super()._build_durable_model, self._request_model_scope.get()
        if not (scope and fallbacks.is_chain(request_context.model)):
            return await build(ctx, request_context)

        async def journaled(model: Model) -> Model:
            if isinstance(model, DurableModel):
                return model
            # Only a registered model may be used, and other runs may be using the same one.
            model = WrapperModel(model)
            self.register_model(name := f"fallback-{id(model)}", model)
            scope.callback(self._extra_models.pop, name)
            return await build(ctx, replace(request_context, model=model))

        return await fallbacks.with_each(request_context.model, journaled)

    @asynccontextmanager
    async def _model_request_dispatch_scope(
        self, ctx: RunContext[Any], model: Model
    ) -> AsyncIterator[None]:
        with _set(backend.current_model, model):
            yield

    def _model_stream_event_handler(self) -> Any:
        own = super()._model_stream_event_handler()

        async def handle(ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
            shown = shown_live(events)
            if own:
                await own(ctx, shown)
            async for _ in shown:
                pass

        return handle


# An override of a name that has gone would never be called, and tools would run again at a resume.
require(
    BaseDurabilityCapability,
    *(
        name
        for name in vars(Durability)
        if not name.startswith(("__", "_abc", "_made_in", "engine_spec"))
    ),
)


def _runs_users_coroutines(ctx: RunContext[Any]) -> bool:
    """Say whether the agent has hooks or async instructions, which only a profiler can watch."""
    agent: Any = ctx.agent
    hooks: list[Any] = []
    if ctx.root_capability:
        ctx.root_capability.apply(hooks.append)
    prompts = [runner.function for runner in agent._system_prompt_functions]
    instructions = [one.instruction for one in agent._instructions]
    return any(map(inspect.iscoroutinefunction, (*prompts, *instructions))) or any(
        type(one).__name__ not in _WITHOUT_CALLBACKS for one in hooks
    )


def _step() -> Step:
    return cast(Step, cast(PhaseLoop, asyncio.get_running_loop()).owner)


def _now() -> datetime:
    """For messages' timestamps, which a program may pass on to a tool."""
    return datetime.fromtimestamp(_step().clock if in_phase.get() else time.time(), UTC)


def on_the_spot() -> Any:
    """For plain functions such as instructions, which would otherwise get a thread."""
    return Agent.using_thread_executor(_THREADS)


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    marker = variable.set(value)
    try:
        yield
    finally:
        variable.reset(marker)
