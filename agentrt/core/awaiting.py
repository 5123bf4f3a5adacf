"""Notices a call that a phase makes and never awaits.

Python only warns of that. But the call would be skipped, and `if ctx.ask(...)` would be true
without anyone being asked, so here it fails the step.
"""

from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from agentrt.core.errors import AgentrtError, CallError

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
STARTED_IN_A_PHASE = "A phase cannot start a run like that. Write: await ctx.run(agent, goal)"


class Watch:
    """One step's calls that are not awaited yet, and those that never will be."""

    def __init__(
        self, is_context: Callable[[object], bool], on_failure: Callable[[], None]
    ) -> None:
        """`on_failure` is called as a tool's or a model's error is raised in the phase. Some, such
        as bad arguments or an unusable reply, are no outcome of any call."""
        self._is_context, self.on_failure = is_context, on_failure
        self.open: dict[int, str] = {}
        self.used: set[int] = set()  # as if they were results, since the last check
        self.forgotten: list[str] = []
        self.running = False  # whether the phase is, at this moment

    def dropped(self, coroutine: Any) -> None:
        """A function of the user's that takes the context is forgotten as easily as a call."""
        if any(map(self._is_context, coroutine.cr_frame.f_locals.values())):
            self.forgotten.append(coroutine.__name__)

    def check(self, *, ended: bool) -> None:
        late = self.open.keys() if ended else self.used & self.open.keys()
        for name in (*self.forgotten, *(self.open[one] for one in late)):
            raise AgentrtError(f"The phase never awaited {name}(...). Write: await {name}(...)")
        self.used.clear()


in_phase: ContextVar[Watch | None] = ContextVar("in_phase", default=None)


class _Awaitable(Coroutine[Any, Any, Any]):
    __slots__ = ("_coroutine", "_name", "_watch")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], name: str, watch: Watch) -> None:
        self._coroutine, self._name, self._watch = coroutine, name, watch
        watch.open[id(self)] = name

    def __await__(self) -> Generator[Any, Any, Any]:
        if not self._watch.running:
            self._forget()
            raise AgentrtError(f"{self._name} can be awaited only in the phase that made it.")
        self._watch.open.pop(id(self), None)
        self._watch.used.discard(id(self))
        return self._coroutine.__await__()

    def close(self) -> None:
        self._watch.open.pop(id(self), None)
        self._coroutine.close()

    def __del__(self) -> None:
        if id(self) in self._watch.open:
            self._forget()

    def _forget(self) -> None:
        self._watch.forgotten.append(self._name)
        self.close()

    def _use(self) -> None:
        """As in `if call:`, which is harmless only if the call is then awaited at once."""
        self._watch.used.add(id(self))

    def __bool__(self) -> bool:
        self._use()
        return True

    def __eq__(self, other: object) -> bool:
        self._use()
        return self is other

    def __str__(self) -> str:
        self._use()
        return repr(self)

    __hash__ = object.__hash__

    def send(self, *_: object) -> NoReturn:
        """Only a task of another loop comes this way, and it cannot have a call journaled."""
        self._forget()
        raise StopIteration

    throw = send


def reports_failure(method: F) -> F:
    """Have an error of a tool or a model reported to the step, as it is raised in the phase."""

    @wraps(method)
    async def reporting(*args: Any, **kwargs: Any) -> Any:
        try:
            return await method(*args, **kwargs)
        except CallError as error:
            if not isinstance(error, TimeoutError) and (watch := in_phase.get()):
                watch.on_failure()
            raise

    return cast(F, reporting)


def must_be_awaited(method: F) -> F:
    @wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        coroutine, watch = method(*args, **kwargs), in_phase.get()
        return _Awaitable(coroutine, f"ctx.{method.__name__}", watch) if watch else coroutine

    return cast(F, watched)
