"""The order of a step's calls, read from their ids."""

from collections.abc import Iterable, Iterator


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
