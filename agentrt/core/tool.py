"""A tool: a function, its schema, and what the runtime may assume about running it."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypedDict, Unpack, cast, get_args, overload

from pydantic import PydanticUserError, ValidationError
from typing_extensions import TypeVar

from agentrt.core.awaiting import in_phase
from agentrt.core.caching import cached_property
from agentrt.core.errors import ToolError, UsageError
from agentrt.core.messages import ToolSpec
from agentrt.core.settings import Settings
from agentrt.core.signature import Signature, container_in, hints, parameter_of, underlying
from agentrt.core.structured import adapter, problems
from agentrt.core.values import as_declared, plain, round_trip

P = ParamSpec("P")
R = TypeVar("R")
D = TypeVar("D", default=Any)


@dataclass(frozen=True)
class ToolContext(Generic[D]):
    """Handed to a tool that has a parameter of this type. The model never sees that parameter."""

    run_id: str
    tags: Mapping[str, str]
    read_key: Callable[[], str]
    settings: Settings
    runs_dir: Path
    started: float  # when the run began, in seconds since the epoch
    progress: Callable[[str, int, int], None]  # (what, done, total), for the live display
    notice: Callable[[str], None]  # records a line that the terminal and `inspect` show
    result_of: Callable[[str], Any]  # the stored result of an earlier call of this run
    resources: dict[Any, Any]  # shared by the run's calls while this process drives it
    cleanup: AsyncExitStack  # unwound when this process stops driving it

    @property
    def idempotency_key(self) -> str:
        """A key that is the same on every attempt at this call, and for no other call.

        A tool that reads it has side effects, so the same call under another key is a repeat.
        """
        return self.read_key()

    @property
    def deps(self) -> D:
        """What the run was given as `deps=`."""
        return cast(D, self.settings.deps)


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    function: Callable[P, R]
    name: str
    description: str = ""
    idempotent: bool = False
    approval: bool | Callable[..., object] = False
    approval_timeout: float | None = None
    repeats: bool | None = None  # None: as `idempotent`, until it reads its key
    timeout: float | None = 300
    retries: int = 0
    max_output: int = 16_000
    recover: Callable[..., Any] | None = None
    settles_in: float | None = None
    preview: Callable[..., str] | None = None
    opens: str = ""  # the argument, if any, that must be an address the model was given
    reads: bool = False  # it changes nothing, though a model may not make the same call twice
    takes_markers: bool = False  # its arguments may hold a masked credential
    inline: bool = False  # runs inside the phase and makes its own calls, as a sub-agent does
    schema: dict[str, Any] | None = field(default=None, repr=False)  # if not from the type hints

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"A tool's name is 1 to 64 letters, digits, _ or -, not {self.name!r}."
            )
        if callable(self.idempotent):
            raise UsageError(f"Tool {self.name}: idempotent is True or False.")
        if inspect.isasyncgenfunction(underlying(self.function)):
            raise UsageError(f"Tool {self.name} must return its result, and not yield it.")
        if self.retries and not self.idempotent:
            raise UsageError(f"Tool {self.name}: only an idempotent tool may have retries.")
        if self.settles_in is not None and not (self.recover and self.settles_in >= 0):
            raise UsageError(f"Tool {self.name}: settles_in is seconds, and goes with recover.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if in_phase.get():  # it would skip its approval, and run again at every resume
            raise UsageError(
                "A phase must not call a tool directly. Write: await "
                f"ctx.call({self.name}, name=value)"
            )
        return self.function(*args, **kwargs)

    @property
    def has_effects(self) -> bool:
        """A charge that is safe to retry under its idempotency key is still a side effect."""
        return not (self.idempotent and (self.may_repeat or self.reads))

    @property
    def may_repeat(self) -> bool:
        return self.idempotent if self.repeats is None else self.repeats

    @property
    def may_read_key(self) -> bool:
        """Whether it seems harmless, but could show itself to be a side effect as it runs."""
        return self.idempotent and not (self.reads or self.repeats) and bool(self.context_parameter)

    @cached_property
    def signature(self) -> Signature:
        first = next(iter(inspect.signature(self.function).parameters), None)
        return Signature(self.name, self.function, first if self.inline else self.context_parameter)

    @property
    def returns(self) -> Any:
        return self.signature.result_type

    @cached_property
    def context_parameter(self) -> str | None:
        return context_parameter(self.function)

    @property
    def needs_deps(self) -> bool:
        hint = hints(self.function).get(self.context_parameter or "")
        declared = getattr(hint, "__origin__", None) is ToolContext and get_args(hint)[0]
        asked = callable(self.approval) and "deps" in inspect.signature(self.approval).parameters
        return asked or declared not in (False, Any, type(None))

    def for_rule(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        """The arguments that its approval rule asks for."""
        assert callable(self.approval)
        wanted = inspect.signature(self.approval).parameters
        named = context_parameter(self.approval) or self.context_parameter or "context"
        own = self.defaults | self.completed(arguments)
        offered = {"deps": context.deps, named: context} | own
        takes_all = any(one.kind is one.VAR_KEYWORD for one in wanted.values())
        return {k: v for k, v in offered.items() if k in wanted or (takes_all and k in own)}

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self.schema
        if schema is None:
            schema = self.signature.model.model_json_schema()
            for part in (schema, *schema["properties"].values()):
                part.pop("title", None)
        return ToolSpec(self.name, self.description, json.dumps(schema, ensure_ascii=False))

    @cached_property
    def result_schema(self) -> str:
        """By which a person's result for a call in doubt is checked. Empty if any text will do."""
        with suppress(PydanticUserError):
            if self.returns not in (str, Any, type(None)):
                return json.dumps(adapter(self.returns).json_schema())
        return ""

    @property
    def defaults(self) -> dict[str, Any]:
        return {} if self.schema is not None else self.signature.defaults

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The given arguments in their declared types. Defaults stay out, so they may change."""
        if self.schema is not None:
            return arguments
        try:
            return self.signature.validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Bad arguments for {self.name}: {problems(error)}.") from None

    def asked(self, given: dict[str, Any], validated: dict[str, Any]) -> dict[str, Any]:
        """What identifies a call. An id or a time that a default made up would differ at resume."""
        made_up = self.signature.made_up if self.schema is None else ()
        return dict(_without(made_up, plain(validated), given)) if made_up else validated

    def completed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments if self.schema is not None else self.signature.completed(arguments)

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return all the arguments that it would run with."""
        if self.schema is not None:
            return dict(_with_schema_defaults(self.schema, arguments, self.schema))
        return self.defaults | self.completed(arguments)

    def from_text(self, text: str) -> Any:
        """A result that a person typed. Raises `ValidationError` if it does not fit."""
        if self.returns is type(None):
            return None
        if self.returns not in (str, Any):
            with suppress(ValueError):
                return as_declared(self.returns, json.loads(text, parse_float=_number))
        return as_declared(self.returns, text)

    def to_store(self, result: Any) -> Any:
        """The form from which `restore` gives the result whole. Raises `Unstorable`."""
        if type(result) is str:
            return result
        try:
            expected = as_declared(self.returns, result)
        except ValidationError:  # as when a tool that is declared to give text gives a Path
            expected = result
            with suppress(ValidationError):
                expected = as_declared(self.returns, plain(result))
        return round_trip(result, self.restore, expected)[0]

    def restore(self, stored: Any) -> Any:
        """A stored result in the declared return type, or as it is if it does not fit that."""
        try:
            return as_declared(self.returns, stored)
        except ValidationError:
            return stored


