"""A stored run, as it was when last read. This needs none of its code, and nothing heavy."""

import json
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from agentrt import private
from agentrt.core.caching import cached_property
from agentrt.core.errors import StoreError, UsageError, action
from agentrt.core.secrets import each_text, masked, reveal, scrub
from agentrt.core.settings import Settings
from agentrt.core.stored import untagged
from agentrt.store import threads
from agentrt.store.base import Store
from agentrt.store.records import (
    LOST_IN_FLIGHT,
    AnswerRecord,
    CallRecord,
    EventRecord,
    MessageRecord,
    RunRecord,
    Status,
    StepRecord,
)

if TYPE_CHECKING:
    from agentrt.core.definition import Definition

FOR_A_PERSON = ("approval", "question", "in_doubt", "budget")


def needs_person(reason: str, until: float | None) -> bool:
    """A doubt that has a time is left to its tool's `recover`, which is then asked again."""
    return reason in FOR_A_PERSON and not (reason == "in_doubt" and until)


@dataclass(frozen=True)
class Waiting:
    call: str  # for a call of a child run, PARENTS_CALL/CHILDS_CALL
    reason: str  # approval, question, in_doubt, budget, message, timer or thread
    tool: str
    arguments: dict[str, Any]
    detail: str  # the diff or command to approve, the question, the topic, or why it waits
    until: float | None = None  # its deadline, in seconds since the epoch

    @property
    def needs_person(self) -> bool:
        return needs_person(self.reason, self.until)


class Blocked(NamedTuple):
    """The record behind a `Waiting`, and the run that it belongs to."""

    run: "Snapshot"
    call: CallRecord
    reason: str
    path: str


