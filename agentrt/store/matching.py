"""Runs a phase against the recorded calls of its step. Live runs and replay both do it this way.

Invariants:
- A recorded call is found by its id and the digest of its request.
- A call with a recorded outcome is answered from the record, and never handed on to be made.
- Outcomes are given one at a time, in the order in which they were recorded.
- A record that no longer matches is kept, so its cost still counts, and undoing the change to the
  code finds it again.
"""

import heapq
import json
from collections.abc import Awaitable, Iterable
from functools import partial
from itertools import count
from typing import Any, Protocol

from agentrt.core import secrets
from agentrt.core.calls import Call, Note, Outcome
from agentrt.core.context import Context
from agentrt.core.definition import Definition
from agentrt.core.errors import AgentrtError
from agentrt.core.values import Unstorable, plain
from agentrt.phases.monitor import Level
from agentrt.phases.stepper import Stepper
from agentrt.store.packing import Packer, digest, sealing_packer
from agentrt.store.records import HARMLESS, KEYED, CallRecord, MessageRecord, RunRecord
from agentrt.store.unpacking import Unpacker

Pending = tuple[CallRecord, Call]


class Codec:
    """Between a run's true values and their stored form.

    Unless it is `strict`, a credential that this process lacks stays a marker.
    """

    def __init__(self, family: str, values: Unpacker, *, strict: bool = True) -> None:
        self.seal = partial(secrets.seal, salt=family)
        self.reveal = partial(secrets.reveal, salt=family, strict=strict)
        self.packer, self.values, self.strict = sealing_packer(family), values, strict

    def unpack(self, packed: str | None) -> Any:
        return self.values.unpack(packed, self.reveal)

    def message(self, message: MessageRecord) -> Any:
        return secrets.each_text(json.loads(message.value), self.reveal)

    def intent(self, call_id: str, call: Call) -> CallRecord:
        """A call as it would be recorded."""
        try:
            request = self.packer.pack(payload := call.payload)
        except Unstorable as error:
            raise AgentrtError(
                f"The request of call {call_id} ({call.name}) cannot be stored: {error}."
            ) from None
        return CallRecord(
            step=int(call_id.partition(".")[0]),
            id=call_id,
            digest=call.identity
            or digest(call.kind, call.name, self.packer.identity(payload, request)),
            kind=call.kind,
            name=call.name,
            task=call.task and secrets.scrub(call.task),
            idempotent=idempotency_of(call),
            request=request,
        )

    def outcome(self, record: CallRecord, call: Call) -> Outcome:
        read = secrets.masked if call.by_model else self.reveal
        error, denied = record.error and read(record.error), record.status == "denied"
        value = self.values.unpack(record.result, read)
        return Outcome(
            value, error, denied, record.id, record.reason, secrets.masked(record.edited)
        )


class Witness(Protocol):
    """Is told what a phase asks for and gets, in the phase's own order."""

    def asked(self, record: CallRecord, call: Call, *, cleaning_up: bool) -> None: ...
    def delivered(self, record: CallRecord) -> None: ...
    def orphan(self, call_id: str, task: str = ...) -> None: ...
    def failed(self, place: str) -> None: ...
    def missed_deadline(self) -> None: ...


