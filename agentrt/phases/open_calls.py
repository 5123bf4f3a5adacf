"""The calls that a phase has asked for and has no outcomes of yet, and which are still wanted.

An asyncio timer is one of them, so that it runs out at the same point in every replay.
"""

import asyncio
from contextvars import Context

from agentrt.core.calls import Call, ChildCall, Sleep
from agentrt.phases.branches import Branch
from agentrt.phases.loop import outside
from agentrt.phases.places import Order, Places


class OpenCalls:
    def __init__(self, root: Branch) -> None:
        self._root = root
        self._open: dict[str, tuple[Branch, Call]] = {}
        self._new: dict[str, Call] = {}  # since the last `take_new`
        self._children: set[str] = set()  # those of the open ones that are child runs
        self._dropped: set[str] = set()  # those that asyncio has cancelled
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._timer_places: dict[int, str] = {}
        self._asked: dict[str, int] = {}  # this and the next two are for `Order`
        self._delivered: dict[str, int] = {}
        self.gathers: set[str] = set()
        self.losers: list[str] = []  # those that may no longer be wanted
        self.timeout_now = ""  # the timeout that has just run out
        self.expired = ""  # the last one that cancelled a call
        self.has_tasks = self._has_timers = False

    def __bool__(self) -> bool:
        return bool(self._open)

    def ask(self, branch: Branch, place: str, call: Call) -> None:
        self._open[place], self._new[place] = (branch, call), call
        if isinstance(call, ChildCall):
            self._children.add(place)

    def take_new(self) -> list[tuple[str, Call]]:
        new, self._new = list(self._new.items()), {}
        for place, _ in new:
            self._asked[place] = len(self._asked)
        return new

    def drop(self, place: str) -> None:
        if place not in self._dropped:
            self._dropped.add(place)
            self.losers.append(place)
            self.expired = self.timeout_now or self.expired

    def close(self, place: str) -> tuple[Branch, Call, bool]:
        """As its outcome comes. The last is whether it had been dropped."""
        dropped = place in self._dropped
        self._dropped.discard(place)
        self._children.discard(place)
        self._delivered[place], self.timeout_now = len(self._asked), ""
        return *self._open.pop(place), dropped

    def with_effects(self) -> set[str]:
        return {place for place, (_, call) in self._open.items() if not call.is_harmless}

    def is_cancelling_child_below(self, branch: Branch) -> bool:
        """Say whether a task under this branch waits for a child run that is to clean up."""
        return any(
            place.startswith(f"{branch.path}.") and self.is_unwanted(place, run_cancelled=True)
            for place in self._children
        )

    # Timers

    def set_timer(self, branch: Branch, timer: asyncio.TimerHandle, sleep: Sleep) -> str:
        place = self._timer_places[id(timer)] = branch.next_place()
        self._timers[place], self._has_timers = timer, True
        self.ask(branch, place, sleep)
        return place

    def clear_timer(self, timer: asyncio.TimerHandle) -> None:
        if place := self._timer_places.pop(id(timer), ""):
            del self._timers[place]
            if self._new.pop(place, None):
                del self._open[place]
            else:
                self.drop(place)

    def take_timer(self, place: str) -> asyncio.TimerHandle | None:
        if timer := self._timers.pop(place, None):
            del self._timer_places[id(timer)]
        return timer

    def cancel_timers(self) -> None:
        for timer in list(self._timers.values()):
            timer.cancel()

    # What the runtime asks

    def is_unwanted(self, call: str, run_cancelled: bool) -> bool:
        """Whether it is to be cancelled."""
        if call not in self._open or call in self._dropped:
            return call in self._dropped
        branch = self._open[call][0]
        return branch.race != call and (run_cancelled or branch.has_lost) and not branch.is_spared()

    def context_of(self, call: str) -> Context | None:
        """The context variables that its tool is to see, which are those of the code that asked."""
        return outside(self._open[call][0].context) if call in self._open else None

    def is_clean_up(self, call: str) -> bool:
        return self._open[call][0].is_spared()

    def was_given_up(self, call: str) -> bool:
        """Whether the phase itself has given a reason to cancel it."""
        return call in self._dropped or self._open[call][0].has_lost

    def race_of(self, call: str) -> str:
        """The place of the outermost race that it is in, if it is in any. Among asyncio tasks and
        timers, anything may be racing anything."""
        if self.has_tasks or self._has_timers:
            return self._root.path
        lineage = self._open[call][0].lineage() if call in self._open else ()
        races = [branch.race for branch in lineage if branch.race]
        return races[-1] if races else ""

    def order_of(self, calls: list[str]) -> Places | Order:
        """Of any of the step's calls, open or not."""
        if not self.has_tasks:
            return Places(calls)
        return Order({call: self._asked[call] for call in calls}, self._delivered, self.gathers)
