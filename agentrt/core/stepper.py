"""Drives one phase by hand, turning what it awaits into calls with stable ids.

Invariants:
- A call's id is its place in the program: `step.position`, and inside a gather
  `step.position.branch.position`. It never depends on which call finished first.
- A gather gives its results in input order, and raises only once every branch has settled.
- A phase can await nothing but calls and gathers.
"""

from collections import deque
from collections.abc import Awaitable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentrt.core.calls import Call, Gather, Outcome, in_phase
from agentrt.core.errors import AgentrtError, CallError


@dataclass(slots=True, eq=False)
class _Branch:
    path: str
    code: Generator[Any, Any, Any]
    parent: "_Branch | None" = None
    position: int = 0
    children: list["_Branch"] = field(default_factory=list)
    unsettled: int = 0
    value: Any = None
    error: Exception | None = None


def follows(later: str, earlier: str) -> bool:
    """Whether one call could be asked for only after another of the same step had ended."""
    for depth, (a, b) in enumerate(zip(later.split("."), earlier.split("."), strict=False)):
        if a != b:
            return depth % 2 == 1 and int(a) > int(b)  # at an even depth they are sibling branches
    return False


class Stepper:
    def __init__(self, step: int, phase: Awaitable[Any]) -> None:
        self._root = _Branch(str(step), phase.__await__())
        self._ready: deque[tuple[_Branch, Any, Exception | None]] = deque(
            [(self._root, None, None)]
        )
        self._blocked: dict[str, _Branch] = {}
        self.done = False

    def advance(self) -> list[tuple[str, Call]]:
        """Run every branch that can move, and return the calls they newly ask for."""
        marker = in_phase.set(True)
        try:
            return self._advance()
        finally:
            in_phase.reset(marker)

    def _advance(self) -> list[tuple[str, Call]]:
        asked = []
        while self._ready:
            branch, value, error = self._ready.popleft()
            try:
                awaited = branch.code.throw(error) if error else branch.code.send(value)
            except StopIteration as finished:
                self._settle(branch, finished.value, None)
                continue
            except Exception as failure:
                self._settle(branch, None, failure)
                continue
            branch.position += 1
            place = f"{branch.path}.{branch.position}"
            if isinstance(awaited, Call):
                self._blocked[place] = branch
                asked.append((place, awaited))
            elif isinstance(awaited, Gather):
                self._split(branch, place, awaited)
            else:
                if hasattr(awaited, "cancel"):  # or its tasks would each add a traceback
                    awaited.cancel()
                    awaited.add_done_callback(
                        lambda future: future.cancelled() or future.exception()
                    )
                # Raised here and not inside the phase, where an `except` could swallow it.
                raise AgentrtError(
                    "A phase awaited something that cannot be journaled. Put "
                    "I/O in a @tool and use "
                    "ctx.call; use ctx.gather for asyncio.gather and ctx.sleep for asyncio.sleep."
                )
        return asked

    def deliver(self, call: str, outcome: Outcome) -> None:
        self._ready.append((self._blocked.pop(call), outcome, None))

    def result(self) -> Any:
        if self._root.error:
            raise self._root.error
        return self._root.value

    def close(self) -> None:
        """Abandon the step. A `finally` block that awaits a call will make it after the resume."""
        branches = [self._root]
        for branch in branches:
            branches.extend(branch.children)
            with suppress(Exception):
                branch.code.close()

    def _split(self, branch: _Branch, place: str, gather: Gather) -> None:
        branch.children = [
            _Branch(f"{place}.{number}", awaitable.__await__(), branch)
            for number, awaitable in enumerate(gather.branches, 1)
        ]
        branch.unsettled = len(branch.children)
        self._ready.extend((child, None, None) for child in branch.children)
        if not branch.children:
            self._ready.append((branch, (), None))

    def _settle(self, branch: _Branch, value: Any, error: Exception | None) -> None:
        branch.value, branch.error = value, error
        parent = branch.parent
        if parent is None:
            self.done = True
            return
        parent.unsettled -= 1
        if parent.unsettled:
            return
        children, parent.children = parent.children, []
        others = [child.error for child in children if child.error]
        first = others.pop(0) if others else None
        if isinstance(first, CallError):  # one resume should retry them all, not one each
            first.calls += [
                c for other in others if isinstance(other, CallError) for c in other.calls
            ]
        self._ready.append((parent, tuple(child.value for child in children), first))
