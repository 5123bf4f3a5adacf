"""`durable`: a Pydantic AI agent as a machine of one phase."""

import inspect
import json
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, cast

from pydantic import PydanticUserError
from pydantic_ai import BinaryContent, DeferredToolRequests
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from agentrt.agents.observations import as_text, said_in
from agentrt.agents.threads import stopped
from agentrt.core.calls import Earlier
from agentrt.core.classes import as_sent, with_classes
from agentrt.core.context import Context
from agentrt.core.definition import DONE, R
from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.files import File
from agentrt.core.settings import Option, Settings
from agentrt.core.signature import hints
from agentrt.core.structured import adapter
from agentrt.core.values import Unstorable, alike, round_trip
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
    exact_output: str = ""  # as JSON with its classes, if `output` would read back as another value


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
        chosen: Any = options.get("output_type")
        self.agent, self._output_type = agent, _type_of(chosen or agent.output_type)

        async def running(state: Exchange, ctx: Context) -> tuple[Any, Exchange]:
            prompt: list[Any]
            is_others = False
            files = [BinaryContent(file.data, media_type=file.media_type) for file in state.files]
            if state.messages:
                history, prompt = _parsed(state.messages), [*state.heard]
            else:
                earlier = await ctx.earlier()
                history, prompt = _history(earlier), [state.goal, *state.heard, *files]
                authors = [run.agent for run in earlier if _messages_of(run)]
                is_others = authors[-1:] not in ([], [self.name])
            if not prompt:
                return DONE, state
            with on_the_spot():
                result = await agent.run(
                    prompt[0] if len(prompt) == 1 else prompt,
                    message_history=history or None,
                    deps=ctx.settings.deps,
                    run_id=f"{ctx.run_id}-{state.turns}" if state.turns else ctx.run_id,
                    **options | _system_prompt(history, is_others, options),
                )
            dumped = (ModelMessagesTypeAdapter.dump_json([one]) for one in result.all_messages())
            return DONE, replace(
                state,
                messages=tuple(map(bytes.decode, dumped)),
                heard=(),
                turns=state.turns + result.usage.requests,
                output=(output := to_jsonable_python(result.output, bytes_mode="base64")),
                exact_output=self._exact(result.output, output),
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
        return self._output_type

    def restore(self, output: Any, final_state: Callable[[], Exchange]) -> R:
        with suppress(ValueError, PydanticUserError):  # the type has changed since
            output = self._typed(output, final_state().exact_output)
        return cast(R, output)

    def _typed(self, output: Any, exact: str) -> Any:
        if exact:
            return as_sent(self.output_type, json.loads(exact))
        return adapter(self.output_type).validate_python(output)

    def _exact(self, given: Any, output: Any) -> str:
        """Return what has to be stored beside the plain output, or raise if nothing would do."""
        with suppress(ValueError, PydanticUserError):
            if alike(given, self._typed(output, "")):
                return ""
        try:
            exact = json.dumps(with_classes(given))
            round_trip(given, lambda _: self._typed(output, exact), given)
        except (Unstorable, PydanticUserError) as error:
            raise AgentrtError(
                f"The output of {self.name} cannot be kept whole: {error}."
            ) from None
        return exact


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


def _messages_of(run: Earlier) -> Sequence[str]:
    """Return its whole thread's messages, if it was a Pydantic AI agent's and got that far."""
    stored = run.state.get("messages")
    return stored if isinstance(stored, list) and stored and isinstance(stored[0], str) else ()


def _system_prompt(
    history: list[ModelMessage], is_others: bool, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the options that add the agent's system prompt to a history that lacks it, since
    Pydantic AI adds one only to an empty history."""
    parts = (part for message in history[:1] for part in message.parts)
    if not history or (any(isinstance(part, SystemPromptPart) for part in parts) and not is_others):
        return {}
    added = ReinjectSystemPrompt[Any](replace_existing=is_others)
    return {"capabilities": [*(options.get("capabilities") or ()), added]}


def _history(earlier: Sequence[Earlier]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for run in earlier:
        if stored := _messages_of(run):
            messages = _parsed(stored)
        elif run.status == "done":
            reply = ModelResponse([TextPart(as_text(run.output))])
            messages += [ModelRequest([UserPromptPart(run.goal)]), reply]
        else:
            messages.append(ModelRequest([UserPromptPart(run.goal), UserPromptPart(stopped(run))]))
    return messages


def _type_of(spec: Any) -> Any:
    """What an `output_type` gives, which may be a list of choices, or a marker around them."""
    inner = (getattr(spec, name, None) for name in ("outputs", "output", "output_function"))
    spec = spec if isinstance(spec, type) else next(filter(None, inner), spec)
    if isinstance(spec, list | tuple):
        return reduce(operator.or_, (_type_of(s) for s in spec if s is not DeferredToolRequests))
    if inspect.isroutine(spec):
        return hints(spec).get("return", Any)
    return spec if isinstance(spec, type) or hasattr(spec, "__args__") else Any
