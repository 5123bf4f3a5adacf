"""The order of a step's calls, read from their ids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator


class Places:
    """A set of call ids from one step."""

    def __init__(self, ids: Collection[str]) -> None:
        self._ids = ids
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

    def after_any(self, calls: Iterable[str]) -> list[str]:
        """All of them that come after any of these calls."""
        first: dict[str, int] = {}
        for call in calls:
            for branch, position in _positions(call):
                first[branch] = min(first.get(branch, position), position)
        return [
            call
            for call in self._ids
            if any(position > first.get(branch, position) for branch, position in _positions(call))
        ]


def _positions(call: str) -> Iterator[tuple[str, int]]:
    parts = call.split(".")
    return ((".".join(parts[:at]), int(parts[at])) for at in range(1, len(parts), 2))


class Order:
    """The same for a step with asyncio tasks, any of which may have acted on another's outcome.
    The branches of one of our gathers still stand apart, since none is cancelled for another."""

    def __init__(self, asked: dict[str, int], delivered: dict[str, int], gathers: set[str]) -> None:
        """Each time is the number of calls that the step had asked for until then."""
        self._asked, self._delivered, self._gathers = asked, delivered, gathers
        self._latest = _Highest(asked, gathers)

    def after(self, call: str) -> str | None:
        at, later = max(self._latest.beside(call), default=(-1, None))
        return later if at >= self._delivered.get(call, at + 1) else None

    def after_any(self, calls: Iterable[str]) -> list[str]:
        ended = {call: -self._delivered[call] for call in calls if call in self._delivered}
        earliest = _Highest(ended, self._gathers)
        return [
            call
            for call, at in self._asked.items()
            if any(at >= -time for time, _ in earliest.beside(call))
        ]


class _Highest:
    """Finds the calls with the highest numbers, among those that no gather parts from another."""

    def __init__(self, numbers: dict[str, int], gathers: set[str]) -> None:
        # Two ways on from each place are enough, since a call takes only one of them itself.
        self._best: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        for call in sorted(numbers, key=numbers.__getitem__, reverse=True):
            for place, way in _turns(call):
                if place not in gathers and len(self._best[place]) < 2:
                    self._best[place].setdefault(way, (numbers[call], call))

    def beside(self, call: str) -> Iterator[tuple[int, str]]:
        for place, own in _turns(call):
            yield from (best for way, best in self._best.get(place, {}).items() if way != own)


def _turns(call: str) -> Iterator[tuple[str, str]]:
    """Each place on the way to a call, and the way on from there."""
    parts = [*call.split("."), ""]
    return ((".".join(parts[:at]), parts[at]) for at in range(1, len(parts)))
