"""The order of a step's calls, read from their ids."""

from collections.abc import Iterable, Iterator
from itertools import takewhile


class Places:
    """A set of call ids from one step."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._last: dict[str, tuple[int, str]] = {}  # the furthest that each branch got
        for call in ids:
            for branch, position in _positions(call):
                self._last[branch] = max(self._last.get(branch, (0, "")), (position, call))

    def after(self, call: str) -> str | None:
        """One of them that could be asked for only once this call had ended."""
        for branch, position in _positions(call):
            if (last := self._last.get(branch)) and last[0] > position:
                return last[1]
        return None


def _positions(call: str) -> Iterator[tuple[str, int]]:
    parts = call.split(".")
    return ((".".join(parts[:at]), int(parts[at])) for at in range(1, len(parts), 2))


class Order:
    """The same for a step with asyncio tasks, any of which may have acted on another's outcome.
    The branches of one of our gathers still stand apart, since none is cancelled for another."""

    def __init__(
        self, ids: Iterable[str], asked: list[str], delivered: dict[str, int], gathers: set[str]
    ) -> None:
        """`delivered` has how many of `asked` had been when each outcome was given."""
        ids = set(ids)
        self._asked = [(at, call) for at, call in enumerate(asked) if call in ids]
        self._delivered, self._gathers = delivered, gathers

    def after(self, call: str) -> str | None:
        for at, later in reversed(self._asked):
            if at < self._delivered.get(call, at + 1):
                break
            if _parting(call, later) not in self._gathers:
                return later
        return None


def _parting(one: str, other: str) -> str:
    """The place at which the ways to two calls part."""
    pairs = zip(one.split("."), other.split("."), strict=False)
    return ".".join(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
