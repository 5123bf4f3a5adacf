"""The rows of the database. Fields marked "packed" hold text in the format of `packing`.

The goal, notes, answers and a call's error are sealed text, as `core.secrets` describes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentrt.core import lifecycle
from agentrt.store.unpacking import Row

FORMAT = 2  # raised by every migration
Status = Literal["running", "interrupted", "waiting", "failed", "cancelled", "done"]
# A result is text that a person typed, a value is JSON from Python, and stored is JSON to record
# with no check of its type.
Verdict = Literal["approve", "deny", "result", "value", "stored", "retry", "fail"]
# The text of a settings event is the settings that the steps before it had.
Event = Literal[
    "resumed", "crashed", "stopped", "retry", "notice", "settings", "orphaned", "claimed"
]


@dataclass(slots=True, kw_only=True)
class Spend:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0  # attempts whose price is unknown, and so missing from `cost`
    held_tokens: int = 0  # reserved for attempts in flight, or lost before they were settled
    held_cost: float = 0.0


@dataclass(slots=True, kw_only=True)
class RunRecord(Spend):
    key: int = 0
    id: str
    generated: int = 0  # whether we made the id up, so that a prefix of it is safe to accept
    uid: str  # random, so that idempotency keys and traces differ even if an id is used again
    family: str  # the same for a run and its forks, which share stored values
    agent: str
    goal: str
    settings: str  # JSON
    edges: str  # JSON: the table of transitions
    parent: str = ""
    forked_at: int = 0
    created: float
    updated: float
    status: Status = "running"
    phase: str  # the one to run next
    step: int = 0  # the last one finished
    seconds: float = 0.0
    error: str | None = None
    result: str | None = None  # packed: the output, and whatever else the machine gives with it
    owner: str = ""
    fence: int = 0
    signals: int = 0  # counts answers, so that the owner knows when to look for them


@dataclass(slots=True, kw_only=True)
class StepRecord:
    step: int  # 0 holds the state that the run began with
    phase: str
    next: str
    started: float
    ended: float
    state: str  # packed


@dataclass(slots=True, kw_only=True)
class CallRecord(Spend):
    step: int
    id: str
    digest: str
    kind: str
    name: str
    task: str = ""
    idempotent: int = 1
    status: lifecycle.State = "new"  # changed by `transition` alone
    reason: str = ""  # why it waits (approval, question, in_doubt, budget) or failed (see Outcome)
    note: str = ""  # what to show the person it waits for
    returns: str = ""  # while a person may have to supply its result, the JSON schema of that
    attempts: int = 0
    request: str  # packed
    result: str | None = None  # packed
    error: str | None = None
    started: float = 0.0
    ended: float = 0.0

    @property
    def finished(self) -> bool:
        return self.status in lifecycle.FINISHED

    def transition(self, event: lifecycle.Event, reason: str = "", **changes: Any) -> None:
        self.status, self.reason = lifecycle.next_state(self.status, event), reason
        for name, value in changes.items():
            setattr(self, name, value)


@dataclass(slots=True, kw_only=True)
class AnswerRecord:
    """A person's word on one call, with those arguments, after that many attempts."""

    call: str
    digest: str
    attempts: int
    verdict: Verdict
    text: str = ""
    at: float


@dataclass(slots=True, kw_only=True)
class EventRecord:
    at: float
    step: int
    kind: Event
    call: str = ""
    text: str = ""


@dataclass(slots=True)
class Batch:
    """Rows that are written together or not at all."""

    values: Sequence[Row] = ()
    steps: Sequence[StepRecord] = ()
    calls: Sequence[CallRecord] = ()
    answers: Sequence[AnswerRecord] = ()
    events: Sequence[EventRecord] = ()
    voided: Sequence[AnswerRecord] = ()  # answers to take back, so that the call asks again