def _check_rule(made: Tool[..., Any]) -> None:
    if not callable(rule := made.approval):
        return
    known = {
        *inspect.signature(made.function).parameters,
        "deps",
        "context",
        context_parameter(rule),
    }
    for one in inspect.signature(rule).parameters.values():
        if one.name not in known and one.default is one.empty and one.kind is not one.VAR_KEYWORD:
            raise UsageError(
                f"Tool {made.name}: its approval rule takes {one.name}, which the tool does not."
            )


def _without(names: Collection[str], data: Any, given: Any) -> Any:
    if isinstance(data, list) and isinstance(given, list | tuple) and len(data) == len(given):
        return [_without(names, *pair) for pair in zip(data, given, strict=True)]
    if not (isinstance(data, dict) and isinstance(given := container_in(given), dict)):
        return data
    return {
        key: _without(names, item, given.get(key))
        for key, item in data.items()
        if key in given or key not in names or not item
    }


def _with_schema_defaults(schema: Any, value: Any, root: dict[str, Any]) -> Any:
    """Fill in the defaults that a JSON schema states, at any depth."""
    if not (isinstance(schema, dict) and isinstance(value, dict | list)):
        return value
    if reference := schema.get("$ref"):
        schema = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
    choices = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(choices) == 1:
        return _with_schema_defaults(choices[0], value, root)
    if isinstance(value, list):
        return [_with_schema_defaults(schema.get("items"), item, root) for item in value]
    properties = schema.get("properties", {})
    stated = {
        k: v["default"] for k, v in properties.items() if isinstance(v, dict) and "default" in v
    }
    return stated | {k: _with_schema_defaults(properties.get(k), v, root) for k, v in value.items()}


def _number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def context_parameter(function: Callable[..., Any]) -> str | None:
    return parameter_of(function, ToolContext)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    approval: bool | Callable[..., object]
    approval_timeout: float
    repeats: bool
    timeout: float | None
    retries: int
    max_output: int
    recover: Callable[..., Any]
    settles_in: float
    preview: Callable[..., str]
    opens: str
    reads: bool
    takes_markers: bool


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a sync or async function, from its type hints and docstring.

    idempotent: running it twice does no harm. Otherwise it is taken to have side effects.
    approval: a person must agree to each call, or to each unless this function gives False.
        It takes any of the tool's parameters, by name, and `deps`.
    approval_timeout: seconds to wait for that, after which the call is not made.
    repeats: the same call may be made again unasked. By default only idempotent tools allow that.
    timeout: seconds. A call with side effects that times out is in doubt.
    retries: how many more times an idempotent tool is tried, with backoff, if it raises.
    max_output: characters of a result that a model sees at a time.
    recover: after a crash, takes the same arguments and returns the result if the effect
        happened, or None if it did not.
    settles_in: seconds for which the other side may go on working after a crash, during which a
        None from `recover` is asked again. By default the timeout.
    preview: takes the same arguments and returns what to show the person who approves.
    """
    if function is None:
        return lambda function: tool(function, **options)
    named = function if hasattr(function, "__name__") else underlying(function)
    options.setdefault("name", getattr(named, "__name__", type(named).__name__))
    options.setdefault("description", inspect.getdoc(named) or "")
    made = Tool(function, **options)
    try:
        for name, hint in hints(function).items():
            if getattr(hint, "__module__", "") == "agentrt.core.context":
                raise UsageError(
                    f"Tool {made.name}: {name} is a Context, which only a phase has. A tool can "
                    "take a ToolContext."
                )
        _ = made.spec  # fail where the tool is defined, not in the middle of a run
        _check_rule(made)
    except (PydanticUserError, NameError) as error:
        reason = str(error).split(". ")[0].splitlines()[0]
        raise UsageError(f"Tool {made.name} has a type hint with no JSON form: {reason}") from None
    return made
