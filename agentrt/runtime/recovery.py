"""Asks a tool's `recover` function whether a call that is in doubt happened.

Invariant: "it did not happen" is believed only if it was asked once neither the process that made
the call nor the service that it called can still be working on it.
"""

import math
import time
from typing import Any

from agentrt.core.calls import ToolCall
from agentrt.core.errors import describe
from agentrt.core.secrets import scrub
from agentrt.core.tool import Tool
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import Wait
from agentrt.store.records import LOST_IN_FLIGHT, CallRecord, RunRecord

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 30  # seconds between two askings


class Recovery:
    def __init__(self, journal: Journal, invoker: Invoker, before: RunRecord | None) -> None:
        """`before` is the run as its last owner left it."""
        self._journal, self._invoker = journal, invoker
        self._is_still_there = bool(before and journal.store.may_still_act(before))
        self._last_heard = before.updated if before else 0.0

    async def result_of(self, record: CallRecord, call: ToolCall) -> Any:
        """Return the call's result, or None if it did not happen. Raises `Wait` if neither is
        known."""
        note, now = None, time.time()
        if record.status == "started":
            note, record.settles = LOST_IN_FLIGHT, self._settling_time(call.tool, now)
        record.due = 0.0
        if recover := call.tool.recover:
            try:
                found = await self._invoker.invoke(recover, record, call)
            except Exception as error:
                note = f"Its recover function could not tell: {scrub(describe(error))}"
            else:
                if found is not None or 0 < record.settles <= now:
                    what = "no effect" if found is None else "that it happened"
                    self._journal.note("notice", f"Its recover function found {what}.", record.id)
                    return found
                if record.settles:
                    note = "Its recover function has found no effect so far, and is asked again."
            if now < record.settles:
                pause = min(max((now - record.started) / 4, SHORTEST_PAUSE), LONGEST_PAUSE)
                record.due = min(time.time() + pause, record.settles)
        raise Wait("in_doubt", note and self._journal.sealed(note), asleep=bool(record.due))

    def _settling_time(self, tool: Tool[..., Any], now: float) -> float:
        """Return when a call whose owner is gone can no longer take effect, or 0 for never."""
        timeout = math.inf if tool.timeout is None else tool.timeout
        # An owner that has only lost its connection goes on with the call until it times out.
        ended = now if self._journal.store.proves_death else max(now, self._last_heard + timeout)
        settles = ended + (timeout if tool.settles_in is None else tool.settles_in)
        settles = now if self._journal.store.is_simulated else settles
        return 0.0 if self._is_still_there or settles == math.inf else settles
