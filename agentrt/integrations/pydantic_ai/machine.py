"""`durable`: a Pydantic AI agent as a machine of one phase."""

import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, cast

from pydantic import PydanticUserError
from pydantic_ai import BinaryContent, DeferredToolRequests
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from agentrt.agents.observations import as_text, said_in
from agentrt.agents.threads import stopped
from agentrt.core.calls import Earlier
from agentrt.core.context import Context
from agentrt.core.definition import DONE, R
from agentrt.core.errors import UsageError
from agentrt.core.files import File
from agentrt.core.settings import Option, Settings
from agentrt.core.structured import adapter
from agentrt.integrations.pydantic_ai.durability import Durability, on_the_spot
from agentrt.machine import Machine

_THE_AGENTS_OWN = (
    "model base_url phase_models effort context_window model_timeout temperature extra_body headers"
).split()
_OURS = ("user_prompt", "message_history", "conversation", "run_id")  # of the agent's `run`


@dataclass(frozen=True)
class Exchange:
    goal: str
    files: tuple[File, ...] = ()
    messages: tuple[str, ...] = ()  # of its whole thread, each as Pydantic AI's JSON
    heard: tuple[str, ...] = ()  # what was sent to it while it worked
    turns: int = 0
    output: Any = None


@dataclass(frozen=True)
class _Settings(Settings):
    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        return {k: v for k, v in Settings.options().items() if k not in _THE_AGENTS_OWN}


class DurableAgent(Machine[Exchange, R]):
    settings, listens, is_built_in = _Settings, True, True

    def __init__(self, agent: AbstractAgent[Any, R], deps: Any, options: dict[str, Any]) -> None:
        if not (isinstance(agent, AbstractAgent) and (durability := Durability.from_agent(agent))):
            raise UsageError(
                "durable() takes a Pydantic AI agent with capabilities=[Durability()]."
            )
        _check(options, agent)
        if _unwrapped(agent)._concurrency_limiter:
            raise UsageError(
                "A durable run cannot wait for an agent's `max_concurrency`. Limit runs with "
                "`--max-runs`, or requests with Pydantic AI's ConcurrencyLimitedModel."
            )
        self.agent = agent

        async def running(state: Exchange, ctx: Context) -> tuple[Any, Exchange]:
            prompt: list[Any]
            files = [BinaryContent(file.data, media_type=file.media_type) for file in state.files]
            if state.messages:
                history, prompt = _parsed(state.messages), [*state.heard]
            else:
                history, prompt = _history(await ctx.earlier()), [state.goal, *state.heard, *files]
            if not prompt:
                return DONE, state
            with on_the_spot():
                result = await agent.run(
                    prompt[0] if len(prompt) == 1 else prompt,
                    message_history=history or None,
                    deps=ctx.settings.deps,
                    run_id=f"{ctx.run_id}-{state.turns}" if state.turns else ctx.run_id,
                    **options,
                )
            dumped = (ModelMessagesTypeAdapter.dump_json([one]) for one in result.all_messages())
            return DONE, replace(
                state,
                messages=tuple(map(bytes.decode, dumped)),
                heard=(),
                turns=state.turns + result.usage.requests,
                output=to_jsonable_python(result.output, bytes_mode="base64"),
            )

        super().__init__(Exchange, {running: [DONE]}, name=durability.name, deps=deps)
        self.needs_deps = agent.deps_type not in (object, type(None))

    def accept(self, goal: Any) -> Any:
        if not isinstance(goal, str):
            raise UsageError("The goal must be text. Pictures and PDFs are given as `files=`.")
        return goal

    def hear(self, state: Exchange, messages: Sequence[Any]) -> Exchange:
        return replace(state, heard=(*state.heard, *said_in(messages)))

    @property
    def output_type(self) -> Any:
        return _type_of(self.agent.output_type)

    def restore(self, output: Any, final_state: Callable[[], Exchange]) -> R:
        with suppress(ValueError, PydanticUserError):  # the type has changed since
            output = adapter(self.output_type).validate_python(output)
        return cast(R, output)


def durable(agent: AbstractAgent[Any, R], *, deps: Any = None, **options: Any) -> DurableAgent[R]:
    """The agent as one that has `run` and `resume`, and that workers and servers can be given.

    deps: for runs that were given none, or a function that makes them from a run's tags.
    options: for the agent's own `run`, such as `usage_limits`.
    """
    return DurableAgent(agent, deps, options)


def _unwrapped(agent: Any) -> Any:
    return _unwrapped(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


def _check(options: dict[str, Any], agent: AbstractAgent[Any, Any]) -> None:
    for name in options:
        if name in _Settings.options():
            raise UsageError(f"{name} is an option of each run: write .run(goal, {name}=...).")
        if name in _OURS:
            raise UsageError(
                f"durable() sets {name} itself. To go on with a conversation, give each run a "
                "`thread=`. To bring a history of your own, await agent.run in a @workflow."
            )
        if name not in inspect.signature(agent.run).parameters:
            raise UsageError(f"An agent's run takes no `{name}`.")


def _parsed(messages: Sequence[str]) -> list[ModelMessage]:
    return [ModelMessagesTypeAdapter.validate_json(one)[0] for one in messages]


def _history(earlier: Sequence[Earlier]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for run in earlier:
        stored = run.state.get("messages")
        if stored and isinstance(stored[0], str):
            messages = _parsed(stored)
        elif run.status == "done":
            reply = ModelResponse([TextPart(as_text(run.output))])
            messages += [ModelRequest([UserPromptPart(run.goal)]), reply]
        else:
            messages.append(ModelRequest([UserPromptPart(run.goal), UserPromptPart(stopped(run))]))
    return messages


def _type_of(spec: Any) -> Any:
    """What an `output_type` gives, which may be a list of choices, or a marker around them."""
    spec = getattr(spec, "outputs", None) or getattr(spec, "output", None) or spec
    if isinstance(spec, list | tuple):
        return reduce(operator.or_, (_type_of(s) for s in spec if s is not DeferredToolRequests))
    return spec if isinstance(spec, type) or hasattr(spec, "__args__") else Any
