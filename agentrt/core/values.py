"""Python values as JSON data, and back.

Invariant: a value is kept only if it comes back alike, and the run goes on with the one that came
back. So a run that never stops sees what a resumed one would.

The plain form is tried first. Where that would lose something, such as a time zone, the exact form
wraps the part concerned as {"$python": [kind, its plain form, a detail]}.
"""

import dataclasses
import json
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from agentrt.core.messages import PINNED
from agentrt.core.stored import MAX_DEPTH, TAG
from agentrt.core.structured import adapter, problems

LONGEST_INT = 13_300  # bits; Python refuses to read back a much longer one
_SCALARS = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal, UUID, Path)}
_COLLECTIONS = {kind.__name__: kind for kind in (set, frozenset, deque, tuple)}
_UNLIKE = (None,), ()  # parts that cannot be paired


class Unstorable(ValueError):
    pass


def one_level(value: Any, depth: int) -> Any:
    """The value as a JSON scalar, a sequence or a dict with string keys, one level deep."""
    kind = type(value)
    if kind is int and value.bit_length() > LONGEST_INT:
        raise Unstorable("it has a number of over 4,000 digits; make that a string")
    if kind is str or value is None or kind is int or kind is bool:
        return value
    if depth > MAX_DEPTH:
        raise Unstorable(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
    if kind is tuple or kind is list:
        return value
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {_key(key): item for key, item in value.items()}
    if isinstance(value, PINNED):
        return value.stored_form()
    if dataclasses.is_dataclass(kind):
        return fields_of(value)
    if isinstance(value, set | frozenset):
        return [plain(item, depth + 1) for item in _in_order(value, depth)]
    if isinstance(value, bytes | bytearray):
        return value.decode(_encoding(value))
    try:
        return one_level(to_jsonable_python(value), depth + 1)
    except (PydanticSerializationError, UnicodeError):
        if isinstance(value, BaseModel):  # pydantic refuses bytes that are not UTF-8
            return fields_of(value)
        raise Unstorable(f"a value of type {kind.__name__} has no JSON form") from None


def _key(key: Any) -> str:
    key = one_level(key, 0)
    if isinstance(key, dict | list | tuple):
        raise Unstorable("it has a dict key that is not a string or a number")
    return key if isinstance(key, str) else json.dumps(key)


def _in_order(items: Iterable[Any], depth: int = 0) -> list[Any]:
    """A set's own order differs between processes."""
    return sorted(items, key=lambda item: json.dumps(plain(item, depth + 1)))


def _encoding(data: bytes | bytearray) -> str:
    """Bytes are stored as text, so that a credential in them is found like any other."""
    try:
        data.decode()
    except UnicodeError:
        return "latin-1"
    return "utf-8"


@cache
def field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def plain(value: Any, depth: int = 0) -> Any:
    """The value as plain JSON data. This is what identifies a call, and what a model is shown."""
    if type(value) is str:
        return value
    value = one_level(value, depth)
    if isinstance(value, dict):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return value


def exact(value: Any, hashable: bool = False) -> Any:
    """The exact form of a value that has a plain one."""
    if isinstance(value, RootModel):
        return exact(value.root)
    if isinstance(value, BaseModel):
        return {TAG: ["model", _each(fields_of(value)), _left_at_default(value)]}
    if dataclasses.is_dataclass(type(value)):
        return _each(fields_of(value))
    if isinstance(value, dict):
        if all(isinstance(key, str) and key != TAG for key in value):
            return _each(value)
        return {TAG: ["dict", _each(value), [exact(key) for key in value]]}
    if isinstance(value, list) or (isinstance(value, tuple) and not hashable):
        return [exact(item) for item in value]
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            is_set = isinstance(value, set | frozenset)
            items = [exact(i, is_set or hashable) for i in (_in_order(value) if is_set else value)]
            return {TAG: [name, items, getattr(value, "maxlen", None)]}
    if isinstance(value, bytes | bytearray):
        return {TAG: ["bytes", plain(value), _encoding(value)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG: ["float", str(value), None]}
    for name, scalar in _SCALARS.items():
        if isinstance(value, scalar):
            zone = getattr(getattr(value, "tzinfo", None), "key", None)
            return {TAG: [name, plain(value), zone and [zone, getattr(value, "fold", 0)]]}
    return plain(value)


def _each(fields: dict[Any, Any]) -> dict[str, Any]:
    return {_key(name): exact(item) for name, item in fields.items()}


def _left_at_default(model: BaseModel) -> list[str]:
    """The fields that `exclude_unset` leaves out, but for those that a factory filled."""
    return [
        name
        for name, field in type(model).model_fields.items()
        if name not in model.model_fields_set and alike(getattr(model, name, None), field.default)
    ]


def rebuild(data: Any) -> Any:
    """Stored data with its wrapped parts as Python values again."""
    if isinstance(data, list):
        return [item if type(item) is str else rebuild(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get(TAG):
        case ["model", dict(fields), list(unset)]:
            return {name: rebuild(item) for name, item in fields.items() if name not in unset}
        case ["classes", inner, dict()]:
            return rebuild(inner)
        case ["dict", dict(items), list(keys)]:
            return dict(zip(rebuild(keys), map(rebuild, items.values()), strict=False))
        case ["deque", list(items), limit]:
            return deque(rebuild(items), limit)
        case [str(name), list(items), None] if name in _COLLECTIONS:
            return _COLLECTIONS[name](rebuild(items))
        case ["bytes", str(text), "utf-8" | "latin-1" as encoding]:
            return text.encode(encoding)
        case ["float", str(text), None]:
            return float(text)
        case [str(name), str(text), zone] if name in _SCALARS:
            value = adapter(_SCALARS[name]).validate_python(text)
            return value.replace(tzinfo=ZoneInfo(zone[0]), fold=zone[1]) if zone else value
    return {key: rebuild(item) for key, item in data.items()}


def as_declared(annotation: Any, value: Any, **options: Any) -> Any:
    """Validate what came from storage, where fields may be under their own names, and where even
    a strict model's dates are text."""
    return adapter(annotation).validate_python(value, strict=False, by_name=True, **options)


def round_trip(value: Any, restore: Callable[[Any], Any], expected: Any) -> tuple[Any, Any]:
    """What to store for a value, and what `restore` then makes of it: something like `expected`.

    What to store is the value itself if its plain form will do.
    """
    data = plain(value)
    with suppress(ValueError, TypeError, LookupError):
        if alike(expected, back := restore(rebuild(data))):
            return value, back
    try:
        back = restore(rebuild(data := exact(expected)))
    except ValidationError as error:
        raise Unstorable(problems(error)) from None
    except (ValueError, TypeError, LookupError) as error:
        raise Unstorable(f"it would not come back: {error}") from None
    if loss := _loss(expected, back):
        raise Unstorable(f"{loss}. It needs a declared type that reads back what it writes")
    return data, back


def is_finite(value: Any) -> bool:
    """Of every number in it. pydantic reads "NaN" as one, and no limit would stop that."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        value = fields_of(value)
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def alike(given: Any, back: Any) -> bool:
    """Equal, and the same in what `==` overlooks. A list may stand for a tuple."""
    return not _loss(given, back)


def _loss(given: Any, back: Any) -> str:
    """The first difference, in words, or nothing."""
    if given is back or (type(given) is str and given == back):
        return ""
    name, other = type(given).__name__, type(back).__name__
    if parts := _parts(given, back):
        if len(parts[0]) == len(parts[1]):
            for at, lost in enumerate(map(_loss, *parts)):
                if lost:
                    return f"in '{[*given][at // 2]}', {lost}" if isinstance(given, dict) else lost
            return ""
    elif given == back or (given != given and back != back):  # NaN equals nothing
        if _zone(given) != _zone(back):
            return f"a time zone of type {type(given.tzinfo).__name__} would be lost; use ZoneInfo"
        if isinstance(given, Decimal) == isinstance(back, Decimal) or isinstance(given, int):
            return ""
    return f"the {name} would come back {'changed' if name == other else f'as a {other}'}"


def _parts(given: Any, back: Any) -> tuple[Any, Any] | None:
    """What two containers of one kind hold, to be compared one by one."""
    if isinstance(given, list | tuple) and isinstance(back, list | tuple):
        return given, back
    if isinstance(given, dict) and isinstance(back, dict):
        both = isinstance(given, defaultdict) and isinstance(back, defaultdict)
        if both and given.default_factory is not back.default_factory:  # type: ignore[attr-defined]
            return _UNLIKE
        return [*chain(*given.items())], [*chain(*back.items())]
    if isinstance(given, set | frozenset) and isinstance(back, set | frozenset):
        return _in_order(given), _in_order(back)
    if type(given) is not type(back):
        return None
    if dataclasses.is_dataclass(given):
        return [fields_of(given)], [fields_of(back)]
    if isinstance(given, deque):
        return (given, back) if given.maxlen == back.maxlen else _UNLIKE
    if isinstance(given, BaseModel):
        if _left_at_default(given) != _left_at_default(back):
            return _UNLIKE
        return tuple([fields_of(one), one.__pydantic_private__] for one in (given, back))  # type: ignore[return-value]
    return None


def fields_of(value: Any) -> dict[str, Any]:
    """Of a model or a dataclass, without what a `cached_property` has added."""
    kind: Any = type(value)
    if not isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in field_names(kind)}
    declared = {name: getattr(value, name) for name in kind.model_fields}
    return declared | (value.model_extra or {})


def _zone(value: Any) -> object:
    """What decides a time's offset on other days."""
    if not isinstance(value, datetime | time) or value.tzinfo is None:
        return None
    return getattr(value.tzinfo, "key", None) or value.tzinfo.utcoffset(None), value.utcoffset()
