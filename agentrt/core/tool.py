"""A tool: a function, its schema, and what the runtime may assume about running it."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from agentrt.core.calls import in_phase
from agentrt.core.errors import ToolError, UsageError
from agentrt.core.messages import ToolSpec
from agentrt.core.settings import Settings
from agentrt.core.structured import adapter, problems

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ToolContext:
    """Handed to a tool that has a parameter of this type. The model never sees that parameter."""

    run_id: str
    idempotency_key: str  # the same on every attempt at this call, and for no other call
    settings: Settings
    runs_dir: Path
    started: float  # when the run began, in seconds since the epoch
    progress: Callable[[str, int, int], None]  # (what, done, total), for the live display
    result_of: Callable[[str], Any]  # the stored result of an earlier call of this run
    resources: dict[Any, Any]  # shared by the run's calls while this process drives it
    cleanup: AsyncExitStack  # unwound when this process stops driving it


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    function: Callable[P, R]
    name: str
    description: str = ""
    idempotent: bool = False
    approval: bool = False
    repeats: bool = False
    timeout: float | None = 300
    retries: int = 0
    max_output: int = 16_000
    recover: Callable[..., Any] | None = None
    preview: Callable[..., str] | None = None
    opens: str = ""  # the argument, if any, that must be an address the model was given
    inline: bool = False  # runs inside the phase and makes its own calls, as a sub-agent does
    schema: dict[str, Any] | None = field(default=None, repr=False)  # if not from the type hints

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"A tool's name is 1 to 64 letters, digits, _ or -, not {self.name!r}."
            )
        if callable(self.approval) or callable(self.idempotent):
            raise UsageError(f"Tool {self.name}: approval and idempotent are True or False.")
        if self.retries and not self.idempotent:
            raise UsageError(f"Tool {self.name}: only an idempotent tool may have retries.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if in_phase.get():  # it would skip its approval, and run again at every resume
            raise UsageError(
                "A phase must not call a tool directly. Write: await "
                f"ctx.call({self.name}, name=value)"
            )
        return self.function(*args, **kwargs)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @property
    def returns(self) -> Any:
        return self._hints.get("return", Any)

    @cached_property
    def context_parameter(self) -> str | None:
        return context_parameter(self.function)

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        parameters = list(inspect.signature(self.function).parameters.values())
        fields: dict[str, Any] = {}
        for parameter in parameters[self.inline :]:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(
                    f"Tool {self.name}: every parameter must be one that can be named."
                )
            if parameter.name != self.context_parameter:
                default = ... if parameter.default is parameter.empty else parameter.default
                # Aliases let a parameter be called "schema" or "json", which pydantic reserves.
                fields[f"{parameter.name}_"] = (
                    self._hints.get(parameter.name, Any),
                    Field(default, alias=parameter.name),
                )
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self.schema
        if schema is None:
            schema = self._arguments.model_json_schema()
            for part in (schema, *schema["properties"].values()):
                part.pop("title", None)
        return ToolSpec(self.name, self.description, json.dumps(schema, ensure_ascii=False))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The given arguments in their declared types. Defaults stay out, so they may change."""
        if self.schema is not None:
            return arguments
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Bad arguments for {self.name}: {problems(error)}.") from None
        return {name[:-1]: value for name, value in vars(checked).items() if name[:-1] in arguments}

    def from_text(self, text: str) -> Any:
        """A result that a person typed: JSON, unless the tool returns text."""
        try:
            return text if self.returns in (str, Any) else json.loads(text)
        except ValueError:
            return text

    def restore(self, stored: Any) -> Any:
        """A stored result in the declared return type, or as it is if it does not fit that."""
        try:
            return adapter(self.returns).validate_python(stored)
        except (ValidationError, PydanticUserError):
            return stored


def context_parameter(function: Callable[..., Any]) -> str | None:
    return next(
        (name for name, hint in get_type_hints(function).items() if hint is ToolContext), None
    )


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    approval: bool
    repeats: bool
    timeout: float | None
    retries: int
    max_output: int
    recover: Callable[..., Any]
    preview: Callable[..., str]
    opens: str


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a sync or async function, from its type hints and docstring.

    idempotent: running it twice does no harm. Otherwise it is taken to have side effects.
    approval: a person must agree to each call.
    repeats: a model may make the same call again. By default only idempotent tools allow that.
    timeout: seconds. A call with side effects that times out is in doubt.
    retries: how many more times an idempotent tool is tried, with backoff, if it raises.
    max_output: characters of a result that a model sees at a time.
    recover: after a crash, takes the same arguments and returns the result if the effect
        happened, or None if it did not.
    preview: takes the same arguments and returns what to show the person who approves.
    """
    if function is None:
        return lambda function: tool(function, **options)
    options.setdefault("name", getattr(function, "__name__", ""))
    options.setdefault("description", inspect.getdoc(function) or "")
    options.setdefault("repeats", options.get("idempotent", False))
    made = Tool(function, **options)
    try:
        _ = made.spec  # fail where the tool is defined, not in the middle of a run
    except (PydanticUserError, NameError) as error:
        reason = str(error).split(". ")[0].splitlines()[0]
        raise UsageError(f"Tool {made.name} has a type hint with no JSON form: {reason}") from None
    return made
