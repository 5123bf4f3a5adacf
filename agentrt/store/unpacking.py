"""Reads packed values back as plain JSON data. It needs no user code, and no pydantic."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from hashlib import sha256
from typing import Any, NamedTuple

from agentrt.core.errors import StoreError
from agentrt.core.secrets import each_text, is_sealed, masked
from agentrt.core.stored import MAX_DEPTH

# A quote inside a JSON string is escaped, so this cannot match within one.
REFERENCE = re.compile(r'\{"\$[a-z]*":\[?"([0-9a-f]{32})"')


class Row(NamedTuple):
    hash: str
    previous: str  # the link before it, if it is part of a chain
    json: str


def row_hash(previous: str, text: str) -> str:
    return sha256(f"{previous}:{text}".encode()).hexdigest()[:32]


class Unpacker:
    def __init__(self, fetch: Callable[[Collection[str]], Iterable[Row]]) -> None:
        """`fetch` gives the rows with those hashes, and every earlier link of their chains."""
        self._fetch = fetch
        self.rows: dict[str, Row] = {}
        self._sealed = False  # whether any text so far may differ from its true form

    def load(self, texts: Iterable[str | None]) -> None:
        """Fetch every row that the texts reach, with one query for each level of nesting."""
        while wanted := {
            name
            for text in texts
            if text and text[0] != '"'
            for name in REFERENCE.findall(text)
            if name not in self.rows
        }:
            found = {row.hash: row for row in self._fetch(wanted) if row.hash not in self.rows}
            self.rows.update(found)
            wanted.update(row.previous for row in found.values() if row.previous)
            if missing := [name for name in wanted if name not in self.rows]:
                raise StoreError(f"The stored run is damaged: value {missing[0]} is missing.")
            texts = [row.json for row in found.values()]
            self._sealed = self._sealed or any(is_sealed(row.json) for row in found.values())

    def unpack(self, text: str | None, read: Callable[[str], str] = masked) -> Any:
        """`read` turns a stored string into the form that the caller wants."""
        if text is None:
            return None
        self.load([text])
        value = self.expand(json.loads(text))
        return each_text(value, read) if self._sealed or is_sealed(text) else value

    def fields(self, text: str) -> dict[str, Any]:
        """A packed object one level deep: its values are parsed, but still packed."""
        self.load([text])
        value: dict[str, Any] = json.loads(text)
        return json.loads(self.rows[value["$"]].json) if "$" in value else value

    def expand(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if not isinstance(value, dict):
            return value
        match next(iter(value), ""):
            case "$":
                return self._row(self.rows[value["$"]].json)
            case "$list":
                return self._chain(*value["$list"])
            case "$dict":
                return dict(self._chain(*value["$dict"]))
            case "$text":
                text = "".join(self._chain(*value["$text"]))
                self._sealed = self._sealed or is_sealed(text)  # a marker may span two pieces
                return text
        return {key: self.expand(item) for key, item in value.items()}

    def _row(self, text: str) -> Any:
        if text[0] == '"' and "\\" not in text:  # text with nothing escaped needs no parser
            return text[1:-1]
        value = json.loads(text)
        return self.expand(value) if '{"$' in text else value

    def _chain(self, head: str, tail: list[Any]) -> list[Any]:
        links = [tail]
        while head:
            links.append(json.loads(self.rows[head].json))
            head = self.rows[head].previous
        return [self.expand(item) for link in reversed(links) for item in link]


class Measure:
    """Checks packed text from an untrusted file, and says how large it would unpack, without
    unpacking it. Rows must be added after those they refer to. Raises ValueError."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[int, int, type]] = {}  # size, depth, and the type of its JSON

    def add(self, row: Row) -> None:
        value = json.loads(row.json)
        if row.hash != row_hash(row.previous, row.json) or (
            row.previous and type(value) is not list
        ):
            raise ValueError("a value does not match its hash")
        size, depth = self._measure(value, set(REFERENCE.findall(row.json)))
        earlier = self._link(row.previous)
        self._rows[row.hash] = size + earlier[0], max(depth, earlier[1]), type(value)

    def size(self, text: str) -> int:
        return self._measure(json.loads(text), set(REFERENCE.findall(text)))[0]

    def _link(self, name: str) -> tuple[int, int, type]:
        found = self._rows.get(name) if name else (0, 0, list)
        if not found or found[2] is not list:
            raise ValueError("a chain of values is broken")
        return found

    def _measure(self, value: Any, names: set[str]) -> tuple[int, int]:
        match value:
            case {"$": str(name)} if name in names and name in self._rows and len(value) == 1:
                parts = [self._rows[name][:2]]
            case (
                {"$list": [head, [*tail]]} | {"$dict": [head, [*tail]]} | {"$text": [head, [*tail]]}
            ) if head in names or head == "":
                parts = [self._link(head)[:2], self._measure(tail, names)]
            case dict() if any(key.startswith("$") for key in value):
                raise ValueError("a value refers to one that is missing")
            case dict():
                parts = [self._measure(item, names) for item in value.values()]
            case list():
                parts = [self._measure(item, names) for item in value]
            case _:
                return 8 + len(value) if isinstance(value, str) else 8, 0
        depth = 1 + max((depth for _, depth in parts), default=0)
        if depth > 3 * MAX_DEPTH:
            raise ValueError("a value is nested too deeply")
        return 64 + sum(size for size, _ in parts), depth
