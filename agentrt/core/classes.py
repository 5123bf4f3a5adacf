"""Keeps the classes of a value that crosses from one piece of code to another.

Plain data cannot say whether `{"by": "sam"}` was an `Approved` or a `Rejected`, and pydantic takes
the first that fits. So the names of the classes go with it, and are checked where it arrives.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, PydanticUserError

from agentrt.core.stored import TAG
from agentrt.core.values import Unstorable, as_declared, exact, fields_of, rebuild, round_trip


def with_classes(value: Any) -> Any:
    """Return a value's exact form with its classes' names. Raises `Unstorable` if one of those
    classes would not read back what it writes."""
    found = dict(_instances(value))
    for path, instance in found.items():
        if not any(outer in found for outer in _above(path)):
            try:
                round_trip(instance, partial(as_declared, type(instance)), instance)
            except PydanticUserError:
                raise Unstorable(f"{_name(instance)} has a field with no JSON form") from None
    names = {path: _name(instance) for path, instance in found.items()}
    return {TAG: ["classes", exact(value), names]} if names else exact(value)


def as_sent(annotation: Any, data: Any) -> Any:
    """Return stored data in a declared type. Raises `ValueError` if that would change a class."""
    sent, value = _names_in(data), rebuild(data)
    changes = _changes(sent, typed := as_declared(annotation, value))
    for member in _members(annotation) if changes else ():
        with suppress(ValueError):
            if not _changes(sent, other := as_declared(member, value)):
                return other
    if changes:
        raise ValueError(changes[0])
    return typed


def twins(annotation: Any, data: Any, typed: Any) -> list[str]:
    """Name the classes that data with no class fits equally well, if there are several."""
    if _names_in(data) or not _is_instance(typed):
        return []
    names = []
    for member in _members(annotation):
        with suppress(ValueError):
            other = as_declared(member, rebuild(data))
            if _is_instance(other) and fields_of(other).keys() == fields_of(typed).keys():
                names.append(_name(other))
    return names if len(names) > 1 else []


def _changes(sent: dict[str, str], typed: Any) -> list[str]:
    arrived = ((sent.get(path), _name(instance)) for path, instance in _instances(typed))
    return [f"a {old} would arrive as a {new}" for old, new in arrived if old not in (None, new)]


def _names_in(data: Any) -> dict[str, str]:
    match data:
        case {"$python": ["classes", _, dict(names)]}:
            return names
    return {}


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    is_union = get_origin(annotation) in (Union, UnionType)
    return list(get_args(annotation)) if is_union else []


def _instances(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if _is_instance(value):
        yield path, value
        value = fields_of(value)
    if isinstance(value, dict | list | tuple | deque):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _instances(item, f"{path}/{key}")


def _above(path: str) -> Iterator[str]:
    while path:
        yield (path := path.rpartition("/")[0])


def _is_instance(value: Any) -> bool:
    return isinstance(value, BaseModel) or is_dataclass(type(value))


def _name(instance: Any) -> str:
    return type(instance).__name__
