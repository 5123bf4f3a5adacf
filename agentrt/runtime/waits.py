"""The calls that wait: for a person, a message, a time or a child run. None has a task.

Invariants:
- Of all that can end a wait, what came first does, by its recorded time. So the outcome is the same
  whether or not a process was there to see it.
- A deadline has passed only once a commit has followed it, since that shows all that came before.
- Waits end one at a time, oldest first, so that the loser of a race takes no message.
- A race that no process saw is caught up with at its own pace: a branch that was woken an hour
  before the deadline has up to an hour to end, and one that was in flight has its time again.
"""

import heapq
import math
import time
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any, Literal

from pydantic import ValidationError

from agentrt.core.calls import Call, Outcome, Question, Receive, Sleep, Timer
from agentrt.core.classes import twins
from agentrt.core.errors import describe
from agentrt.core.signature import container_in
from agentrt.core.stored import place
from agentrt.core.structured import problems
from agentrt.core.values import is_finite
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.stops import Wait
from agentrt.store.matching import Pending
from agentrt.store.records import REFUSED, CallRecord

END_OF_TIME = 2.0**35  # in the year 3058
Cause = Literal["came", "deadline", "cancelled"]


def deadline(seconds: float | None, start: float = 0) -> float:
    return 0.0 if seconds is None else min((start or time.time()) + max(seconds, 0), END_OF_TIME)


