"""Whether a suspended coroutine is in a `finally`, whose calls a cancel must leave alone.

After an exception, a phase's clean-up is known by the `Cancelled` that led to it. But a call
that was in flight may end well, and the `finally` is then entered with no exception at all.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

_ENTRY, _EXIT = 1, 2  # the argument of GET_AWAITABLE in an `async with`
# Packages whose exits and `finally` blocks are where their work gets done, and no clean-up.
WORK_IN_EXITS: set[str] = set()


def is_cleaning_up(coroutine: Any) -> bool:
    """In it, or in anything that it awaits."""
    return any(
        (_is_exit(frame) or _in_finally(frame.f_code, frame.f_lasti))
        and _package_of(frame) not in WORK_IN_EXITS
        for frame in frames_of(coroutine)
    )


def frames_of(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _is_exit(frame: FrameType) -> bool:
    """A task group's is where its work gets done."""
    return frame.f_code.co_name == "__aexit__" and not frame.f_code.co_qualname.startswith(
        "TaskGroup."
    )


def _package_of(frame: FrameType) -> str:
    """For a context manager that was made of a generator, the generator's."""
    if frame.f_globals.get("__name__") == "contextlib":
        frame = getattr(getattr(frame.f_locals["self"], "gen", None), "ag_frame", None) or frame
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@lru_cache(maxsize=4096)
def _in_finally(code: CodeType, offset: int) -> bool:
    """Python compiles a `finally` once for each way into it. The copy that follows an exception is
    under another exception handler than the rest, which is so of no other code that it copies."""
    bytecode = dis.Bytecode(code)
    awaits = [one for one in bytecode if one.opname in ("GET_AWAITABLE", "GET_ANEXT")]
    here = [one for one in awaits if one.offset <= offset][-1:]
    # So is the exit of an `async with`, which is therefore judged by its entry.
    wanted = [(one.positions, _ENTRY if one.arg == _EXIT else one.arg) for one in here]
    copies = [one.offset for one in awaits if (one.positions, one.arg) in wanted]
    table = bytecode.exception_entries  # type: ignore[attr-defined]
    return len({tuple(e.target for e in table if e.start <= at < e.end) for at in copies}) > 1
