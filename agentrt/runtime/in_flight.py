"""Which of a run's calls are in flight, and so whether its event loop has anything else to do.

When it has not, a commit or a quick tool is waited for on the spot. That spares two changes of
thread, which are a third of what a step would otherwise cost.
"""

import os

from agentrt.runtime.sync import is_background_loop
from agentrt.store.records import CallRecord

_active: set["InFlight"] = set()  # one for each run that this process is driving
os.register_at_fork(after_in_child=_active.clear)


class InFlight:
    def __init__(self) -> None:
        self._calls: set[int] = set()  # by id(), since two records may have one call's id

    def __enter__(self) -> None:
        _active.add(self)

    def __exit__(self, *_: object) -> None:
        _active.discard(self)

    def began(self, record: CallRecord) -> None:
        self._calls.add(id(record))

    def ended(self, record: CallRecord) -> None:
        self._calls.discard(id(record))

    def has(self, record: CallRecord) -> bool:
        return id(record) in self._calls

    def may_block(self, *, calls: int = 0) -> bool:
        """Whether the loop serves this run alone, with no more than so many calls in flight."""
        return len(_active) == 1 and len(self._calls) <= calls and is_background_loop()
