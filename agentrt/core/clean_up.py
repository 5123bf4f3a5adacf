"""Whether a suspended coroutine is in a `finally`, whose calls a cancel must leave alone.

After an exception, a phase's clean-up is known by the `Cancelled` that led to it. But a call
that was in flight may end well, and the `finally` is then entered with no exception at all.
"""

import dis
from functools import lru_cache
from types import CodeType
from typing import Any


def is_cleaning_up(coroutine: Any) -> bool:
    """In it, or in anything that it awaits."""
    while frame := getattr(coroutine, "cr_frame", None):
        if frame.f_code.co_name == "__aexit__" or _in_finally(frame.f_code, frame.f_lasti):
            return True
        coroutine = coroutine.cr_await
    return False


@lru_cache(maxsize=4096)
def _in_finally(code: CodeType, offset: int) -> bool:
    """Python compiles a `finally` once for each way into it. The copy that follows an exception is
    under another exception handler than the rest, which is so of no other code that it copies."""
    bytecode = dis.Bytecode(code)
    awaits = [one for one in bytecode if one.opname in ("GET_AWAITABLE", "GET_ANEXT")]
    here = [one for one in awaits if one.offset <= offset][-1:]
    copies = [
        a.offset for a in awaits for h in here if (a.positions, a.arg) == (h.positions, h.arg)
    ]
    table = bytecode.exception_entries  # type: ignore[attr-defined]
    return len({tuple(e.target for e in table if e.start <= at < e.end) for at in copies}) > 1
