"""The strands of a phase: itself, each branch of a gather or a race, and each asyncio task."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextvars import Context
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from agentrt.core.errors import Cancelled
from agentrt.phases.clean_up import frames_of, is_cleaning_up


class AsyncioCancelled(Cancelled, asyncio.CancelledError):
    """`Cancelled`, in a form that asyncio, and code that was written for it, take for their own."""


@dataclass(slots=True, eq=False)
class Branch:
    path: str
    awaitable: Awaitable[Any]
    code: Generator[Any, Any, Any]
    parent: "Branch | None" = None
    is_task: bool = False  # made by asyncio, so that its parent goes on beside it
    position: int = 0
    task: asyncio.Task[Any] = field(init=False)
    wait: "CallFuture | None" = None  # while it is blocked on a call or a gather
    context: Context | None = None  # its context variables, as it made its last call
    spawned: list["Branch"] = field(default_factory=list)  # tasks, since it last gave way
    children: list["Branch"] = field(default_factory=list)  # of its gather or race
    unsettled: int = 0
    value: Any = None
    error: BaseException | None = None
    race: str = ""  # the place of the race that it waits for, if it does
    winner: "Branch | None" = None
    lost: bool = False
    cleaning_up: bool = False  # `Cancelled` has been raised in it
    shielded: bool = False  # a task that is part of a clean-up
    interrupted: bool = False  # its next CancelledError stands for `Cancelled`
    child_cancelled: bool = False  # `Cancelled` has been raised in one of its tasks, now ended
    awaits_job: bool = False  # a thread is working for it
    sleep: str = ""  # the place of the `asyncio.sleep` that it is in
    owed: tuple[Any] | None = None  # the message of a `task.cancel()` that has yet to be raised

    def next_place(self) -> str:
        self.position += 1
        return f"{self.path}.{self.position}"

    def lineage(self) -> Iterator["Branch"]:
        """Itself first."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    @property
    def has_lost(self) -> bool:
        return any(branch.lost for branch in self.lineage())

    def is_in_finally(self) -> bool:
        return is_cleaning_up(frames_of(self.awaitable))

    def is_spared(self) -> bool:
        """Whether it is part of a clean-up, which a cancel leaves alone."""
        for branch in self.lineage():
            if branch.cleaning_up or branch.shielded or branch.is_in_finally():
                return True
            if branch.is_task or branch.lost:
                break
        return False

    def interrupt(self) -> None:
        """Raise `Cancelled` in it, if it waits for something of asyncio's and not for a call."""
        if not (self.wait or self.interrupted or self.task.done() or self.is_spared()):
            self.interrupted = True
            self.task.cancel()

    def raise_owed_cancel(self) -> None:
        """Raise the cancel that it owes at the wait which it now begins, if it can be."""
        if self.owed and not self.is_in_finally():
            (message,), self.owed = self.owed, None
            if self.task.cancelling():  # or a timeout has taken it back
                self.task.cancel(message)
                self.task.uncancel()

    def woken_with(self, error: BaseException | None) -> BaseException | None:
        """What to raise in it, after a wait. asyncio takes a task that ends with `Cancelled` for
        one that its own program has cancelled, so we pass that on to its parent."""
        is_plain = isinstance(error, asyncio.CancelledError) and not isinstance(error, Cancelled)
        above = self.parent if self.is_task and not self.shielded else None
        if is_plain:
            self.owed, interrupted, self.interrupted = None, self.interrupted, False
            if interrupted:
                self.task.uncancel()
            passed_on = self.child_cancelled or (above and above.is_cancelled)
            if interrupted or (passed_on and not self.cleaning_up):
                error = AsyncioCancelled()
        elif not error and self.child_cancelled and not self.is_spared():
            error = AsyncioCancelled()
        self.cleaning_up |= isinstance(error, Cancelled)
        return error

    @property
    def is_cancelled(self) -> bool:
        return self.cleaning_up or self.child_cancelled

    def frames(self) -> Iterator[FrameType]:
        """Where it is suspended, from the innermost frame out, and then its parents."""
        for branch in self.lineage():
            yield from reversed(list(frames_of(branch.awaitable)))


class CallFuture(asyncio.Future[Any]):
    """A branch's wait for a call or a gather. A cancel is only a request, since a side effect that
    has begun has to end, and its task has to learn how."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, place: str, on_cancel: Callable[[Any], None]
    ) -> None:
        super().__init__(loop=loop)
        self.place, self._on_cancel = place, on_cancel

    def cancel(self, msg: Any = None) -> bool:
        self._on_cancel(msg)
        return True
