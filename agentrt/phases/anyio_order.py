"""anyio cancels a task group's children in the order of a set, which differs between processes.
Its scopes are given an ordered one."""

import sys
from functools import cache, wraps
from typing import Any


class _OrderedSet(dict[object, None]):
    def add(self, item: object) -> None:
        self[item] = None

    def discard(self, item: object) -> None:
        self.pop(item, None)

    remove = discard


def install() -> None:
    """Only if the program has anyio, which is slow to import."""
    if "anyio" in sys.modules:
        _patch()


@cache
def _patch() -> None:
    from anyio._backends._asyncio import CancelScope

    @wraps(original := CancelScope.__init__)
    def __init__(scope: Any, *args: Any, **kwargs: Any) -> None:
        original(scope, *args, **kwargs)
        scope._child_scopes = _OrderedSet()

    CancelScope.__init__ = __init__  # type: ignore[method-assign, assignment]
