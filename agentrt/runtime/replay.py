"""Runs today's code against a recorded run. No call is ever performed."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentrt.core import secrets
from agentrt.core.calls import Call
from agentrt.core.context import Context
from agentrt.core.errors import describe
from agentrt.core.settings import Settings
from agentrt.core.stepper import Stepper
from agentrt.core.values import plain
from agentrt.environment import learn_environment
from agentrt.runtime import loading
from agentrt.runtime.archive import import_into
from agentrt.runtime.differences import diff
from agentrt.runtime.journal import intent, outcome_of
from agentrt.runtime.machine import Machine
from agentrt.runtime.run import Run
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.opening import new_store
from agentrt.store.packing import Packer
from agentrt.store.records import CallRecord


@dataclass(eq=False)
class Difference(Exception):
    step: int
    summary: str
    details: str = ""

    def __str__(self) -> str:
        return f"Step {self.step}: {self.summary}\n{self.details}".strip()


def replay(run: Run, machine: Machine[Any] | None) -> Difference | None:
    """A fork is replayed from where it begins, and an unfinished run as far as it got."""
    machine = machine or loading.load(run.settings.agent, run.settings.directory)
    learn_environment()
    recording = _Recording(run)
    checkpoints = Checkpoints(machine.state, recording.packer)
    step = run.record.forked_at
    state = checkpoints.load(run.true_state(step), machine.migrate)
    try:
        for checkpoint in run.steps[step:]:
            step, phase = checkpoint.step, checkpoint.phase
            stepper = recording.play(machine, step, phase, state)
            following, state = machine.leave(phase, stepper.result())
            if following != checkpoint.next:
                return Difference(
                    step, f"{phase} went to {checkpoint.next}, and now goes to {following}."
                )
            _, state = checkpoints.save(state)
            recording.packer.drain()
        if run.phase != "done":
            step += 1
            recording.play(machine, step, run.phase, state)
        elif run.result and (changes := _changes(run.result, machine.result(state))):
            return Difference(step, "the calls are the same, but the result is not.", changes)
    except Difference as difference:
        return difference
    except Exception as error:
        return Difference(step, f"the code now raises {secrets.scrub(describe(error))}")
    return None


class _Recording:
    """A credential that this process lacks stays a marker, so a replay needs none."""

    def __init__(self, run: Run) -> None:
        self._run, self.packer = run, Packer()
        self._reveal = partial(secrets.reveal, salt=run.record.family, strict=False)
        self._calls: dict[int, list[CallRecord]] = defaultdict(list)
        for call in run.calls:
            self._calls[call.step].append(call)
        run.values.load(call.result for call in run.calls)
        self._earlier_settings = [event for event in run.events if event.kind == "settings"]

    def play(self, machine: Machine[Any], step: int, phase: str, state: Any) -> Stepper:
        ctx = Context(self._reveal(self._run.record.goal), self._settings(step))
        stepper = Stepper(step, machine.enter(phase, state, ctx), ctx.is_kin)
        try:
            self._feed(stepper, step)
        finally:
            stepper.close()
        return stepper

    def _settings(self, step: int) -> Settings:
        earlier = (event.text for event in self._earlier_settings if event.step > step)
        stored = json.loads(next(earlier, self._run.record.settings))
        return Settings.load(stored.get("imported") or stored)

    def _feed(self, stepper: Stepper, step: int) -> None:
        run, calls = self._run, self._calls[step]
        exact = {(call.id, call.digest): call for call in calls}
        unasked = {call.id: call for call in calls}
        finished = step <= run.record.step
        while asked := stepper.advance():
            for call_id, call in asked:
                other = unasked.pop(call_id, None)
                record = exact.get((call_id, intent(self.packer, call_id, call).digest))
                if not record and other and _same_but_for_credentials(run, other, call):
                    record = other
                if record and record.finished:
                    stepper.deliver(call_id, outcome_of(record, call, run.values, self._reveal))
                elif finished or (other and not record):
                    raise _mismatch(run, step, call_id, call, other)
        if finished:
            stepper.result()  # if the code raised, that is the better explanation
        for gone in unasked.values():
            if finished or stepper.done:
                raise Difference(step, f"call {gone.id}, {gone.name}, is no longer made.")


def _changes(recorded: Any, now: Any) -> str:
    """How they differ, apart from the values of credentials."""
    before, after = (secrets.each_text(data, secrets.clean) for data in (recorded, plain(now)))
    return "" if before == after else diff(before, after) or "(in the types of its values)"


def _is_same_call(record: CallRecord, call: Call) -> bool:
    return record.kind == call.kind and (call.kind != "tool" or record.name == call.name)


def _same_but_for_credentials(run: Run, record: CallRecord, call: Call) -> bool:
    request = run.values.unpack(record.request)
    return (
        _is_same_call(record, call)
        and "[redacted" in repr(request)
        and not _changes(request, call.payload)
    )


def _mismatch(
    run: Run, step: int, call_id: str, call: Call, record: CallRecord | None
) -> Difference:
    if record is None:
        return Difference(step, f"call {call_id}, {call.name}, is new.", _changes([], call.payload))
    summary = (
        f"call {call_id} to {record.name} asks for something else."
        if _is_same_call(record, call)
        else f"call {call_id} was {record.name}, and is now {call.name}."
    )
    return Difference(step, summary, _changes(run.values.unpack(record.request), call.payload))


def replay_file(path: Path, machine: Machine[Any] | None) -> Difference | None:
    """Replay an exported run without adding it to the user's own."""
    with TemporaryDirectory() as folder:
        return replay(import_into(new_store(Path(folder)), path), machine)
