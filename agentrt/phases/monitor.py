"""Watches a phase's code as it runs, and refuses what would differ or be repeated at a resume.

It patches nothing. A profile function sees each function that the phase calls, and an audit hook
sees the arguments with which it opens a file or reaches the system. Both act only on the thread
that is running a phase, and only while it is.
"""

import asyncio
import dis
import gc
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache
from types import FrameType, ModuleType
from typing import Any, TypeVar

from agentrt.core.internals import require
from agentrt.phases import ordering, purity, stack
from agentrt.phases.purity import Impurity

T = TypeVar("T")


class Level(Enum):
    """How closely the running code is watched."""

    STRICT = auto()  # a user's own code
    LENIENT = auto()  # code that may read the clock, as an agent's instructions do
    FRAMEWORK = auto()  # only by the audit hook, since profiling would double its cost
    OFF = auto()


class Refusal(BaseException):
    """Stops the line that was refused. It is no `Exception`, or a library would try again."""


class _Thread(threading.local):
    monitor: "Monitor | None" = None
    profiling = False
    displaced: Any = None  # the profiler that this thread had, while ours is in its place


level = ContextVar("level", default=Level.STRICT)
_thread = _Thread()
_PLAIN = frozenset({str, bytes, dict, list, set, frozenset, tuple, int, float, type(None)})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SHARED_GENERATOR = random.random.__self__  # type: ignore[attr-defined]


@contextmanager
def watched(how: Level) -> Iterator[None]:
    """Watch the code in this block, and the tasks that it makes, at another level."""
    before = level.get()
    try:
        level.set(how)
        _follow_level()
        yield
    finally:
        level.set(before)
        _follow_level()


def unrecorded() -> Any:
    """Let the code in a `with` block of a phase do what would otherwise be refused.

    It is done again at each resume, so this is for logs and metrics. Nothing that it reads may
    reach a call, the state or the output.

        with agentrt.unrecorded():
            statsd.incr("orders")
    """
    return watched(Level.OFF)