class Snapshot:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self.store = store
        self._read(record)

    def _read(self, record: RunRecord) -> None:
        for name in _CACHED & vars(self).keys():
            delattr(self, name)
        self.alive = record.status != "done" and self.store.alive(record)
        if record.status == "running" and not self.alive:
            current = self.store.get(record.id)  # it may have finished since the record was read
            if current and current.uid == record.uid:
                record, self.alive = current, self.store.alive(current)
        self.record, self.id = record, record.id
        self.phase, self.error = record.phase, record.error
        self.status = self._status()
        self.values = self.store.unpacker(record)

    def _status(self) -> Status | Literal["ready"]:
        record = self.record
        status: Status | Literal["ready"] = record.status
        if record.is_ready(time.time()):
            status = "ready"
        elif status == "running" and not self.alive:
            status = "ready" if record.queue else "interrupted"
        # Its clean-up shows only if that has to wait, or fails.
        return (
            "cancelled"
            if record.cancelling and status in ("ready", "running", "interrupted")
            else status
        )

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}{f': {self.error}' if self.error else ''}>"

    def refresh(self) -> Self:
        record = self.store.get(self.id)
        if record is None or record.key != self.record.key:
            raise UsageError(f"Run {self.id} has been deleted.")
        self._read(record)
        return self

    @cached_property
    def goal(self) -> str:
        """As it may be printed."""
        return scrub(masked(self.record.goal))

    @cached_property
    def settings(self) -> Settings:
        return Settings.load(json.loads(self.record.settings))

    @property
    def tags(self) -> dict[str, str]:
        return dict(json.loads(self.record.tags))

    @property
    def thread(self) -> str:
        return self.record.thread or self.id

    @cached_property
    def behind(self) -> Self | None:
        """The earlier run of its thread that has to finish before it can begin."""
        if self.record.step or self.record.finished:
            return None
        earlier = threads.recent(self.store.query, self.record)
        return next((self._relative(run) for run in earlier if not run.finished), None)

    @cached_property
    def children(self) -> list[Self]:
        return [self._relative(child) for child in self.store.children(self.record)]

    def _relative(self, record: RunRecord) -> Self:
        return type(self)(self.store, record)

    @cached_property
    def messages(self) -> list[MessageRecord]:
        return self.store.messages(self.record)

    @cached_property
    def result(self) -> dict[str, Any]:
        return self.values.unpack(self.record.result) or {}

    @cached_property
    def output(self) -> Any:
        return self.plain_output()

    def plain_output(self) -> Any:
        """The true value. Raises `MissingSecret` rather than give a marker in its place."""
        result = self.values.unpack(self.record.result, partial(reveal, salt=self.record.family))
        return (result or {}).get("output")

    @property
    def cut_short(self) -> str | None:
        """Why an agent had to answer before it had finished, if it did."""
        return self.result.get("cut_short") or None

    @property
    def citations(self) -> list[dict[str, Any]]:
        return list(self.result.get("citations", []))

    @property
    def usage(self) -> dict[str, Any]:
        """`reserved_*` is held for calls in flight or lost, and counts against the ceilings too."""
        record = self.record
        return {
            "input_tokens": record.input_tokens,
            "output_tokens": record.output_tokens,
            "cost_usd": None if record.unpriced else round(record.cost, 9),
            "cache_read_tokens": record.cache_read_tokens,
            "cache_write_tokens": record.cache_write_tokens,
            "reserved_tokens": record.held_tokens,
            "reserved_usd": round(record.held_cost, 9),
        }

    @cached_property
    def steps(self) -> list[StepRecord]:
        return self.store.steps(self.record, 1, self.record.step)

    @cached_property
    def calls(self) -> list[CallRecord]:
        return self.store.calls(self.record)

    @cached_property
    def events(self) -> list[EventRecord]:
        return self.store.events(self.record)

    def checkpoint(self, step: int) -> StepRecord:
        if not 0 <= step <= self.record.step:
            raise UsageError(f"Run {self.id} has checkpoints 0 to {self.record.step}, not {step}.")
        return self.store.steps(self.record, step, step)[0]

    def state(self, step: int | None = None) -> dict[str, Any]:
        """The state after a step, by default the last, as plain data."""
        packed = self.checkpoint(self.record.step if step is None else step).state
        return dict(untagged(self.values.unpack(packed)))

    def true_state(self, step: int | None = None, *, strict: bool = False) -> dict[str, Any]:
        """The same for `Checkpoints.load`, with the credentials that this process knows."""
        packed = self.checkpoint(self.record.step if step is None else step).state
        return dict(
            self.values.unpack(packed, partial(reveal, salt=self.record.family, strict=strict))
        )

    @cached_property
    def answers(self) -> dict[tuple[str, str, int], AnswerRecord]:
        return {(a.call, a.digest, a.attempts): a for a in self.store.answers(self.record)}

    @cached_property
    def open_calls(self) -> list[CallRecord]:
        return [] if self.record.finished else self.store.calls(self.record, self.record.step + 1)

    @cached_property
    def open_children(self) -> list[tuple[CallRecord, Self]]:
        calls = {c.key: c for c in self.open_calls if c.kind == "run" and not c.finished}
        children = self.children if calls else ()
        return [(calls[key], c) for c in children if (key := c.record.called_by) in calls]

    @cached_property
    def blocked(self) -> list[Blocked]:
        """The calls that cannot go on, its children's included."""
        if self.status == "cancelled" and not self.alive:  # they are about to be cancelled too
            return []
        found = [
            Blocked(self, call, reason, call.id)
            for call in self.open_calls
            if (reason := self._blocked_by(call))
        ]
        for call, child in self.open_children:
            found += [one._replace(path=f"{call.id}/{one.path}") for one in child.blocked]
        return found

    def _blocked_by(self, call: CallRecord) -> str:
        lost = call.status == "started" and call.is_unsafe_to_retry and self._is_ownerless()
        reason = "in_doubt" if lost else call.reason if call.status == "waiting" else ""
        if reason in ("", "budget"):
            return reason
        if reason == "child" or (0 < call.due <= time.time() and reason != "in_doubt"):
            return ""
        if reason == "message":
            return "" if call.note in self._unread_topics else reason
        return (
            "" if (call.id, call.digest, call.attempt_answered(reason)) in self.answers else reason
        )

    def _is_ownerless(self) -> bool:
        """Calls are read later than the record, so they may be those of a new owner."""
        now = None if self.alive else self.store.get(self.id)
        return now is not None and now.fence == self.record.fence

    @cached_property
    def _unread_topics(self) -> set[str]:
        return {message.topic for message in self.store.messages(self.record, unread_after=0)}

    @cached_property
    def waiting(self) -> list[Waiting]:
        if self.status == "waiting" and self.behind:
            return [Waiting("", "thread", "", {}, self.behind.id)]
        return [
            Waiting(
                path,
                reason,
                call.name,
                {} if call.kind == "model" else run.arguments_of(call),
                masked(call.note) if call.status == "waiting" else LOST_IN_FLIGHT,
                call.due or None,
            )
            for run, call, reason, path in self.blocked
        ]

    def arguments_of(self, call: CallRecord) -> dict[str, Any]:
        """Return a call's arguments, with the defaults that its approver saw, and their changes."""
        shown = each_text(json.loads(call.shown or "{}"), masked)
        defaults = shown.get("defaults", {})
        changes = json.loads(masked(call.edited) or "{}")
        return dict(self.values.unpack(call.request) | defaults | changes)

    def typed_output(self, machine: "Definition[Any]") -> Any:
        from agentrt.store.checkpoints import Checkpoints
        from agentrt.store.packing import Packer

        def final_state() -> Any:
            return Checkpoints(machine.state, Packer()).load(self.true_state(), machine.migrate)

        return machine.restore(self.plain_output(), final_state)

    @property
    def output_text(self) -> str:
        value = self.result.get("output")
        return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)

    @property
    def report_path(self) -> Path | None:
        return self.store.folder / self.id / "report.md" if self.result.get("report") else None

    def write_files(self) -> Self:
        """Write the report's file if it is missing. The database holds the original."""
        path = self.report_path
        if path and not path.exists():
            try:
                private.write(
                    private.folder(path.parent) / path.name, self.result["output"].encode()
                )
            except OSError as error:
                raise StoreError(
                    f"{path} cannot be written: {error.strerror}. The report is safe: "
                    f"{action(self.id, 'resume')}"
                ) from None
        return self

    def summary(self) -> dict[str, Any]:
        return {
            "run_id": self.id,
            "status": self.status,
            "phase": self.phase,
            "agent": self.record.agent,
            "goal": self.goal,
            "created": self.record.created,
            "error": self.error,
            "usage": self.usage,
            "tags": self.tags,
            "thread": self.thread,
            "waiting": [asdict(waiting) for waiting in self.waiting],
        }

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.summary() | {
            "output": self.result.get("output"),
            "cut_short": self.cut_short,
            "steps": [{"step": step.step, "phase": step.phase} for step in self.steps],
            "children": [child.summary() for child in self.children],
            "citations": self.citations,
            "removed": self.result.get("removed", []),
            "answers": [
                {"call": one.call, "verdict": one.verdict, "by": one.author, "at": one.at}
                for one in self.answers.values()
            ],
        }


_CACHED = {name for name, value in vars(Snapshot).items() if isinstance(value, cached_property)}
