"""Performs `ctx.run`. A child has its own row and journal, and is driven by its parent's owner.

Invariants:
- A call has one child, found again by the call's id and digest.
- A child is created or claimed only under its parent's fence.
- What a child spends is also charged to that call. The child's own row is the truth, since the
  two are committed apart, so the call is corrected from it before anything more is spent.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, Protocol, cast

from agentrt.core.calls import ChildCall, Outcome
from agentrt.core.definition import Definition
from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.settings import Settings
from agentrt.core.values import Unstorable, as_declared, round_trip
from agentrt.history.snapshot import Snapshot
from agentrt.models.endpoints import is_openai
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.new_run import NewRun
from agentrt.runtime.options import checked, to_json, without_provider
from agentrt.runtime.registry import locate
from agentrt.runtime.stops import Wait
from agentrt.store import signals
from agentrt.store.base import Store
from agentrt.store.ids import LONGEST_ID, new_id
from agentrt.store.records import CallRecord, RunRecord, Spend
from agentrt.threads import finished, in_thread, spawn

MOST_LEVELS = 20
_OF_THE_PARENT = ("budget", "token_budget", "time_limit", "temporal", "task_queue")
_SPEND = [field.name for field in fields(Spend)]
_PARENTS = (
    "SELECT DISTINCT caller FROM run WHERE caller > 0 "
    "AND caller IN (SELECT key FROM run WHERE caller > 0 AND caller = ?)"
)


class JustCancelled(AgentrtError):
    """The parent has been cancelled, and has yet to hear of it."""


class Child(Protocol):
    """A `Driver`, as far as its parent needs to know one."""

    run: RunRecord
    asleep: bool

    async def drive(self) -> None: ...
    def interrupt(self, patience: float = 0, *, exiting: bool = False) -> None: ...


# Takes the child's machine and settings, its parent's call, and the child or what makes it.
Own = Callable[[Definition[Any], Settings, CallRecord, RunRecord | NewRun], Awaitable[Child | None]]


class Children:
    def __init__(
        self, attempts: Attempts, parent: Definition[Any], settings: Settings, own: Own, lazy: bool
    ) -> None:
        """Unless it is `lazy`, a child that waits is driven even if nothing has come for it."""
        self._attempts, self._journal, self._store = (
            attempts,
            attempts.journal,
            attempts.journal.store,
        )
        self._parent, self._settings, self._own, self._lazy = parent, settings, own, lazy
        self.live: dict[str, Child] = {}
        self._loaded: dict[str, RunRecord] = {}  # as they were when the run was taken over
        self._cancels: dict[str, asyncio.Task[None]] = {}

    def correct_charges(self, calls: list[CallRecord]) -> None:
        children = self._store.children(self._journal.run) if _open(calls) else []
        self._loaded = {child.called_by: child for child in children}
        for record, shortfall in _undercharged(self._store, children, calls):
            self._journal.correct(record, shortfall)

    def interrupt(self, patience: float, exiting: bool) -> None:
        for child in self.live.values():
            child.interrupt(patience, exiting=exiting)

    def cancel(self, record: CallRecord) -> None:
        if (child := self.live.get(record.id)) and record.id not in self._cancels:
            self._cancels[record.id] = spawn(self._cancel(child.run))

    async def _cancel(self, child: RunRecord) -> None:
        await self._journal.save()  # the reason must be on disk first
        try:
            await finished(signals.cancel(self._store, child))
        except UsageError:  # it has just finished
            return

    async def perform(self, record: CallRecord, call: ChildCall) -> Outcome:
        child = self._loaded.pop(record.key, None) or await self._find(record)
        asleep, first_look = False, True
        while not self._attempts.stopping:
            if self._attempts.is_unwanted(record) and not (child and child.finished):
                if not child:
                    raise asyncio.CancelledError
                if not child.cancelling:
                    await self._cancel(child)
                child = await self._find(record)
            if child and not self._can_move(child, record, first_look):
                return await self._ending(record, call, child, asleep)
            try:
                asleep, first_look = await self._drive(record, call, child), False
            except JustCancelled:
                await self._journal.save()
            child = await self._find(record)
        raise asyncio.CancelledError

    async def _find(self, record: CallRecord) -> RunRecord | None:
        found = await in_thread(
            self._store.children, self._journal.run, record.key, pool=self._store.readers
        )
        return found[0] if found else None

    def _can_move(self, child: RunRecord, record: CallRecord, first_look: bool) -> bool:
        if child.status == "failed":  # a call that is new again has had that failure withdrawn
            return first_look and (record.status == "new" or not self._raised(child))
        if child.status == "waiting":
            return child.is_ready(time.time()) or (first_look and not self._lazy)
        return not child.finished

    def _raised(self, child: RunRecord) -> bool:
        """Whether its failure is its own, which a parent may handle, and not an outage."""
        events = self._store.events(child, ("raised", "resumed"))
        return bool(events) and events[-1].kind == "raised" and not child.cancelling

    async def _drive(self, record: CallRecord, call: ChildCall, child: RunRecord | None) -> bool:
        """Gives whether it was left asleep."""
        machine = cast(Definition[Any], call.machine)
        settings = self._settings_of(machine, call)
        self._journal.transition(record, "start", started=record.started or time.time(), due=0.0)
        await self._journal.save()
        if self._attempts.is_unwanted(record) and not (child and child.cancelling):
            raise JustCancelled
        name = f"{self._journal.run.id}:{record.id}"
        while not (
            driver := await self._own(
                machine, settings, record, child or self._new(record, call, settings, name)
            )
        ):
            name = new_id()  # another run has that id
        self.live[record.id] = driver
        try:
            if self._attempts.is_unwanted(record):
                self.cancel(record)
            await driver.drive()
        finally:
            del self.live[record.id]
            if cancelling := self._cancels.pop(record.id, None):
                await cancelling
        return driver.asleep

    def _new(self, record: CallRecord, call: ChildCall, settings: Settings, name: str) -> NewRun:
        parent = self._journal.run
        if self._journal.level >= MOST_LEVELS:
            raise AgentrtError(f"Child runs may be nested at most {MOST_LEVELS} deep.")
        machine = cast(Definition[Any], call.machine)
        new = NewRun(machine, call.goal, name if len(name) <= LONGEST_ID else None)
        new.record.caller, new.record.called_by, new.record.tags = (
            parent.key,
            record.key,
            parent.tags,
        )
        # Even with no clean-up of its own, its parent's may depend on how its side effects end.
        new.record.settings, new.record.cleans_up = to_json(settings), 1
        step = self._attempts.step
        new.record.shielded = int(
            not (step and step.calls.is_unwanted(record.id, run_cancelled=True))
        )
        return new

    def _settings_of(self, machine: Definition[Any], call: ChildCall) -> Settings:
        """The parent's, but for its commands, and for its model if the child has its own."""
        kind, ours = machine.settings, self._settings
        options = kind.options()
        for name in call.options:
            if name in _OF_THE_PARENT or name not in options:
                raise UsageError(f"ctx.run cannot give {machine.name} the setting {name}.")
        given = {name: value for name, value in call.options.items() if name != "model"}
        changes = {name: getattr(kind, name) for name, one in options.items() if one.command}
        inherited = ours.model_object or ours.model or self._parent.model or ""
        model = call.options.get("model") or machine.model or inherited
        named = isinstance(model, str)
        changes |= {"model": model if named else "", "model_object": None if named else model}
        if model is not inherited:
            changes["price"] = {name: rates for name, rates in ours.price.items() if name}
            if not (named and is_openai(str(model)) == is_openai(ours.model)):
                changes |= without_provider()
        changes |= {name: checked(kind, name, value) for name, value in given.items()}
        before = kind.load(
            vars(ours) | {"phase_models": {}, "agent": locate(machine), "deps": None}
        )
        changes.setdefault("deps", ours.deps)
        settings = replace(before, **changes)
        return replace(settings, **settings.implied(before, new=True) | changes)

    async def _ending(
        self, record: CallRecord, call: ChildCall, child: RunRecord, asleep: bool
    ) -> Outcome:
        journal = self._journal
        if child.status == "waiting":
            record.due = child.wake_at
            raise Wait("child", child.id, asleep=asleep)
        record.note = child.id
        if child.status == "done":
            machine = cast(Definition[Any], call.machine)
            output = await in_thread(_output, machine, Snapshot(self._store, child))
            return journal.succeed(record, call, output)
        if child.cancelling:
            await journal.save()  # the child may have heard of its parent's cancel first
        if child.status == "cancelled" and self._attempts.is_unwanted(record):
            return journal.cancel(record)
        if child.status == "cancelled":
            return journal.fail(record, call, f"Child run {child.id} was cancelled.")
        problem = f"Child run {child.id} failed: {child.error}"
        if not self._raised(child):
            raise AgentrtError(problem)
        return journal.fail(record, call, problem)


