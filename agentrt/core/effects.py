"""Tells when two calls of a tool mean the same, however their arguments are spelled."""

import json
import re
from dataclasses import is_dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr

from agentrt.core.calls import ToolCall
from agentrt.core.tool import Tool
from agentrt.core.values import Unstorable, fields_of, one_level, plain

_encode = json.JSONEncoder(sort_keys=True).encode

_SCALARS = (str, int, float, bool)


def meaning(tool: Tool[..., Any], given: Any, validated: dict[str, Any]) -> Any:
    """Return a call's arguments as plain data, with its defaults and without made-up values."""
    return plain(tool.defaults | tool.asked(given, _normalised(as_given(validated))))


def fingerprints(call: ToolCall) -> set[str]:
    """Return a hash for each spelling of a call. Calls that share one ask for the same effect."""
    try:
        own = meaning(call.tool, call.payload, call.arguments)
    except Unstorable:  # a default may be any object
        own = plain(call.payload)
    return {_fingerprint(call.name, one) for one in (own, *map(plain, call.spellings))}


def _fingerprint(name: str, arguments: Any) -> str:
    text = _encode([name, _with_whole_numbers(arguments)])
    return sha256(text.encode()).hexdigest()[:16]


def _with_whole_numbers(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_whole_numbers(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_with_whole_numbers, data))
    return int(data) if isinstance(data, float) and data.is_integer() else data


def as_given(value: Any) -> Any:
    """Return a value with its models as dicts of what they really hold, under the names by which
    a caller gives it. A model's own dump may round a field, or leave one out."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, RootModel):
        return as_given(value.root)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        aliases = {name: one.serialization_alias for name, one in fields.items()}
        return {aliases.get(name) or name: as_given(one) for name, one in fields_of(value).items()}
    if isinstance(value, list | tuple):
        return list(map(as_given, value))
    if isinstance(value, dict):
        return {key: as_given(item) for key, item in value.items()}
    return as_given(one_level(value, 0)) if is_dataclass(type(value)) else value


def _normalised(data: Any) -> Any:
    """Write 5.50 as 5.5, which a Decimal's text tells apart, and tell secrets apart by a hash."""
    if type(data) in _SCALARS:
        return data
    if isinstance(data, Decimal) and data.is_finite() and -100 < data.adjusted() < 100:
        return re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{data:f}")
    if isinstance(data, Secret | SecretStr | SecretBytes):
        return sha256(repr(data.get_secret_value()).encode()).hexdigest()
    if isinstance(data, list):
        return list(map(_normalised, data))
    return (
        {key: _normalised(item) for key, item in data.items()} if isinstance(data, dict) else data
    )