class Step(Stepper):
    def __init__(
        self,
        number: int,
        machine: Definition[Any],
        phase: Awaitable[Any],
        ctx: Context,
        recorded: Iterable[CallRecord],
        codec: Codec,
        run: RunRecord,
        since: float,
        witness: Witness | None = None,
    ) -> None:
        """`since` is when the step before it ended."""
        watched = Level.FRAMEWORK if machine.is_built_in else Level.STRICT
        super().__init__(number, phase, ctx.is_of_same_run, watched)
        self.settings, self.is_users_code = ctx.settings, not machine.is_built_in
        self._codec, self._run_record, self._witness = codec, run, witness
        self.asked: dict[str, CallRecord] = {}
        self.unasked = {(call.id, call.digest): call for call in recorded}
        self.recorded = {call.id: call for call in self.unasked.values()}  # the latest of each id
        self.changed: set[str] = set()  # ids at which the code now asks for something else
        self._ended: list[tuple[int, int, CallRecord, Call | Outcome]] = []  # a heap
        self._ties, self._began = count(), 0.0
        self._expired = ""  # the last timeout that the witness has been told of
        self.clock = since  # then the end of each call that is delivered, so the same in a replay

    def add(self, outcome: Outcome) -> None:
        """Of a call that has just ended."""
        self._queue(self.asked[outcome.call], outcome)

    @property
    def place_id(self) -> str:
        """Names the point that the running code has reached, alike in every replay."""
        branch = self._current()
        return f"{self._run_record.id}-{branch.path}.{branch.position}"

    @property
    def has_next_record(self) -> bool:
        """Whether a call is recorded at the place that the running code would take next."""
        branch = self._current()
        return f"{branch.path}.{branch.position + 1}" in self.recorded

    def request_of(self, record: CallRecord) -> Any:
        return self._codec.values.unpack(record.request)

    @property
    def can_move(self) -> bool:
        return bool(self._ended)

    def replay_here(self) -> list[Pending]:
        """Do as `replay` does, and run the phase's jobs on this thread."""
        pending = self.replay()
        while self.loop.jobs:
            for job in self.loop.jobs:
                job.run()
            pending += self.replay()
        return pending

    def replay(self) -> list[Pending]:
        """Run until outcomes run out or a job is needed, and give the calls that have none."""
        pending = []
        while True:
            asked = self.advance()
            self._report_orphans()
            for call_id, call in asked:
                record = self.asked[call_id] = self._match(call_id, call)
                if self._witness and (record.effect or not call.is_harmless):
                    cleaning_up = not call.by_model and self.calls.is_clean_up(call_id)
                    self._witness.asked(record, call, cleaning_up=cleaning_up)
                if record.finished:
                    self._queue(record, call)
                else:
                    pending.append((record, call))
            if self.loop.jobs or not self._ended:
                return pending
            _, _, record, ending = heapq.heappop(self._ended)
            if isinstance(ending, Call):
                if record.status == "cancelled" and not self._may_cancel(record):
                    pending.append((record, ending))
                    continue
                ending = self._codec.outcome(record, ending)
            self._began = self._began or record.started
            self.loop.now = max(self.loop.now, record.ended - self._began)
            self.clock = max(self.clock, record.ended)
            if self._witness:
                self._witness.delivered(record)
            self.deliver(record.id, ending)

    def _report_orphans(self) -> None:
        while self.overtaken:
            record = self.asked[self.overtaken.pop()]
            if self._witness and not record.is_harmless:
                self._witness.orphan(record.id)
                text = f"{record.name} had started when it was cancelled, and has succeeded."
                self.notes.append(Note("notice", text, record.id))
        if self._witness and self.calls.expired != self._expired:
            self._expired = self.calls.expired
            self._witness.missed_deadline()
        while self._witness and self.failures:
            self._witness.failed(self.failures.pop(0))
        while self._witness and self.orphans:
            self._witness.orphan((one := self.orphans.pop(0)).call, one.task)

    def _queue(self, record: CallRecord, ending: Call | Outcome) -> None:
        heapq.heappush(self._ended, (record.last_change, next(self._ties), record, ending))

    def _may_cancel(self, record: CallRecord) -> bool:
        """It may not if that was for a failure which has since been withdrawn, or mended."""
        return bool(self._run_record.cancelling) or self.calls.was_given_up(record.id)

    def _match(self, call_id: str, call: Call) -> CallRecord:
        fresh = self._codec.intent(call_id, call)
        if call_id not in self.recorded:
            return fresh
        found = (
            self.unasked.pop((call_id, fresh.digest), None)
            or self.unasked.pop((call_id, _digest_in_format_1(call)), None)
            or self._alike(self.recorded[call_id], call)
        )
        if not found:
            self.changed.add(call_id)
        elif not found.finished:  # a person may be shown it, and an imported file may say anything
            found.request = fresh.request
        return found or fresh

    def _alike(self, record: CallRecord, call: Call) -> CallRecord | None:
        """Return the record if it is for the same request, although its digest is another."""
        if not is_same_target(record, call) or (self._codec.strict and not call.identity):
            return None
        request = self.request_of(record)
        # A digest is of the true request, which a replay without the credentials cannot make.
        alike = call.is_answered_by(record.digest, request) or (
            "[redacted" in repr(request) and cleaned(request) == cleaned(call.payload)
        )
        return self.unasked.pop((record.id, record.digest)) if alike else None


def idempotency_of(call: Call) -> int:
    return HARMLESS if call.is_harmless else KEYED if call.idempotent else 0


def is_same_target(record: CallRecord, call: Call) -> bool:
    return record.kind == call.kind and (call.kind != "tool" or record.name == call.name)


def cleaned(value: Any) -> Any:
    """As plain data, in which every credential looks the same."""
    return secrets.each_text(plain(value), secrets.clean)


def _digest_in_format_1(call: Call) -> str:
    """That was taken after every default had been filled in and credentials had been masked."""
    payload = getattr(call, "arguments", call.payload)
    return digest(call.kind, call.name, Packer(secrets.clean).pack(payload))