def _output(machine: Definition[Any], child: Snapshot) -> Any:
    """In the form from which `ctx.run` gives it whole."""
    output = child.write_files().typed_output(machine)
    try:
        return round_trip(output, partial(as_declared, machine.output_type), output)[0]
    except Unstorable as error:
        raise AgentrtError(f"The output of {child.id} cannot be handed back: {error}.") from None


def _open(calls: list[CallRecord]) -> dict[str, CallRecord]:
    return {call.key: call for call in calls if call.kind == "run" and not call.finished}


def _undercharged(
    store: Store, children: list[RunRecord], calls: list[CallRecord]
) -> list[tuple[CallRecord, dict[str, float]]]:
    """The open calls for children, each with what its child has spent beyond what it says."""
    open_calls, found = _open(calls), []
    parents = {key for (key,) in store.query(_PARENTS, [children[0].caller])} if children else ()
    for child in children:
        if call := open_calls.get(child.called_by):
            below = []
            if child.key in parents and not child.finished:
                below = _undercharged(
                    store, store.children(child), store.calls(child, child.step + 1)
                )
            shortfall = {
                name: getattr(child, name) + sum(m[name] for _, m in below) - getattr(call, name)
                for name in _SPEND
            }
            if any(shortfall.values()):
                found.append((call, shortfall))
    return found
