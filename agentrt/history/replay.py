"""Runs today's code against a recorded run. No call is ever performed."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from agentrt.core.calls import Call
from agentrt.core.context import Context
from agentrt.core.definition import Definition
from agentrt.core.errors import describe
from agentrt.core.secrets import scrub
from agentrt.core.stored import HEARING
from agentrt.environment import learn_environment
from agentrt.history.diff import diff
from agentrt.history.snapshot import Snapshot
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.matching import Codec, Step, cleaned, is_same_target
from agentrt.store.records import CallRecord


@dataclass(eq=False)
class Difference(Exception):
    step: int
    summary: str
    details: str = ""

    def __str__(self) -> str:
        return f"Step {self.step}: {self.summary}\n{self.details}".strip()


def replay(run: Snapshot, machine: Definition[Any]) -> Difference | None:
    """A fork is replayed from where it begins, and an unfinished run as far as it got."""
    learn_environment()
    recording = _Recording(run, machine)
    checkpoints = Checkpoints(machine.state, recording.codec.packer)
    step = run.record.forked_at
    state = checkpoints.load(run.true_state(step), machine.migrate)
    try:
        for checkpoint in run.steps[step:]:
            step, phase = checkpoint.step, checkpoint.phase
            if phase == HEARING:
                following, state = machine.first, machine.hear(state, recording.heard(step))
            else:
                following, state = machine.leave(phase, recording.play(step, phase, state))
            if following != checkpoint.next:
                return Difference(
                    step, f"{phase} went to {checkpoint.next}, and now goes to {following}."
                )
            _, state = checkpoints.save(state)
            recording.codec.packer.drain()
        if run.phase != "done":
            step += 1
            recording.play(step, run.phase, state)
        elif run.result and (changes := _changes(run.result, machine.result(state))):
            return Difference(step, "the calls are the same, but the result is not.", changes)
    except Difference as difference:
        return difference
    except Exception as error:
        return Difference(step, f"the code now raises {scrub(describe(error))}")
    return None


class _Recording:
    def __init__(self, run: Snapshot, machine: Definition[Any]) -> None:
        self._run, self._machine = run, machine
        self.codec = Codec(run.record.family, run.values, strict=False)  # it needs no credential
        self._calls: dict[int, list[CallRecord]] = defaultdict(list)
        for call in run.calls:
            self._calls[call.step].append(call)
        run.values.load(call.result for call in run.calls)
        self._earlier_settings = [event for event in run.events if event.kind == "settings"]

    def play(self, number: int, phase: str, state: Any) -> Any:
        """What the phase returns, if the step is a finished one. Raises a `Difference`."""
        ctx, finished = self._context(number), number <= self._run.record.step
        entered = self._machine.enter(phase, state, ctx)
        since = self._run.checkpoint(number - 1).ended
        calls, run = self._calls[number], self._run.record
        step = Step(number, self._machine, entered, ctx, calls, self.codec, run, since)
        try:
            pending = step.replay_here()
        finally:
            step.close()
        for record, call in pending:
            if finished or record.id in step.changed:
                raise self._mismatch(record, call, step.recorded.get(record.id))
        returned = step.take_result() if finished else None  # an exception is the best explanation
        for gone in step.recorded.values():
            if step.done and gone.id not in step.asked and gone.status != "new":  # or withdrawn
                raise Difference(number, f"call {gone.id}, {gone.name}, is no longer made.")
        return returned

    def heard(self, step: int) -> list[Any]:
        return [self.codec.message(one) for one in self._run.messages if one.call == str(step)]

    def _context(self, step: int) -> Context:
        """With the settings that the step had."""
        earlier = (event.text for event in self._earlier_settings if event.step > step)
        stored = json.loads(next(earlier, self._run.record.settings))
        settings = self._machine.settings.load(stored.get("imported") or stored)
        run = self._run.record
        return Context(self.codec.reveal(run.goal), settings, run.turn > 0, run.id)

    def _mismatch(self, now: CallRecord, call: Call, before: CallRecord | None) -> Difference:
        if before is None:
            summary = f"call {now.id}, {call.name}, is new."
        elif is_same_target(before, call):
            summary = f"call {now.id} to {before.name} asks for something else."
        else:
            summary = f"call {now.id} was {before.name}, and is now {call.name}."
        request = self._run.values.unpack(before.request) if before else []
        return Difference(now.step, summary, _changes(request, call.payload))


def _changes(recorded: Any, now: Any) -> str:
    """How they differ, apart from the values of credentials."""
    before, after = cleaned(recorded), cleaned(now)
    return "" if before == after else diff(before, after) or "(in the types of its values)"
