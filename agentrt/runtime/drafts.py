"""The replies that this process's models are writing, for whoever reads their runs.

None of this is stored. Readers are only woken, and take what is new when they are ready, so a slow
one costs the run nothing.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentrt import forks
from agentrt.core.messages import writing
from agentrt.history.events import Draft
from agentrt.store.records import CallRecord, RunRecord

Wake = Callable[[bool], None]  # from any thread; true if there has been a commit
_drafts: dict[str, dict[str, Draft]] = {}  # by the run's uid, and the call's id
_readers: dict[str, tuple[Wake, ...]] = {}
_guard = forks.Lock()
os.register_at_fork(after_in_child=_readers.clear)


def of(run: RunRecord) -> dict[str, Draft]:
    return dict(_drafts.get(run.uid, {}))


def wake_readers(run: RunRecord, *, committed: bool) -> None:
    for wake in _readers.get(run.uid, ()):
        wake(committed)


@contextmanager
def being_written(run: RunRecord, call: CallRecord) -> Iterator[None]:
    """Around one attempt, whose model may `emit` its text."""
    drafts = _drafts.setdefault(run.uid, {})
    draft = drafts[call.id] = Draft(call.attempts, call.task)

    def add(text: str, thinking: bool) -> None:
        draft.pieces.append((text, thinking))
        wake_readers(run, committed=False)

    marker = writing.set(add)
    try:
        yield
    finally:
        writing.reset(marker)
        drafts.pop(call.id, None)
        if not drafts:
            _drafts.pop(run.uid, None)


@contextmanager
def reading(run: RunRecord, wake: Wake) -> Iterator[None]:
    with _guard:
        _readers[run.uid] = (*_readers.get(run.uid, ()), wake)
    try:
        yield
    finally:
        with _guard:
            if others := tuple(one for one in _readers.pop(run.uid, ()) if one is not wake):
                _readers[run.uid] = others
