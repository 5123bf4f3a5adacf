"""What a tool's function takes and gives, read from its signature and type hints."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from agentrt.core.caching import cached_property
from agentrt.core.errors import UsageError
from agentrt.core.structured import adapter

_WANTS_A_CONTAINER = {
    f"{kind}_type" for kind in "list tuple set frozen_set deque dict model dataclass".split()
} | {"sequence_str"}


def underlying(function: Callable[..., Any]) -> Callable[..., Any]:
    """What a `functools.partial` wraps."""
    return underlying(function.func) if isinstance(function, partial) else function


def hints(function: Callable[..., Any]) -> dict[str, Any]:
    inner = underlying(function)
    is_object = not (inspect.isroutine(inner) or inspect.isclass(inner))
    described = type(inner).__call__ if is_object and not hasattr(inner, "__wrapped__") else inner
    return get_type_hints(described, include_extras=True)


def parameter_of(function: Callable[..., Any], kind: type) -> str | None:
    """The parameter whose hint is that class, alone or in a union."""
    found = (
        name
        for name, hint in hints(function).items()
        if any(kind in (one, get_origin(one)) for one in (hint, *get_args(hint)))
    )
    return next((name for name in found if name != "return"), None)


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], hidden: str | None) -> None:
        """`hidden` is a parameter that the runtime fills."""
        self._name, self._hints = name, hints(function)
        # What a partial has bound is its author's choice, which a model must not override.
        bound = function.keywords if isinstance(function, partial) else {}
        self._parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != hidden and parameter.name not in bound
        ]
        self.returns = self._hints.get("return", Any)

    @cached_property
    def model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(self._parameters):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(
                    f"Tool {self._name}: every parameter must be one that can be named."
                )
            if parameter.name in ("self", "cls") and parameter.name not in self._hints:
                raise UsageError(
                    f"Tool {self._name} takes {parameter.name}, which a model cannot supply. "
                    f"Make the tool from an instance: tool(instance.{self._name})"
                )
            hint, default = self._hints.get(parameter.name, Any), parameter.default
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], parameter.empty
            # With aliases, a parameter may have a name that pydantic reserves: schema, or _id.
            named: dict[str, Any] = {"alias": parameter.name}
            named |= {} if default is parameter.empty else {"default": default}
            fields[f"p{number}"] = Annotated[hint, Field(**named)]
        return create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Those that are the same at every call."""
        fields = zip(self._parameters, self.model.model_fields.values(), strict=True)
        return {p.name: f.default for p, f in fields if not (f.is_required() or f.default_factory)}

    @cached_property
    def made_up(self) -> set[str]:
        """The names of the fields, at any depth, that a default factory can fill."""
        names = set()
        pending: list[tuple[str, Any]] = [("", self.model.__pydantic_core_schema__)]
        for name, node in pending:
            if isinstance(node, dict):
                if isinstance(inner := node.get("schema"), dict) and "default_factory" in inner:
                    names.add(node.get("serialization_alias") or node.get("name") or name)
                pending += [pair for pair in node.items() if pair[0] not in ("default", "metadata")]
            elif isinstance(node, list | tuple):
                pending += [("", item) for item in node]
        return names

    def completed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """With the defaults that `Field(...)` gives, since Python would pass the Field itself."""
        return arguments | {
            parameter.name: field.get_default(call_default_factory=True, validated_data={})
            for parameter, field in zip(
                self._parameters, self.model.model_fields.values(), strict=True
            )
            if parameter.name not in arguments
            and (parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo))
        }

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The given arguments in their declared types. Raises `ValidationError`."""
        values = vars(self._checked(arguments)).values()
        return {
            parameter.name: value
            for parameter, value in zip(self._parameters, values, strict=True)
            if parameter.name in arguments
        }

    def _checked(self, arguments: dict[str, Any]) -> BaseModel:
        try:
            return self.model.model_validate(arguments)
        except ValidationError as error:
            # Models often send a list or an object as a string of JSON.
            texts = [e["input"] for e in error.errors() if e["type"] in _WANTS_A_CONTAINER]
            if (decoded := _decoded(arguments, set(map(id, texts)))) != arguments:
                return self._checked(decoded)
            with suppress(ValueError, TypeError):  # a strict type takes its dates only from JSON
                return self.model.model_validate_json(json.dumps(arguments))
            raise

    @cached_property
    def result_type(self) -> Any:
        """The return type, if a stored result can be given that."""
        try:
            adapter(self.returns)
        except PydanticUserError:
            return Any
        return self.returns


def _decoded(value: Any, texts: set[int]) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_decoded(item, texts) for item in value]
    return container_in(value) if id(value) in texts else value


def container_in(text: Any) -> Any:
    """The list or object that a string of JSON holds. Anything else is left as it is."""
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(found := json.loads(text), list | dict):
            return found
    return text
