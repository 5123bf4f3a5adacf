"""What a phase can do. Each method only describes a call; the driver performs and records it."""

import inspect
import math
import sys
from collections.abc import Awaitable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from random import Random
from typing import Any, TypeVar, cast, overload
from uuid import UUID

from agentrt.core.awaiting import must_be_awaited, reports_failure
from agentrt.core.budget import LONGEST_REPLY
from agentrt.core.calls import (
    Call,
    ChildCall,
    Draw,
    Earlier,
    Gather,
    Halt,
    ModelCall,
    Now,
    Outcome,
    Question,
    Race,
    Recall,
    Receive,
    Runnable,
    Sleep,
    ToolCall,
)
from agentrt.core.errors import (
    ChildError,
    ContextOverflow,
    CutOff,
    Denied,
    ModelError,
    OverBudget,
    TimedOut,
    ToolError,
    Unusable,
    UsageError,
)
from agentrt.core.files import File
from agentrt.core.messages import Message, Model, Reply, Request
from agentrt.core.settings import Settings
from agentrt.core.stored import checked_topic
from agentrt.core.structured import adapter, shape
from agentrt.core.tool import Tool
from agentrt.core.values import as_declared, is_finite, rebuild

T = TypeVar("T")
Duration = float | timedelta  # a number is seconds
ATTEMPTS = 3  # at a usable reply
SHORTER = "Your reply was too long, and was cut off. Give a much shorter one."


