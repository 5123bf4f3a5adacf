"""Reads the call stack of a running phase, to tell whose code is running and at which line."""

import gc
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}/", "<frozen")
# Where logs and traces are sent from. Not these packages' decorators, which run the user's code.
_OBSERVERS = re.compile(
    r"(logging|loguru\._handler|opentelemetry\.(sdk|exporter)|weakref|debugpy|[bp]db"
    r"|importlib\._bootstrap(_external)?)\b|_?pydevd|_frozen_importlib"
)


def frames() -> Iterator[FrameType]:
    """Yield the frames of the running task, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    while frame and module_of(frame) != "asyncio.events":
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_bystander() -> bool:
    """Say whether the running code only happens to be inside a phase.

    That is a finalizer or anything else that the collector runs at no fixed point, an import, which
    runs once for a process, or a log's handler or a debugger, which a resume may lack.
    """
    of_collector = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    return _collector.is_running or any(
        (code := frame.f_code).co_name == "__del__"
        or code in of_collector
        or _observes(module_of(frame))
        for frame in frames()
    )


class _Collector(threading.local):
    is_running = False


_collector = _Collector()


def follow_collector(stage: str, _: object) -> None:
    """Note that a collection starts or stops on this thread, as one of `gc.callbacks`."""
    _collector.is_running = stage == "start"


@cache  # it is asked of every frame, for each task that a phase makes
def _observes(module: str) -> bool:
    return bool(_OBSERVERS.match(module))


def is_the_users(file: str) -> bool:
    return not (file.startswith(_NOT_THE_USERS) or "site-packages" in file)


def place_of(frames: Iterable[FrameType]) -> str:
    """Name the first of these frames that is in the user's own code, for a message."""
    for frame in frames:
        file = frame.f_code.co_filename
        is_generated = (file, frame.f_code.co_name) == ("<string>", "__init__")  # a dataclass's
        if is_the_users(file) and not is_generated:
            return f" (in {frame.f_code.co_name}, {Path(file).name} line {frame.f_lineno})"
    return ""
