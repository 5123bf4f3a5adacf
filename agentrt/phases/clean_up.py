"""Whether code is in a `finally` or the exit of an `async with`, which a cancel must leave alone.

After an exception, a phase's clean-up is known by the `Cancelled` that led to it. But a call
that was in flight may end well, and the `finally` is then entered with no exception at all.
"""

import dis
import gc
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import AsyncGeneratorType, CodeType, FrameType
from typing import Any

_ENTRY, _EXIT = 1, 2  # the argument of GET_AWAITABLE in an `async with`
_AWAITS = ("GET_AWAITABLE", "GET_ANEXT")
# Packages whose exits and `finally` blocks are where their work gets done, and no clean-up.
WORK_IN_EXITS = {"asyncio", "anyio"}


def is_cleaning_up(frames: Iterable[FrameType]) -> bool:
    return any(
        _package_of(frame) not in WORK_IN_EXITS
        and ((code := frame.f_code).co_name == "__aexit__" or _in_finally(code, frame.f_lasti))
        for frame in frames
    )


def frames_of(coroutine: Any) -> Iterator[FrameType]:
    """Its own, and those of all that it awaits."""
    while coroutine is not None:
        if frame := getattr(coroutine, "cr_frame", None):
            coroutine = coroutine.cr_await
        elif generator := _generator_behind(coroutine):
            frame, coroutine = generator.ag_frame, generator.ag_await
        if not frame:
            return
        yield frame


def _generator_behind(step: Any) -> Any:
    """An `async for` awaits an object that shows its generator only to the collector."""
    is_step = type(step).__name__ in ("async_generator_asend", "async_generator_athrow")
    behind = gc.get_referents(step) if is_step else ()
    return next((one for one in behind if isinstance(one, AsyncGeneratorType)), None)


def _package_of(frame: FrameType) -> str:
    """For a context manager that was made of a generator, the generator's."""
    if frame.f_globals.get("__name__") == "contextlib":
        frame = getattr(getattr(frame.f_locals.get("self"), "gen", None), "ag_frame", None) or frame
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@lru_cache(maxsize=4096)
def _in_finally(code: CodeType, offset: int) -> bool:
    """Python compiles a `finally` once for each way into it. The copy that follows an exception is
    under another exception handler than the rest. No other repeated code is like that."""
    bytecode = dis.Bytecode(code)
    stops = [one for one in bytecode if one.opname in _AWAITS or one.opname.startswith("CALL")]
    here = [one for one in stops if one.offset <= offset][-1:]
    # The exit of an `async with` is repeated in that way too, so its entry is looked at instead.
    wanted = [
        (
            one.positions,
            one.opname,
            _ENTRY if one.opname in _AWAITS and one.arg == _EXIT else one.arg,
        )
        for one in here
    ]
    copies = [one.offset for one in stops if (one.positions, one.opname, one.arg) in wanted]
    table = bytecode.exception_entries  # type: ignore[attr-defined]
    return len({tuple(e.target for e in table if e.start <= at < e.end) for at in copies}) > 1
