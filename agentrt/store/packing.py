"""Packs values as JSON text in which anything large is a reference to a row stored once.

    {"$": HASH}                    the value held by that row
    {"$list": [HEAD, [item...]]}   the items of a chain of rows ending at HEAD, then these
    {"$dict": [HEAD, [[k, v]...]]} the same for pairs; also any dict that has a key starting with $
    {"$text": [HEAD, [piece...]]}  the same for the pieces of a long string

Where a chain's links end depends only on its content, so a sequence that grows shares all its
earlier links, and equal values always pack to equal text.
"""

import io
import pickle
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from operator import is_, methodcaller
from typing import Any, NamedTuple

from pydantic_core import to_json

from agentrt.core.secrets import seal
from agentrt.core.text import valid
from agentrt.core.values import field_names, one_level
from agentrt.store.unpacking import Row, row_hash

INLINE = 256  # characters; a longer value gets a row of its own
PIECE = 4096  # characters in a piece of a long string
SMALL_DICT = 24  # keys; a larger dict is probably one that grows


_is_tag = methodcaller("startswith", "$")


def immutable(value: Any) -> bool:
    kind: Any = type(value)
    if value is None or kind in (str, int, bool, float):
        return True
    if kind is tuple:
        return all(map(immutable, value))
    frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return frozen and all(immutable(getattr(value, name)) for name in field_names(kind))


class Chain(NamedTuple):
    """A packed sequence, remembered so that a longer one costs only its new items."""

    length: int = 0
    # What tells that they have not changed: the items if they cannot, and otherwise a snapshot.
    proof: tuple[Any, ...] | bytes = ()
    strings: bool = True
    head: str = ""
    tail: tuple[str, ...] = ()

    def is_prefix_of(self, items: tuple[Any, ...]) -> bool:
        if not self.head or len(items) < self.length:
            return False
        if isinstance(self.proof, bytes):
            return bool(self.proof) and _snapshot(items[: self.length]) == self.proof
        # `==` is the quickest, but it would take True for 1.
        return (
            items[: self.length] == self.proof if self.strings else all(map(is_, items, self.proof))
        )

    def text(self, tag: str) -> str:
        tail = f"[{','.join(self.tail)}]"
        return tail if tag == "list" and not self.head else f'{{"${tag}":["{self.head}",{tail}]}}'


class Packer:
    def __init__(self, seal: Callable[[str], str] = valid) -> None:
        """`seal` gives the form in which a string is stored."""
        self.rows: list[Row] = []  # made since the last `drain`
        self.known: set[str] = set()
        self._seal = seal
        self._unsealed: Packer | None = None  # made once `seal` has changed something
        self._chains: dict[int, Chain] = {}
        self._older_chains: dict[int, Chain] = {}

    def drain(self) -> list[Row]:
        rows, self.rows = self.rows, []
        return rows

    def age(self) -> None:
        """Forget the chains that went unused since the last call of this method."""
        self._older_chains, self._chains = self._chains, {}
        if self._unsealed:
            self._unsealed.age()

    def pack(self, value: Any, depth: int = 0) -> str:
        value = one_level(value, depth)
        if isinstance(value, str):
            value = self._sealed(value)
            if len(value) > 2 * PIECE:
                pieces = [value[at : at + PIECE] for at in range(0, len(value), PIECE)]
                return self._link(Chain(), list(map(self._scalar, pieces))).text("text")
        elif isinstance(value, dict):
            if len(value) > SMALL_DICT or any(map(_is_tag, value)):
                return self.extend(Chain(), tuple(value.items()), depth - 1).text("dict")
            return self.object(
                {self._sealed(key): self.pack(item, depth + 1) for key, item in value.items()}
            )
        elif isinstance(value, list | tuple):
            return self._sequence(tuple(value), depth).text("list")
        return self._scalar(value)

    def identity(self, value: Any, packed: str) -> str:
        """What a value that was just packed would be if this process knew no credential."""
        if not self._unsealed:
            return packed
        text = self._unsealed.pack(value)
        self._unsealed.drain()
        return text

    def object(self, packed: dict[str, str]) -> str:
        pairs = ",".join([f"{to_json(key).decode()}:{text}" for key, text in packed.items()])
        return self._shrink(f"{{{pairs}}}")

    def extend(
        self, chain: Chain, items: tuple[Any, ...], depth: int = 0, forms: Any = None
    ) -> Chain:
        """Pack `items`, which begin with those of `chain`. `forms` may stand in for the others."""
        new = items[chain.length :]
        linked = self._link(chain, [self.pack(item, depth + 1) for item in forms or new])
        if not linked.head:
            return linked
        frozen = isinstance(chain.proof, tuple) and immutable(new)
        strings = chain.strings and all(type(item) is str for item in new)
        proof = items if frozen else _snapshot(items)
        return Chain(len(items), proof, strings, linked.head, linked.tail)

    def _link(self, chain: Chain, texts: list[str]) -> Chain:
        head, tail = chain.head, list(chain.tail)
        size = sum(map(len, tail))
        for text in texts:
            tail.append(text)
            size += len(text)
            if size > INLINE:
                head, tail, size = self._store(head, f"[{','.join(tail)}]"), [], 0
        return Chain(head=head, tail=tuple(tail))

    def _sealed(self, text: str) -> str:
        sealed = self._seal(text)
        if sealed is not text and not self._unsealed and self._seal is not valid:
            self._unsealed = Packer()
        return sealed

    def _scalar(self, value: Any) -> str:
        return self._shrink(to_json(value).decode())

    def _sequence(self, items: tuple[Any, ...], depth: int) -> Chain:
        if not items:
            return Chain()
        key = id(items[0])  # only a hint: `is_prefix_of` decides
        chain = self._chains.get(key) or self._older_chains.get(key)
        chain = self.extend(chain if chain and chain.is_prefix_of(items) else Chain(), items, depth)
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


def sealing_packer(family: str) -> Packer:
    return Packer(partial(seal, salt=family))


class _Snapshot(pickle.Pickler):
    """Its bytes are only ever compared in memory. Unlike JSON, they tell a date from its text."""

    def reducer_override(self, value: Any) -> Any:
        # Even a class that is local to a function can be told apart from others.
        return (
            (int, (id(value),)) if isinstance(value, type) and value is not int else NotImplemented
        )


def _snapshot(value: Any) -> bytes:
    """Empty if none can be taken, and then the value is packed afresh each time."""
    pickler = _Snapshot(out := io.BytesIO())
    pickler.fast = True  # without a memo, the bytes do not depend on which objects are shared
    try:
        pickler.dump(value)
    except Exception:
        return b""
    return out.getvalue()


def digest(kind: str, name: str, packed: str) -> str:
    """A request's fingerprint. A model's name is left out, so the model may change on resume."""
    return sha256(f"{kind} {name if kind == 'tool' else ''} {packed}".encode()).hexdigest()[:16]
