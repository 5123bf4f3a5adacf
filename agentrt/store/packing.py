"""Packs values as JSON text in which anything large is a reference to a row stored once.

    {"$": HASH}                    the value held by that row
    {"$list": [HEAD, [item...]]}   the items of a chain of rows ending at HEAD, then these
    {"$dict": [HEAD, [[k, v]...]]} the same for pairs; also any dict that has a key starting with $
    {"$text": [HEAD, [piece...]]}  the same for the pieces of a long string

Where a chain's links end depends only on its content, so a sequence that grows shares all its
earlier links, and equal values always pack to equal text.
"""

import dataclasses
import json
import math
from hashlib import sha256
from operator import is_, methodcaller
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from agentrt.core.messages import PINNED
from agentrt.core.secrets import clean
from agentrt.store.unpacking import MAX_DEPTH, Row, row_hash

INLINE = 256  # characters; a longer value gets a row of its own
PIECE = 4096  # characters in a piece of a long string
LONGEST_INT = 13_300  # bits; Python refuses to read back a much longer one
SMALL_DICT = 24  # keys; a larger dict is probably one that grows


_is_tag = methodcaller("startswith", "$")


class Unstorable(ValueError):
    pass


def _one_level(value: Any, depth: int) -> Any:
    """The value as a JSON scalar, a sequence or a dict with string keys, one level deep."""
    kind = type(value)
    if kind is str:
        return clean(value)
    if kind is int and value.bit_length() > LONGEST_INT:
        raise Unstorable("it has a number of over 4,000 digits; make that a string")
    if value is None or kind is int or kind is bool:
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
        return {name: getattr(value, name) for name in _field_names(kind)}
    if isinstance(value, set | frozenset):  # their order differs between processes
        return sorted((plain(item, depth + 1) for item in value), key=json.dumps)
    try:
        return _one_level(to_jsonable_python(value), depth + 1)
    except (PydanticSerializationError, UnicodeError):
        raise Unstorable(f"a value of type {kind.__name__} has no JSON form") from None


def _key(key: Any) -> str:
    key = _one_level(key, 0)
    if isinstance(key, dict | list | tuple):
        raise Unstorable("it has a dict key that is not a string or a number")
    return key if isinstance(key, str) else json.dumps(key)


_names: dict[type, tuple[str, ...]] = {}


def _field_names(kind: type) -> tuple[str, ...]:
    if kind not in _names:
        _names[kind] = tuple(field.name for field in dataclasses.fields(kind))
    return _names[kind]


def plain(value: Any, depth: int = 0) -> Any:
    """The value as plain JSON data, exactly as it will be read back."""
    if type(value) is str:
        return clean(value)
    value = _one_level(value, depth)
    if isinstance(value, dict):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return value


def immutable(value: Any) -> bool:
    kind = type(value)
    if value is None or kind in (str, int, bool, float):
        return True
    if kind is tuple:
        return all(map(immutable, value))
    frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
    return bool(frozen) and all(immutable(getattr(value, name)) for name in _field_names(kind))


class Chain(NamedTuple):
    """A packed sequence, remembered so that a longer one costs only its new items."""

    length: int = 0
    # What tells that they have not changed: the items if they cannot, and otherwise their JSON.
    proof: tuple[Any, ...] | bytes = ()
    strings: bool = True
    head: str = ""
    tail: tuple[str, ...] = ()

    def leads(self, items: tuple[Any, ...]) -> bool:
        if not self.head or len(items) < self.length:
            return False
        if isinstance(self.proof, bytes):
            return bool(self.proof) and _as_json(items[: self.length]) == self.proof
        # `==` is the quickest, but it would take True for 1.
        return (
            items[: self.length] == self.proof if self.strings else all(map(is_, items, self.proof))
        )

    def text(self, tag: str) -> str:
        tail = f"[{','.join(self.tail)}]"
        return tail if tag == "list" and not self.head else f'{{"${tag}":["{self.head}",{tail}]}}'


class Packer:
    def __init__(self) -> None:
        self.rows: list[Row] = []  # made since the last `drain`
        self.known: set[str] = set()
        self._chains: dict[int, Chain] = {}
        self._older_chains: dict[int, Chain] = {}

    def drain(self) -> list[Row]:
        rows, self.rows = self.rows, []
        return rows

    def age(self) -> None:
        """Forget the chains that went unused since the last call of this method."""
        self._older_chains, self._chains = self._chains, {}

    def pack(self, value: Any, depth: int = 0) -> str:
        value = _one_level(value, depth)
        if isinstance(value, str):
            if len(value) > 2 * PIECE:
                return self.extend(Chain(), _pieces(value), depth).text("text")
        elif isinstance(value, dict):
            if len(value) > SMALL_DICT or any(map(_is_tag, value)):
                return self.extend(Chain(), tuple(value.items()), depth - 1).text("dict")
            return self.object({key: self.pack(item, depth + 1) for key, item in value.items()})
        elif isinstance(value, list | tuple):
            return self._sequence(tuple(value), depth).text("list")
        return self._shrink(to_json(value).decode())

    def object(self, packed: dict[str, str]) -> str:
        pairs = ",".join([f"{to_json(key).decode()}:{text}" for key, text in packed.items()])
        return self._shrink(f"{{{pairs}}}")

    def extend(self, chain: Chain, items: tuple[Any, ...], depth: int = 0) -> Chain:
        """Pack `items`, which begin with the items of `chain`."""
        new = items[chain.length :]
        head, tail = chain.head, list(chain.tail)
        size = sum(map(len, tail))
        for item in new:
            tail.append(self.pack(item, depth + 1))
            size += len(tail[-1])
            if size > INLINE:
                head, tail, size = self._store(head, f"[{','.join(tail)}]"), [], 0
        if not head:
            return Chain(tail=tuple(tail))
        frozen = isinstance(chain.proof, tuple) and immutable(new)
        strings = chain.strings and all(type(item) is str for item in new)
        return Chain(len(items), items if frozen else _as_json(items), strings, head, tuple(tail))

    def _sequence(self, items: tuple[Any, ...], depth: int) -> Chain:
        if not items:
            return Chain()
        key = id(items[0])  # only a hint: `leads` decides
        chain = self._chains.get(key) or self._older_chains.get(key)
        chain = self.extend(chain if chain and chain.leads(items) else Chain(), items, depth)
        if chain.head:
            self._chains[key] = chain
        return chain

    def _shrink(self, text: str) -> str:
        return text if len(text) <= INLINE else f'{{"$":"{self._store("", text)}"}}'

    def _store(self, previous: str, text: str) -> str:
        name = row_hash(previous, text)
        if name not in self.known:
            self.known.add(name)
            self.rows.append(Row(name, previous, text))
        return name


def _pieces(text: str) -> tuple[str, ...]:
    return tuple(text[at : at + PIECE] for at in range(0, len(text), PIECE))


def _as_json(value: Any) -> bytes:
    """Quick, and exact about numbers and order. Empty if the value needs more care than this."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        return b""


def identical(a: Any, b: Any) -> bool:
    return bool(type(a) is type(b) and a == b and _as_json(a) == _as_json(b))


def digest(kind: str, name: str, packed: str) -> str:
    """A request's fingerprint. A model's name is left out, so the model may change on resume."""
    return sha256(f"{kind} {name if kind == 'tool' else ''} {packed}".encode()).hexdigest()[:16]