class Monitor:
    """Watches the code of one step."""

    def __init__(
        self, report: Callable[[Impurity], None], on_unawaited: Callable[[Any], None]
    ) -> None:
        """`report` is told of each refusal, and `on_unawaited` of each dropped coroutine."""
        _install()
        self._report, self._on_unawaited = report, on_unawaited
        self._own: dict[int, object] = {}  # the locks, generators and databases that the step made
        self._returning: FrameType | None = None  # a library's, whose result is to be looked at

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function under watch, at the current level."""
        outer, _thread.monitor = _thread.monitor, self
        _follow_level()
        try:
            return function(*arguments)
        finally:
            _thread.monitor = outer
            _follow_level()

    def call_job(self, function: Callable[[], T]) -> T:
        """Call a function that the phase gave to a thread. Even a framework's is the user's."""
        if level.get() is Level.FRAMEWORK:
            level.set(Level.LENIENT)
        if level.get() is not Level.OFF:
            self._on_unseen(function)
        return self.call(function)

    def profile(self, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if event == "c_call":
                if type(argument.__self__) not in _PLAIN:
                    self._on_builtin(frame, argument)
            elif event == "call" and (look := _inspector(frame.f_globals.get("__name__"))):
                look(self, frame)
            elif frame is self._returning and event == "return":
                self._returning = None
                self._on_return(frame, argument)
        except Refusal:
            _profile_again(frame, self)
            raise

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect/handle":  # so it was allowed to connect
            self._own[id(arguments[0])] = arguments[0]
        elif (event, *arguments[:1]) == ("sqlite3.connect", ":memory:"):
            return
        elif event != "open":
            self._found(purity.named(event))
        elif arguments[2] & _WRITING and arguments[0] != os.devnull:
            self._found(purity.FILE)

    def _found(self, impurity: Impurity) -> None:
        if stack.is_bystander() or purity.is_excused(impurity, stack.frames()):
            return
        if not impurity.only_reads:
            self._report(impurity)
            raise Refusal
        # The code goes on, since a client that reads the clock is best named by what it does next.
        if level.get() is Level.STRICT:
            self._report(impurity)

    def _on_unseen(self, function: object) -> None:
        for builtin in purity.builtins_in(function):
            self._on_builtin(None, builtin)

    def _on_builtin(self, frame: FrameType | None, function: Any) -> None:
        owner, name = function.__self__, function.__name__
        kind = owner if isinstance(owner, ModuleType | type) else type(owner)
        if not (impurity := purity.of_builtin(kind, name)):
            return
        if isinstance(owner, random.Random):
            is_seeded = name == "setstate" or (frame and frame.f_locals.get("a") is not None)
            if name in ("seed", "setstate") and is_seeded and owner is not _SHARED_GENERATOR:
                self._own[id(owner)] = owner
            is_safe = id(owner) in self._own
        elif impurity is purity.DATABASE:
            is_safe = id(getattr(owner, "connection", owner)) in self._own
        elif impurity is purity.CLOCK:
            is_safe = name in purity.TAKES_A_TIME and _count(frame) >= purity.TAKES_A_TIME[name]
        else:
            is_safe = impurity is purity.FILE and _is_memory_or_terminal(owner)
        if not is_safe:
            self._found(impurity)

    def _in_primitive(self, frame: FrameType) -> None:
        if (primitive := frame.f_locals.get("self")) is None:
            return
        if frame.f_code.co_name == "__init__":
            self._own[id(primitive)] = primitive
        elif id(primitive) not in self._own:
            self._found(purity.SHARED)

    def _in_driver(self, frame: FrameType) -> None:
        if frame.f_code.co_name in purity.DATABASE_METHODS:
            self._found(purity.DATABASE)

    def _in_pydantic(self, frame: FrameType) -> None:
        name = frame.f_code.co_name
        makes_model = name == "__init__" and stack.module_of(frame) == "pydantic.main"
        if not self._returning and (makes_model or "validate" in name):
            self._returning = frame

    def _in_tenacity(self, frame: FrameType) -> None:
        if "seconds_since_start" in frame.f_code.co_names:
            self._returning = frame

    def _on_return(self, frame: FrameType, result: object) -> None:
        if stack.module_of(frame) != "tenacity.stop":
            made = frame.f_locals.get("self") if result is None else result
            for factory in purity.default_factories(made):
                self._on_unseen(factory)
        elif result and level.get() is Level.STRICT:  # a replay takes no time, and would go on
            self._report(purity.TIMED_RETRY)

    def _in_tasks(self, frame: FrameType) -> None:
        if frame.f_code is asyncio.as_completed.__code__:
            ordering.order_as_completed()

    def _in_warnings(self, frame: FrameType) -> None:
        if frame.f_code.co_name == "_warn_unawaited_coroutine":
            self._on_unawaited(frame.f_locals[frame.f_code.co_varnames[0]])


@cache
def _inspector(module: object) -> Callable[[Monitor, FrameType], None] | None:
    """Return what has to look at each Python function of a module, if anything does."""
    match module:
        case "asyncio.locks" | "asyncio.queues":
            return Monitor._in_primitive
        case "pydantic.main" | "pydantic.type_adapter":
            return Monitor._in_pydantic
        case "tenacity.stop":
            return Monitor._in_tenacity
        case "asyncio.tasks":
            return Monitor._in_tasks
        case "warnings" | "_py_warnings":
            return Monitor._in_warnings
    return Monitor._in_driver if purity.is_database_driver(str(module)) else None


def _count(frame: FrameType | None) -> int:
    """Return how many arguments a frame is passing, which a profiler is not told."""
    operation, number = frame.f_code.co_code[frame.f_lasti :][:2] if frame else (0, 0)
    return number if dis.opname[operation] in ("CALL", "PRECALL") else 0


def _is_memory_or_terminal(file: Any) -> bool:
    if isinstance(file, ModuleType):
        return False
    try:
        number = file.fileno()
    except (OSError, ValueError, AttributeError):
        return True
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            if number == stream.fileno():
                return True
    return number in (1, 2)


def _follow_level() -> None:
    monitor = _thread.monitor
    if monitor and level.get() in (Level.STRICT, Level.LENIENT):
        if not _thread.profiling:
            _thread.profiling, _thread.displaced = True, sys.getprofile()
        sys.setprofile(monitor.profile)
    elif _thread.profiling:
        sys.setprofile(None)
        _thread.profiling, displaced, _thread.displaced = False, _thread.displaced, None
        if callable(displaced):
            sys.setprofile(displaced)
        elif hasattr(displaced, "enable"):  # as cProfile's is, before Python 3.12
            displaced.enable()


def _profile_again(frame: FrameType, monitor: Monitor) -> None:
    """Python drops a profile function that raises, and a bare `except` could then try again
    unwatched. A trace function is the next thing to run, so it puts ours back."""
    tracer = sys.gettrace()

    def once(*_: object) -> None:
        sys.settrace(tracer)
        if _thread.profiling:
            sys.setprofile(monitor.profile)

    for one in filter(None, (frame, frame.f_back)):
        one.f_trace = once
    sys.settrace(once)


@cache
def _install() -> None:
    require(warnings, "_warn_unawaited_coroutine")
    is_safe = cache(lambda event: bool(purity.SAFE_EVENTS.fullmatch(event)))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _thread.monitor and not is_safe(event) and level.get() is not Level.OFF:
            _thread.monitor.audit(event, arguments)

    sys.addaudithook(hook)
    gc.callbacks.append(stack.follow_collector)
