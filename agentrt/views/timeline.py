"""A run's attempts at its calls, and its crashes, along an axis of time."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from agentrt.history.snapshot import Snapshot
from agentrt.store.records import CallRecord, EventRecord

IDLE_SECONDS = 2.0  # a longer stretch with no process at work is drawn this long
THINNEST = 1  # percent that a bar is given in its lane, so that the next cannot cover it
TICKS = (0, 25, 50, 75, 100)  # percent


@dataclass(frozen=True)
class Attempt:
    call: CallRecord
    started: float
    ended: float
    status: str  # the call's, or for an earlier attempt failed or lost


@dataclass(frozen=True)
class Mark:
    event: EventRecord
    at: float  # a crash is noticed only at the resume, so this is the last sign of life before it


class Timeline:
    def __init__(self, run: Snapshot, calls: list[CallRecord]) -> None:
        calls = [call for call in calls if call.started and call.kind not in ("now", "random")]
        self._run = run
        self._resumes = [event.at for event in run.events if event.kind == "resumed"]
        self._retries: dict[str, list[EventRecord]] = {}
        for event in (event for event in run.events if event.kind == "retry"):
            self._retries.setdefault(event.call, []).append(event)
        of_calls = (moment for call in calls for moment in (call.started, call.ended) if moment)
        of_events = (event.at for event in run.events if event.kind != "crashed")
        self._signs = sorted({*of_calls, *of_events})
        self.marks = [
            Mark(event, self._last_sign(event.at) if event.kind == "crashed" else event.at)
            for event in run.events
            if event.kind in ("crashed", "resumed", "stopped")
        ]
        attempts = sorted(
            (one for call in calls for one in self._attempts(call)), key=attrgetter("started")
        )
        self._moments = sorted({*self._signs, *(t for a in attempts for t in (a.started, a.ended))})
        self._places = [0.0]
        for before, moment in pairwise(self._moments):
            idle = moment in self._resumes or before < run.record.created <= moment
            gap = moment - before
            self._places.append(self._places[-1] + (min(gap, IDLE_SECONDS) if idle else gap))
        self.bars, self.lanes = self._in_lanes(attempts)

    def _last_sign(self, before: float) -> float:
        at = bisect_left(self._signs, before)
        return self._signs[at - 1] if at else before

    def _attempts(self, call: CallRecord) -> list[Attempt]:
        ended = call.ended or max(self._run.record.updated, call.started)
        # Each is when an attempt ended, when the next could begin, and what came of the first.
        breaks = [(self._last_sign(at), at, "lost") for at in self._resumes if call.attempts]
        for retry in self._retries.get(call.id, ()):
            pause = re.search(r"in ([\d.]+) s\.$", retry.text)
            breaks.append((retry.at, retry.at + (float(pause[1]) if pause else 0), "failed"))
        found, started = [], call.started
        for end, following, status in sorted(
            b for b in breaks if call.started < b[1] and b[0] < ended
        ):
            found.append(Attempt(call, started, max(end, started), status))
            started = min(following, ended)
        is_lost = call.status == "started" and not self._run.alive
        found.append(Attempt(call, started, ended, "lost" if is_lost else call.status))
        # A call in doubt sits through resumes with no new attempt.
        tries = max(call.attempts, 1)
        return found[:1] if tries == 1 else found[: min(tries, len(found)) - 1] + found[-1:]

    def place(self, moment: float) -> float:
        """In percent."""
        at = min(bisect_left(self._moments, moment), len(self._places) - 1)
        return round(100 * self._places[at] / (self._places[-1] or 1), 3)

    def ticks(self) -> list[tuple[int, float]]:
        """Places, each with its time."""
        ticks = []
        for percent in TICKS if self._moments else ():
            wanted = self._places[-1] * percent / 100
            at = min(bisect_left(self._places, wanted), len(self._places) - 1)
            ticks.append((percent, self._moments[at] - (self._places[at] - wanted)))
        return ticks

    def _in_lanes(self, attempts: list[Attempt]) -> tuple[list[tuple[Attempt, int]], int]:
        """Each with its lane, of as few as they need. A long run's bars may overlap."""
        free: list[float] = []
        bars = []
        thinnest = min(THINNEST, 200 / max(len(attempts), 1))
        for attempt in attempts:
            left = self.place(attempt.started)
            lane = next((n for n, since in enumerate(free) if since <= left), len(free))
            free[lane : lane + 1] = [max(self.place(attempt.ended), left + thinnest)]
            bars.append((attempt, lane))
        return bars, len(free)
