"""The rows of the database. Fields marked "packed" hold text in the format of `packing`.

The goal, notes, answers and a call's error are sealed text, as `core.secrets` describes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentrt.core import lifecycle
from agentrt.store.unpacking import Row

FORMAT = 4  # raised by every migration
REFUSED = "refused"  # in place of a message's call, if it did not fit the type that was wanted
Status = Literal["running", "interrupted", "waiting", "failed", "cancelled", "done"]
# A result is text that a person typed, a value is JSON from Python, and stored is JSON to record
# with no check of its type.
Verdict = Literal["approve", "deny", "result", "value", "stored", "retry", "fail"]
# The text of a settings event is the settings that the steps before it had. Raised marks a failure
# that came out of a phase, as opposed to an outage. Failed and delegated are about a model's tool
# call that is no call of the journal: one that was refused, or was to a sub-agent. Orphaned and
# claimed are found only in runs from before format 4.
Event = Literal[
    "resumed",
    "crashed",
    "stopped",
    "retry",
    "notice",
    "settings",
    "orphaned",
    "failed",
    "delegated",
    "claimed",
    "raised",
    "traceback",
    "notified",
    "deps",
    "setback",
]
# These are for the runtime itself: hashes of what a tool changed in the deps, a failure that came
# after the side effects of earlier steps, and raised.
UNSHOWN = ("deps", "setback", "raised")
# Who is to drive a run: the process that starts or resumes it, or a worker of this kind.
Queue = Literal["", "local", "temporal"]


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
    parent: str = ""  # the run that it was forked from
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
    signals: int = 0  # counts what has come from outside, so that the owner knows when to look
    queue: Queue = ""
    # When a worker should look at it, or 0 for never. A run that waits is then ready to move, and
    # one that is running may have lost its owner.
    wake_at: float = 0.0
    crashes: int = 0  # of its owners, since it last got any further
    cleans_up: int = 0  # as in `Definition`
    cancelling: float = 0.0  # when it was cancelled, if it gets that status only after a clean-up
    caller: int = 0  # for a child run: its parent's key,
    called_by: str = ""  # and the id and digest of the call that it answers
    shielded: int = 0  # it is part of its parent's clean-up, so only force cancels it
    tags: str = "{}"  # JSON
    thread: str = ""  # empty if it begins one that is named by its id
    turn: int = 0  # how many runs its thread had before it

    @property
    def finished(self) -> bool:
        return self.status in ("done", "cancelled")

    def is_ready(self, now: float) -> bool:
        """A time that had come when the row was written has come, even if the clock steps back."""
        return self.status == "waiting" and 0 < self.wake_at <= max(now, self.updated)


# The fields of a copy of a run, which nobody owns and no worker takes up.
UNSCHEDULED: dict[str, Any] = {
    "owner": "",
    "fence": 0,
    "signals": 0,
    "queue": "",
    "wake_at": 0.0,
    "crashes": 0,
}


@dataclass(slots=True, kw_only=True)
class StepRecord:
    step: int  # 0 holds the state that the run began with
    phase: str
    next: str
    started: float
    ended: float
    state: str  # packed


LOST_IN_FLIGHT = "The run stopped while this call was in flight."
ECHOED = "echoed"  # the reason of a call that got the result of the earlier one in its `note`
_KNOWN_NOT_MADE = ("no_effect", "not_run", "timeout", "cancelled")
HARMLESS, KEYED = 1, 2  # the second is a side effect that is safe to retry under its own key


@dataclass(slots=True, kw_only=True)
class CallRecord(Spend):
    step: int
    id: str
    digest: str
    kind: str
    name: str
    task: str = ""
    idempotent: int = HARMLESS  # or `KEYED`, or 0
    status: lifecycle.State = "new"  # changed by `transition` alone
    reason: str = ""  # why it waits (see `Waiting`) or failed (see `Outcome`)
    note: str = ""  # what to show the person it waits for, or else the topic or the child run
    returns: str = ""  # while a person may have to supply its result, the JSON schema of that
    attempts: int = 0
    request: str  # packed
    result: str | None = None  # packed
    error: str | None = None
    started: float = 0.0
    ended: float = 0.0
    due: float = 0.0  # when its wait ends if nothing comes, or 0 for never
    takes: str = ""  # while it waits for approval, the JSON schema of its arguments
    edited: str = ""  # the arguments that its approver changed, as sealed JSON
    shown: str = ""  # the defaults, and a hash of the preview, that its approver saw: sealed JSON
    effect: str = ""  # its fingerprints, if it has side effects
    orphaned: str = ""  # set if whoever asked for it may not know of it: see `runtime.ledger`
    settles: float = 0.0  # when an attempt that was lost can no longer take effect, or 0
    # Where its first and its latest change come among those of its step. Streams go by these.
    first_change: int = 0
    last_change: int = 0

    @property
    def finished(self) -> bool:
        return self.status in lifecycle.FINISHED

    @property
    def key(self) -> str:
        return f"{self.id} {self.digest}"

    @property
    def is_harmless(self) -> bool:
        return self.idempotent == HARMLESS

    @property
    def is_unsafe_to_retry(self) -> bool:
        """A child run is safe, since its own journal has its side effects."""
        return self.kind == "tool" and not self.idempotent

    @property
    def may_have_acted(self) -> bool:
        return self.is_unsafe_to_retry and (self.status == "started" or self.reason == "in_doubt")

    @property
    def had_no_effect(self) -> bool:
        """Whether it has ended, and is known to have done nothing.

        A call under a key is tried again without anyone knowing what an earlier attempt did, and
        may be cancelled in the middle of one.
        """
        if not self.finished or self.status == "done":
            return False
        if not self.attempts or self.status == "denied":
            return True
        if self.idempotent:
            return (self.reason, self.attempts) == ("no_effect", 1)
        return self.reason in _KNOWN_NOT_MADE

    def attempt_answered(self, reason: str) -> int:
        """A doubt is about one attempt. An approval or an answer comes before any."""
        return self.attempts if reason == "in_doubt" else 0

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
    edited: str = ""  # as in `CallRecord`
    author: str = ""  # who gave it, if that is known


@dataclass(slots=True, kw_only=True)
class MessageRecord:
    number: int  # in order of arrival
    topic: str
    key: str = ""  # the sender's, by which a message that is sent again is known
    value: str  # JSON, with its strings sealed
    at: float
    call: str = ""  # the one that took it, or the number of the step that heard it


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
    messages: Sequence[MessageRecord] = ()
