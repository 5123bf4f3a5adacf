"""Refuses network I/O in a phase, which no journal would record and each resume would repeat."""

import re
import socket
import ssl
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from agentrt.core.awaiting import in_phase

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}/", "<frozen")
_NETWORK = socket.AF_INET, socket.AF_INET6
# Where logs and traces are sent from. Not these packages' decorators, which run the user's code.
_ONLY_WATCH = re.compile(
    r"(logging|loguru\._handler|opentelemetry\.(sdk|exporter)|weakref|debugpy)\b|_?pydevd"
)


class Refusal(BaseException):
    """No `Exception`, or a client library would catch it and try again."""


def stack() -> Iterator[FrameType]:
    """Of the running task, from the innermost frame out."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != "asyncio.events":
        yield frame
        frame = frame.f_back


def is_aside() -> bool:
    """Whether the running code only happens to be inside a phase: a finalizer, which the collector
    runs at no fixed point, or a log's handler, which a resume may lack."""
    return any(
        frame.f_code.co_name == "__del__" or _only_watches(frame.f_globals.get("__name__"))
        for frame in stack()
    )


@cache  # it is asked of every frame, for each task that a phase makes
def _only_watches(module: object) -> bool:
    return bool(_ONLY_WATCH.match(str(module)))


def is_the_users(file: str) -> bool:
    return not (file.startswith(_NOT_THE_USERS) or "site-packages" in file)


def place_of(frames: Iterable[FrameType]) -> str:
    """The first that is in the user's own code, for a message."""
    for frame in frames:
        if is_the_users(file := frame.f_code.co_filename):
            return f" (in {frame.f_code.co_name}, {Path(file).name} line {frame.f_lineno})"
    return ""


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        watch = in_phase.get()
        if watch and watch.running and sock.family in _NETWORK and not is_aside():
            watch.refuse("used the network")
        return method(sock, *args, **kwargs)

    return guarded


# An audit hook would miss a request on a connection that is already open, and slow all Python.
for _name in ("connect", "connect_ex", "send", "sendall", "sendto", "sendmsg"):
    setattr(socket.socket, _name, _guarded(getattr(socket.socket, _name)))
ssl.SSLSocket.send = _guarded(ssl.SSLSocket.send)  # type: ignore[method-assign]
