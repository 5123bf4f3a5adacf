"""Gives a fixed order to what asyncio and anyio do in the order of a set, which differs between
processes."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from types import FrameType
from typing import Any

from agentrt.core.awaiting import in_phase
from agentrt.core.internals import require
from agentrt.phases.stack import module_of


class _OrderedSet(dict[object, None]):
    def add(self, item: object) -> None:
        self[item] = None

    def discard(self, item: object) -> None:
        self.pop(item, None)

    remove = discard


def order_task_group(frames: Iterable[FrameType]) -> None:
    """If these frames are an anyio task group's, have it cancel its tasks in their own order."""
    for frame in islice(frames, 5):
        if module_of(frame).startswith("anyio.") and "self" in frame.f_locals:
            require(group := frame.f_locals["self"], "cancel_scope")
            require(scope := group.cancel_scope, "_child_scopes")
            if not isinstance(scope._child_scopes, _OrderedSet):
                scope._child_scopes = _OrderedSet.fromkeys(scope._child_scopes)
            return


def order_as_completed() -> None:
    """Have `asyncio.as_completed` start a phase's coroutines in the order given.

    This is our one patch to the standard library, since that order is lost before the loop sees
    any of them. It is made when a phase first calls the function, and does nothing outside one.
    """
    vars(asyncio.tasks)["set"] = _set_of_tasks


def _set_of_tasks(items: Any = ()) -> set[Any]:
    if (watch := in_phase.get()) and watch.running:
        items = map(asyncio.ensure_future, dict.fromkeys(items))
    return set(items)
