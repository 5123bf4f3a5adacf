"""Runs today's code against a recorded run. No call is ever performed."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentrt.core.calls import Call
from agentrt.core.context import Context
from agentrt.core.errors import describe
from agentrt.core.settings import Settings
from agentrt.core.stepper import Stepper
from agentrt.runtime import loading
from agentrt.runtime.archive import import_into
from agentrt.runtime.differences import diff
from agentrt.runtime.journal import intent, outcome_of
from agentrt.runtime.machine import Machine
from agentrt.runtime.run import Run
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.opening import new_store
from agentrt.store.packing import Packer, plain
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
    ctx = Context(
        run.goal, Settings.load(run.settings.imported) if run.settings.imported else run.settings
    )
    packer = Packer()
    checkpoints = Checkpoints(machine.state, packer)
    recorded: dict[int, list[CallRecord]] = defaultdict(list)
    for call in run.calls:
        recorded[call.step].append(call)
    run.values.load(call.result for call in run.calls)
    step = run.record.forked_at
    state = checkpoints.load(run.state(step), machine.migrate)
    try:
        for checkpoint in run.steps[step:]:
            step, phase = checkpoint.step, checkpoint.phase
            stepper = Stepper(step, machine.enter(phase, state, ctx))
            _feed(run, stepper, step, recorded[step], packer)
            following, state = machine.leave(phase, stepper.result())
            if following != checkpoint.next:
                return Difference(
                    step, f"{phase} went to {checkpoint.next}, and now goes to {following}."
                )
            _, state = checkpoints.save(state)
            packer.drain()
        if run.phase != "done":
            step += 1
            _feed(
                run,
                Stepper(step, machine.enter(run.phase, state, ctx)),
                step,
                recorded[step],
                packer,
            )
        elif run.result and (result := plain(machine.result(state))) != run.result:
            return Difference(
                step, "the calls are the same, but the result is not.", diff(run.result, result)
            )
    except Difference as difference:
        return difference
    except Exception as error:
        return Difference(step, f"the code now raises {describe(error)}")
    return None


def _feed(run: Run, stepper: Stepper, step: int, calls: list[CallRecord], packer: Packer) -> None:
    exact = {(call.id, call.digest): call for call in calls}
    unasked = {call.id: call for call in calls}
    finished = step <= run.record.step
    try:
        while asked := stepper.advance():
            for call_id, call in asked:
                other = unasked.pop(call_id, None)
                record = exact.get((call_id, intent(packer, call_id, call).digest))
                if record and record.finished:
                    stepper.deliver(call_id, outcome_of(record, run.values.unpack(record.result)))
                elif finished or (other and not record):
                    raise _mismatch(run, step, call_id, call, other)
        if finished:
            stepper.result()  # if the code raised, that is the better explanation
        for gone in unasked.values():
            if finished or stepper.done:
                raise Difference(step, f"call {gone.id}, {gone.name}, is no longer made.")
    finally:
        stepper.close()


def _mismatch(
    run: Run, step: int, call_id: str, call: Call, record: CallRecord | None
) -> Difference:
    if record is None:
        return Difference(
            step, f"call {call_id}, {call.name}, is new.", diff([], plain(call.payload))
        )
    same = record.kind == call.kind and (call.kind != "tool" or record.name == call.name)
    summary = (
        f"call {call_id} to {record.name} asks for something else."
        if same
        else f"call {call_id} was {record.name}, and is now {call.name}."
    )
    return Difference(step, summary, diff(run.values.unpack(record.request), plain(call.payload)))


def replay_file(path: Path, machine: Machine[Any] | None) -> Difference | None:
    """Replay an exported run without adding it to the user's own."""
    with TemporaryDirectory() as folder:
        return replay(import_into(new_store(Path(folder)), path), machine)
