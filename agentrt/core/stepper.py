"""Drives one phase by hand, turning what it awaits into calls with stable ids.

Invariants:
- A call's id is its place in the program: `step.position`, and inside a gather
  `step.position.branch.position`. It never depends on which call finished first.
- A gather gives its results in input order, and raises only once every branch has settled.
- A phase can await nothing but calls, gathers and notes, and must await each call that it makes.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentrt.core.awaiting import Watch, in_phase
from agentrt.core.calls import Call, Gather, Note, Outcome
from agentrt.core.errors import AgentrtError, CallError, causes, direct_causes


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


class Stepper:
    def __init__(
        self,
        step: int,
        phase: Awaitable[Any],
        is_context: Callable[[object], bool] = lambda value: False,
    ) -> None:
        self._root = _Branch(str(step), phase.__await__())
        self._ready: deque[tuple[_Branch, Any, Exception | None]] = deque(
            [(self._root, None, None)]
        )
        self._blocked: dict[str, _Branch] = {}
        self._watch = Watch(is_context)
        # By the id of an error that a gather raised: the errors of all its branches.
        self._siblings: dict[int, list[Exception]] = {}
        self.notes: list[Note] = []
        self.done = False

    def advance(self) -> list[tuple[str, Call]]:
        """Run every branch that can move, and return the calls they newly ask for."""
        marker, self._watch.running = in_phase.set(self._watch), True
        try:
            asked = self._advance()
        finally:
            in_phase.reset(marker)
            self._watch.running = False
        if not self._root.error:  # which would be the better explanation
            self._watch.check(ended=self.done)
        return asked

    def failed_calls(self, error: BaseException) -> list[str]:
        """The calls whose failures led to an error, however the phase wrapped or gathered them."""

        def behind(one: BaseException) -> list[BaseException]:
            # A call that failed while another's failure was being handled is at fault alone.
            wrapped = [] if isinstance(one, CallError) and any(one.calls) else direct_causes(one)
            return [*wrapped, *self._siblings.get(id(one), ())]

        errors = causes(error, behind)
        return [call for one in errors if isinstance(one, CallError) for call in one.calls]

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
            if isinstance(awaited, Note):
                self.notes.append(awaited)
                self._ready.appendleft((branch, None, None))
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
        errors = [child.error for child in children if child.error]
        first = errors[0] if errors else None
        if errors:  # one resume should retry them all, not one each
            self._siblings.setdefault(id(first), []).extend(errors)
        self._ready.append((parent, tuple(child.value for child in children), first))
