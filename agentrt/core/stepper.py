"""Drives one phase by hand, turning what it awaits into calls with stable ids.

Invariants:
- A call's id is its place in the program: `step.position`, and inside a gather
  `step.position.branch.position`. It never depends on which call finished first.
- A gather gives its results in input order, and raises only once every branch has settled.
- Which branch won a race is the outcome of a call, whose id is the race's own place.
- A branch is cancelled once, and never in a `finally`. What it asks for afterwards is made.
- A phase can await nothing but calls, gathers and notes, and must await each call that it makes.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentrt.core.awaiting import Watch, in_phase
from agentrt.core.calls import Call, Gather, Note, Outcome, Race, Winner
from agentrt.core.clean_up import is_cleaning_up
from agentrt.core.errors import AgentrtError, CallError, Cancelled, causes, direct_causes


@dataclass(slots=True, eq=False)
class _Branch:
    path: str
    awaitable: Awaitable[Any]
    code: Generator[Any, Any, Any]
    parent: "_Branch | None" = None
    position: int = 0
    children: list["_Branch"] = field(default_factory=list)
    unsettled: int = 0
    value: Any = None
    error: BaseException | None = None
    race: str = ""  # the place of the race that it waits for, if it does
    winner: "_Branch | None" = None
    lost: bool = False
    cleaning_up: bool = False  # `Cancelled` has been raised in it


LARGE_GATHER = 20  # branches, from which its progress is shown


class Stepper:
    def __init__(
        self,
        step: int,
        phase: Awaitable[Any],
        is_context: Callable[[object], bool] = lambda value: False,
    ) -> None:
        self._root = _Branch(str(step), phase, phase.__await__())
        self._ready: deque[tuple[_Branch, Any, BaseException | None]] = deque(
            [(self._root, None, None)]
        )
        self._blocked: dict[str, _Branch] = {}
        self._asked: list[tuple[str, Call]] = []
        self._watch = Watch(is_context)
        # By the id of an error that a gather raised: the errors of all its branches.
        self._siblings: dict[int, list[BaseException]] = {}
        self.notes: list[Note] = []
        self.losers: list[str] = []  # calls that were open when their branch lost a race
        self.progress: tuple[int, int] | None = None  # of the large gather that last moved
        self.done = False

    def advance(self) -> list[tuple[str, Call]]:
        """Run every branch that can move, and return the calls they newly ask for."""
        marker, self._watch.running = in_phase.set(self._watch), True
        try:
            self._advance()
        finally:
            in_phase.reset(marker)
            self._watch.running = False
        if not self._root.error:  # which would be the better explanation
            self._watch.check(ended=self.done)
        asked, self._asked = self._asked, []
        return asked

    @property
    def can_move(self) -> bool:
        return bool(self._ready)

    @property
    def cancelled(self) -> bool:
        """Whether `Cancelled` has been raised in the phase itself."""
        return self._root.cleaning_up

    def is_unwanted(self, call: str, run_cancelled: bool) -> bool:
        """Whether an open call is to be cancelled."""
        branches = self._above(call)
        lost = next((at for at, branch in enumerate(branches) if branch.lost), None)
        if not branches or branches[0].race or (lost is None and not run_cancelled):
            return False
        inside = branches if lost is None else branches[: lost + 1]
        return not any(one.cleaning_up or is_cleaning_up(one.awaitable) for one in inside)

    def race_of(self, call: str) -> str:
        """The place of the outermost race that an open call is in, if it is in any."""
        return next((branch.race for branch in reversed(self._above(call)) if branch.race), "")

    def _above(self, call: str) -> list[_Branch]:
        """Its own branch first."""
        branches, branch = [], self._blocked.get(call)
        while branch:
            branches.append(branch)
            branch = branch.parent
        return branches

    def failed_calls(self, error: BaseException) -> list[str]:
        """The calls whose failures led to an error, however the phase wrapped or gathered them."""

        def behind(one: BaseException) -> list[BaseException]:
            # A call that failed while another's failure was being handled is at fault alone.
            wrapped = [] if isinstance(one, CallError) and any(one.calls) else direct_causes(one)
            return [*wrapped, *self._siblings.get(id(one), ())]

        errors = causes(error, behind)
        return [call for one in errors if isinstance(one, CallError) for call in one.calls]

    def _advance(self) -> None:
        while self._ready:
            branch, value, error = self._ready.popleft()
            branch.cleaning_up |= isinstance(error, Cancelled)
            try:
                awaited = branch.code.throw(error) if error else branch.code.send(value)
            except StopIteration as finished:
                self._settle(branch, finished.value, None)
                continue
            except (Exception, Cancelled) as failure:
                self._settle(branch, None, failure)
                continue
            if isinstance(awaited, Note):
                self.notes.append(awaited)
                self._ready.appendleft((branch, None, None))
                continue
            branch.position += 1
            place = f"{branch.path}.{branch.position}"
            if isinstance(awaited, Call):
                self._ask(branch, place, awaited)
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

    def deliver(self, call: str, outcome: Outcome) -> None:
        branch = self._blocked.pop(call)
        if branch.race:
            self._decide(branch, int(outcome.value))
        elif outcome.reason == "cancelled":
            self._ready.append((branch, None, Cancelled()))
        else:
            self._ready.append((branch, outcome, None))

    def result(self) -> Any:
        if self._root.error:
            raise self._root.error
        return self._root.value

    def close(self) -> None:
        """Abandon the step. A `finally` block that awaits a call will make it after the resume."""
        branches = [self._root]
        for branch in branches:
            branches.extend(branch.children)
            with suppress(Exception, Cancelled):
                branch.code.close()

    def _ask(self, branch: _Branch, place: str, call: Call) -> None:
        self._blocked[place] = branch
        self._asked.append((place, call))

    def _split(self, branch: _Branch, place: str, gather: Gather) -> None:
        branch.children = [
            _Branch(f"{place}.{number}", awaitable, awaitable.__await__(), branch)
            for number, awaitable in enumerate(gather.branches, 1)
        ]
        branch.unsettled = len(branch.children)
        branch.race = place if isinstance(gather, Race) else ""
        self._ready.extend((child, None, None) for child in branch.children)
        if not branch.children:
            self._ready.append((branch, (), None))

    def _settle(self, branch: _Branch, value: Any, error: BaseException | None) -> None:
        branch.value, branch.error = value, error
        parent = branch.parent
        if parent is None:
            self.done = True
            return
        parent.unsettled -= 1
        total = len(parent.children)
        if parent.race and parent.unsettled == total - 1:
            self._ask(parent, parent.race, Winner(parent.children.index(branch)))
        elif total >= LARGE_GATHER and not parent.race:
            self.progress = total - parent.unsettled, total
        self._join(parent)

    def _decide(self, parent: _Branch, winner: int) -> None:
        if winner >= len(parent.children):
            raise AgentrtError(f"The branch that won call {parent.race} is no longer there.")
        parent.winner = parent.children[winner]
        losers = [child for child in parent.children if child is not parent.winner]
        for loser in losers:
            loser.lost = True
        for loser in losers:
            losers.extend(loser.children)
            self.losers.append(f"{loser.path}.{loser.position}")
        self._join(parent)

    def _join(self, parent: _Branch) -> None:
        """Let a branch go on once all that it waits for have settled."""
        if parent.unsettled or (parent.race and not parent.winner):
            return
        children, winner = parent.children, parent.winner
        parent.children, parent.race, parent.winner = [], "", None
        values = tuple(child.value for child in children)
        value = (children.index(winner), winner.value) if winner else values
        self._ready.append((parent, value, self._error_of(parent, children, winner)))

    def _error_of(
        self, parent: _Branch, children: list[_Branch], winner: _Branch | None
    ) -> BaseException | None:
        errors = [child.error for child in ([winner] if winner else children) if child.error]
        cancelled = [error for error in errors if isinstance(error, Cancelled)]
        parent.cleaning_up |= bool(cancelled)
        # Clean-up that failed comes first, even a loser's, or it would go unseen.
        late = [c.error for c in children if c.cleaning_up and isinstance(c.error, Exception)]
        first = next(iter([*late, *cancelled, *errors]), None)
        if first:  # one resume should retry them all, not one each
            self._siblings.setdefault(id(first), []).extend([*late, *errors])
        return first