@dataclass(frozen=True)
class Context:
    goal: str = ""
    settings: Settings = field(default_factory=Settings)
    follows: bool = False  # whether its thread has had runs before this one
    run_id: str = ""
    label: str = ""
    delegation: str = ""  # inside a sub-agent, a digest of its name and its task
    # Each model or tool call is added to all of these, one for each sub-agent that it is inside.
    trails: tuple[list[tuple[Call, Outcome]], ...] = ()

    def task(self, label: str) -> "Context":
        """A context whose calls are shown under `label`."""
        return replace(self, label=f"{self.label} / {label}" if self.label else label)

    def is_of_same_run(self, other: object) -> bool:
        return isinstance(other, Context) and other.settings is self.settings

    @overload
    async def model(
        self, prompt: str | Sequence[Message], *, output: type[T], **options: Any
    ) -> T: ...
    @overload
    async def model(self, prompt: str | Sequence[Message], **options: Any) -> str: ...
    @must_be_awaited
    @reports_failure
    async def model(
        self, prompt: str | Sequence[Message], *, output: Any = str, **options: Any
    ) -> Any:
        """Ask a model for text, or for a value of type `output`.

        The options are `system`, `files`, `max_tokens`, `model` and `reserve_fraction` (see
        `reply`). An invalid or cut-off reply is asked for again, so the result is always whole.
        """
        choice = {n: options.pop(n) for n in ("model", "reserve_fraction") if n in options}
        messages = (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
        if files := tuple(options.pop("files", ())):
            if not all(isinstance(file, File) for file in files):
                raise UsageError("A phase may not read a file. Give ctx.model a File from a tool.")
            messages = (*messages[:-1], replace(messages[-1], files=messages[-1].files + files))
        request = Request(messages, **options)
        if output is not str:
            system = f"{request.system}\n\n{shape(output).instruction}".strip()
            request = replace(request, system=system, schema=shape(output).schema)
        for _ in range(ATTEMPTS):
            try:
                reply, call = await self.reply(request, **choice)
            except CutOff as error:
                problem, (call,) = str(error), error.calls
                request = replace(request, messages=(*request.messages, Message("user", SHORTER)))
                continue
            try:
                if not reply.message.text.strip():
                    raise ValueError("the reply was empty")
                return (
                    reply.message.text if output is str else shape(output).parse(reply.message.text)
                )
            except ValueError as error:
                problem = str(error)
            # One message, not a dialogue: a stray tool call in the reply would need an answer.
            note = f"Your reply was:\n{reply.message.text[:4000]}\n\nIt cannot be used ({problem})."
            request = replace(request, messages=(*messages, Message("user", f"{note} Try again.")))
        raise Unusable(f"The model gave no valid reply in {ATTEMPTS} attempts: {problem}", call)

    async def reply(
        self, request: Request, *, model: str | Model | None = None, reserve_fraction: float = 0.0
    ) -> tuple[Reply, str]:
        """One complete reply, with the id of the call that gave it.

        `reserve_fraction` of the run's ceilings is left unspent: rather than touch it, the call
        raises `OverBudget`. Without it, a call that does not fit waits for a higher ceiling.
        """
        asked = len(request.messages)
        for _ in range(ATTEMPTS):
            outcome = await self._make(ModelCall(request, model, reserve_fraction, task=self.label))
            if outcome.error is not None:
                kind = ModelError if outcome.reason == "rejected" else OverBudget
                raise kind(outcome.error, outcome.call)
            reply: Reply = adapter(Reply).validate_python(outcome.value)
            match reply.stop:
                case "end" | "tools":
                    whole = reduce(Message.continued, (*request.messages[asked:], reply.message))
                    return replace(reply, message=whole), outcome.call
                case "refusal":
                    raise ModelError(
                        f"The model declined to answer ({reply.detail}).", outcome.call
                    )
                case "overflow":
                    raise ContextOverflow(f"The request is too long: {reply.detail}", outcome.call)
                case "pause":
                    request = replace(request, messages=(*request.messages, reply.message))
                case "max_tokens" if reply.full:
                    raise CutOff("The reply did not fit.", outcome.call, reply.window)
                case "max_tokens":  # it may end in half a tool call, so none of it is used
                    longer = max(request.max_tokens, min(2 * request.max_tokens, LONGEST_REPLY))
                    request = replace(request, max_tokens=longer)
        why = reply.detail or reply.stop
        raise Unusable(
            f"The model gave no complete reply in {ATTEMPTS} attempts ({why}).", outcome.call
        )

    @overload
    async def call(self, tool: Tool[..., Coroutine[Any, Any, T]], /, **arguments: Any) -> T: ...
    @overload
    async def call(self, tool: Tool[..., T], /, **arguments: Any) -> T: ...
    @must_be_awaited
    @reports_failure
    async def call(self, tool: Tool[..., Any], /, **arguments: Any) -> Any:
        """Run a tool. Raises `ToolError` if it fails, `Denied` if a person refuses it, and
        `TimeoutError` if nobody approves it in time."""
        if isinstance(tool, Tool) and tool.inline:  # its error names every call that led to it
            return await tool.function(self.task(tool.name), **tool.validate(arguments))
        outcome = await self.attempt(tool, arguments)
        if outcome.denied:
            raise Denied(f"{tool.name} was denied: {outcome.error}")
        if outcome.reason == "timeout":
            raise TimedOut(str(outcome.error), outcome.call)
        if outcome.error is not None:
            raise ToolError(f"{tool.name} failed: {outcome.error}", outcome.call)
        return outcome.value

    async def attempt(
        self,
        tool: Tool[..., Any],
        arguments: dict[str, Any],
        *,
        by_model: bool = False,
    ) -> Outcome:
        """Like `call`, but a failure is returned as the outcome. For `by_model` see `Call`."""
        if not isinstance(tool, Tool):
            raise UsageError(f"ctx.call needs a @tool or an agent's as_tool(), not {tool!r}.")
        try:
            if tool.inline:
                return Outcome(await self.call(tool, **arguments))
            validated = tool.validate(arguments)
            if by_model and callable(tool.approval) and not is_finite(validated):
                raise ToolError(f"Bad arguments for {tool.name}: a number is not finite.")
        except ToolError as error:
            return Outcome(error=str(error))
        asked = tool.asked(arguments, validated)
        call = ToolCall(
            tool,
            validated,
            asked,
            self.delegation,
            after_timeout=isinstance(sys.exception(), TimeoutError),
            task=self.label,
            by_model=by_model,
        )
        outcome = await self._make(call)
        if outcome.error is not None:
            return outcome
        value = outcome.value if by_model else rebuild(outcome.value)
        return Outcome(tool.restore(value), call=outcome.call, edited=outcome.edited)

    async def _make(self, call: Call) -> Outcome:
        outcome = await call
        for trail in self.trails:
            trail.append((call, outcome))
        return outcome

    @overload
    async def gather(self, branches: Iterable[Awaitable[T]], /) -> tuple[T, ...]: ...
    @overload
    async def gather(self, *branches: Awaitable[Any]) -> tuple[Any, ...]: ...
    @must_be_awaited
    async def gather(self, *branches: Any) -> tuple[Any, ...]:
        """Run branches at the same time, and return their results in the order given."""
        return await Gather(_branches("gather", branches))

    @must_be_awaited
    async def first(self, *branches: Any) -> tuple[int, Any]:
        """Run branches at the same time, and return the position and result of the first to end.

        The others are cancelled. A side effect of theirs that has started is waited for.
        """
        if not (entrants := _branches("first", branches)):
            raise UsageError("ctx.first needs something to wait for.")
        winner, value = await Race(entrants)
        return winner, value

    @must_be_awaited
    async def run(self, agent: Runnable[T], goal: Any, /, **settings: Any) -> T:
        """The output of a child run, which has its own id and journal, under this run's ceilings.

        Raises `ChildError` if it fails.
        """
        if not hasattr(agent, "output_type"):
            raise UsageError(f"ctx.run needs an Agent or a Machine, not {agent!r}.")
        outcome = await ChildCall(agent, goal, settings, task=self.label)
        if outcome.error is not None:
            raise ChildError(outcome.error, outcome.call)
        return cast(T, as_declared(agent.output_type, rebuild(outcome.value)))

    @must_be_awaited
    async def ask(
        self, question: str, *, proposal: str | None = None, timeout: Duration | None = None
    ) -> str:
        """Wait for a person's answer. Approving a `proposal` makes it the answer."""
        outcome = await Question(question, proposal, _timeout(timeout), task=self.label)
        if outcome.reason == "timeout":
            raise TimedOut(str(outcome.error), outcome.call)
        if outcome.error is not None:
            raise Denied(outcome.error)
        return str(outcome.value)

    @overload
    async def receive(
        self, topic: str = ..., *, type: type[T], timeout: Duration | None = ...
    ) -> T: ...
    @overload
    async def receive(
        self, topic: str = ..., *, type: Any = ..., timeout: Duration | None = ...
    ) -> Any: ...
    @must_be_awaited
    async def receive(
        self, topic: str = "", *, type: Any = Any, timeout: Duration | None = None
    ) -> Any:
        """The oldest message on this topic that has not been received, once there is one."""
        call = Receive(checked_topic(topic), type, _timeout(timeout), task=self.label)
        outcome = await call
        if outcome.error is not None:
            raise TimedOut(outcome.error, outcome.call)
        return call.typed(outcome.value)

    @must_be_awaited
    async def earlier(self) -> tuple[Earlier, ...]:
        """What its thread's runs left, from the last one that a machine like this finished."""
        if not self.follows:
            return ()
        found = (await Recall(task=self.label, by_model=True)).value
        return tuple(Earlier(**one) for one in found)

    @must_be_awaited
    async def now(self) -> datetime:
        """The time when the run first reached this line."""
        return datetime.fromtimestamp((await Now(task=self.label)).value, UTC)

    @must_be_awaited
    async def uuid(self) -> str:
        """Return a random UUID, which is the same whenever a resume reaches this line again."""
        return str(UUID((await Draw(task=self.label)).value, version=4))

    @must_be_awaited
    async def random(self) -> Random:
        """Return a generator whose seed is recorded, so that a resume draws the same numbers."""
        return Random(int((await Draw(task=self.label)).value, 16))

    @must_be_awaited
    async def sleep(self, seconds: Duration) -> None:
        """Wait. Time during which no process drives the run counts too."""
        await Sleep(_seconds(seconds), task=self.label)

    @must_be_awaited
    async def halt(self, reason: str) -> None:
        """Stop the run as failed. A resume continues from the next line."""
        await Halt(reason, task=self.label)


def _branches(method: str, given: tuple[Any, ...]) -> tuple[Awaitable[Any], ...]:
    if len(given) == 1 and not inspect.isawaitable(given[0]):
        given = tuple(given[0])
    if not all(map(inspect.isawaitable, given)):
        raise UsageError(
            f"ctx.{method} takes calls that are not yet awaited, such as ctx.call(...)."
        )
    return given


def _seconds(duration: Duration) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if math.isnan(seconds):
        raise UsageError("A time to wait is a number of seconds or a timedelta, not nan.")
    return seconds


def _timeout(duration: Duration | None) -> float | None:
    return None if duration is None else _seconds(duration)
