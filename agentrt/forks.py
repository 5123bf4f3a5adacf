"""A forked child has none of its parent's threads, and must not use its handles or its locks."""

import os
import weakref
from typing import Protocol


class _Resettable(Protocol):
    def reset(self) -> None: ...


_holders: weakref.WeakSet[_Resettable] = weakref.WeakSet()


def reset_after_fork(holder: _Resettable) -> None:
    _holders.add(holder)


def _reset_all() -> None:
    for holder in list(_holders):
        holder.reset()


os.register_at_fork(after_in_child=_reset_all)