class Waits:
    def __init__(self, attempts: Attempts, on_parked: Callable[[CallRecord], None]) -> None:
        self._attempts, self._journal, self._on_parked = attempts, attempts.journal, on_parked
        self.parked: dict[str, Pending] = {}
        self._asleep: set[str] = set()
        self._timeouts: set[str] = set()  # timers that only limit another wait
        self._deadlines: list[tuple[float, str]] = []  # a heap, in which some are out of date
        self._ready: list[tuple[float, list[int], str]] = []  # a heap
        self._known_until = 0.0  # all that came before this time is in the inbox
        self._version = self._journal.inbox.version
        self._lag: dict[str, float] = {}  # by race: how far behind the clock it is
        self._since = time.time()  # from when this process has seen what happens
        self.held_until = math.inf

    def add(self, record: CallRecord, call: Question | Receive | Sleep) -> None:
        match call:
            case Question():
                reason = "question" if call.proposal is None else "approval"
                wait = Wait(reason, self._journal.codec.seal(call.question))
                record.due = record.due or deadline(call.timeout)
            case Receive():
                wait = Wait("message", call.topic)
                record.due = record.due or deadline(call.timeout)
            case Sleep():
                wait, record.started = Wait("timer", "", asleep=True), record.started or time.time()
                record.due = deadline(call.seconds, record.started)
        self.park(record, call, wait)

    def park(self, record: CallRecord, call: Call, wait: Wait) -> None:
        note = record.note if wait.note is None else wait.note
        self._journal.transition(record, "wait", reason=wait.reason, note=note)
        if wait.reason == "approval":  # an approval that was taken back takes its changes along
            record.edited = ""
        self.parked[record.id] = record, call
        if wait.asleep:
            is_timeout = isinstance(call, Timer) and call.is_timeout
            (self._timeouts if is_timeout else self._asleep).add(record.id)
        if record.due > self._known_until:
            heapq.heappush(self._deadlines, (record.due, record.id))
        if not self.consider(record):
            self._on_parked(record)

    def take(self, call_id: str) -> Pending:
        self._asleep.discard(call_id)
        self._timeouts.discard(call_id)
        self._journal.inbox.awake.pop(self.parked[call_id][0].key, None)
        return self.parked.pop(call_id)

    @property
    def wake_at(self) -> float:
        return min(filter(None, (record.due for record, _ in self.parked.values())), default=0.0)

    @property
    def sleeps_until(self) -> float:
        """When the first of its sleeps ends, or 0 if it has none. The timeout of a wait for a
        person or a message is a deadline, for which no process stays."""
        if self._timeouts and len(self._asleep) + len(self._timeouts) == len(self.parked):
            return min(self.next_deadline, END_OF_TIME)
        return min((self.parked[call_id][0].due for call_id in self._asleep), default=0.0)

    @property
    def next_deadline(self) -> float:
        while self._deadlines:
            due, call_id = self._deadlines[0]
            if call_id in self.parked and self.parked[call_id][0].due == due:
                return due
            heapq.heappop(self._deadlines)
        return math.inf

    def stop_sleeping(self, why: Wait) -> None:
        for record, call in map(self.take, [*self._asleep, *self._timeouts]):
            record.due = 0.0
            self.park(record, call, Wait("in_doubt") if record.may_have_acted else why)

    # Finding those that can end

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    async def catch_up(self) -> None:
        """Commit, which also tells whether anything has just come."""
        before = time.time()
        await self._journal.save()
        self._known_until = before
        self.look()
        while self.next_deadline <= before:
            self.consider(self.parked[heapq.heappop(self._deadlines)[1]][0])

    def look(self) -> None:
        inbox = self._journal.inbox
        inbox.refresh()
        if self._version != inbox.version:
            self._version, self._ready = inbox.version, []
            for record, _ in self.parked.values():
                self.consider(record)

    def consider(self, record: CallRecord) -> bool:
        """Whether it can end."""
        if first := self._first(record):
            heapq.heappush(self._ready, (first[0], place(record.id), record.id))
        return bool(first)

    def _first(self, record: CallRecord) -> tuple[float, Cause] | None:
        inbox, step = self._journal.inbox, self._attempts.step
        causes: list[tuple[float, Cause]] = []
        if record.reason == "message":
            causes += [(unread[0].at, "came")] if (unread := inbox.unread[record.note]) else []
        elif record.reason == "child":
            causes += [(inbox.awake[record.key], "came")] if record.key in inbox.awake else []
        elif record.reason not in ("budget", "timer"):
            answer = inbox.answer(record, record.attempt_answered(record.reason))
            causes += [(answer.at, "came")] if answer else []
        # A child has to clean up first, and a doubt has to be settled.
        can_cancel = not (record.kind == "run" or record.may_have_acted)
        if step and can_cancel and self._attempts.is_unwanted(record):
            lost = step.calls.is_unwanted(record.id, run_cancelled=False)
            causes.append((0.0 if lost else self._journal.run.cancelling, "cancelled"))
        if record.due:
            causes.append((record.due, "deadline"))
        first = min(causes, default=None)
        return None if first and first[1] == "deadline" and first[0] > self._known_until else first

    # Ending them

    def woken(self, record: CallRecord) -> None:
        """For a call that is launched afresh, having been waiting or in flight before."""
        first = (record.started,) if record.status == "started" else self._first(record)
        if first and (race := self._race_of(record)):
            self._lag[race] = max(self._lag.get(race, 0), time.time() - first[0])

    def end_next(self, in_flight: Collection[str]) -> Outcome | Pending | None:
        """The outcome of the oldest that can end, or the call if it has yet to be performed."""
        held, ending, self.held_until = [], None, math.inf
        while self._ready and not ending:
            entry = heapq.heappop(self._ready)
            record = self.parked[entry[2]][0] if entry[2] in self.parked else None
            if not (record and (first := self._first(record))):
                continue
            race, now = self._race_of(record), time.time()
            is_old = (record.started if record.kind == "sleep" else first[0]) < self._since
            its_time = first[0] + self._lag.get(race, 0) * is_old
            if its_time > now and self._is_moving(race, in_flight, its_time):
                held.append(entry)
                self.held_until = min(self.held_until, its_time)
                continue
            if race and first[0] and is_old:
                self._lag[race] = now - first[0]
            if ending := self._end(*self.parked[record.id], first[1]):
                self.take(ending.call if isinstance(ending, Outcome) else record.id)
            if record.id in self.parked:
                self.consider(record)
        for entry in held:
            heapq.heappush(self._ready, entry)
        return ending

    def _is_moving(self, race: str, in_flight: Collection[str], until: float) -> bool:
        """Whether a call of that race is in flight, or has gone to sleep since it was woken."""
        sleeps = (self.parked[call][0] for call in self._asleep)
        fresh = (sleep.id for sleep in sleeps if self._since <= sleep.started and sleep.due < until)
        return any(call.startswith(f"{race}.") for call in chain(in_flight, fresh))

    def _race_of(self, record: CallRecord) -> str:
        return self._attempts.step.calls.race_of(record.id) if self._attempts.step else ""

    def _end(self, record: CallRecord, call: Call, cause: Cause) -> Outcome | Pending | None:
        journal = self._journal
        match call, cause:
            case _, "cancelled":
                return journal.cancel(record)
            case Timer(), _:
                return journal.succeed(record, call, call.seconds)
            case Sleep(), _:
                return journal.succeed(record, call, None)
            case Question(), "came":
                return self._answered(record, call)
            case Receive(), "came":
                return self._received(record, call)
            case _, "deadline" if record.reason not in ("child", "in_doubt"):
                return journal.fail(record, call, _too_late(call), "timeout")
        return record, call

    def _answered(self, record: CallRecord, call: Question) -> Outcome:
        journal, answer = self._journal, self._journal.inbox.answer(record)
        assert answer
        if answer.verdict in ("deny", "fail"):
            return journal.deny(record, call, answer)
        approved = answer.verdict == "approve"
        text = call.proposal if approved else journal.codec.reveal(answer.text)
        return journal.succeed(record, call, text)

    def _received(self, record: CallRecord, call: Receive) -> Outcome | None:
        """A message that fits no open call is set aside, so that a bad one cannot stop the run."""
        journal = self._journal
        message = journal.inbox.unread[call.topic][0]
        value, problem = journal.codec.message(message), ""
        for taker, its_call in chain([(record, call)], self.parked.values()):
            if not (isinstance(its_call, Receive) and self._first(taker) == (message.at, "came")):
                continue
            if its_call.topic == call.topic and not (why := _misfit(its_call, value)):
                journal.take(message, taker.id)
                return journal.succeed(taker, its_call, value)
            problem = problem or why
        journal.take(message, REFUSED)
        journal.note("notice", f"Message {message.number} was refused: {problem}.", record.id)
        return None


def _misfit(call: Receive, message: Any) -> str:
    try:
        typed = call.typed(message)
    except Exception as error:  # a validator of the user's may raise anything
        return problems(error) if isinstance(error, ValidationError) else describe(error)
    if alike := twins(call.type, container_in(message), typed):
        return f"it fits {' and '.join(alike)} alike; give each a field that tells them apart"
    return "" if call.type is Any or is_finite(typed) else "a number is not finite"


def _too_late(call: Call) -> str:
    if isinstance(call, Receive):
        return f"No message came{call.topic and f' on {call.topic!r}'} in time."
    if isinstance(call, Question):
        return f"Nobody answered in time: {call.question}"
    return f"{call.name} was not run, because nobody approved it in time."
