"""Creating a run or taking one over, and then driving it."""

import asyncio
import json
import logging
import os
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from agentrt.core.errors import UsageError
from agentrt.core.secrets import clean, each_text, reveal, scrub, seal
from agentrt.core.stored import untagged
from agentrt.core.text import one_line
from agentrt.runtime import loading
from agentrt.runtime.driver import Driver
from agentrt.runtime.observer import Observer
from agentrt.runtime.options import Options, Setup, checked_goal, checked_id, configure
from agentrt.runtime.run import Run
from agentrt.store.base import Store
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.packing import sealing_packer
from agentrt.store.records import Batch, RunRecord, StepRecord
from agentrt.store.unpacking import Unpacker
from agentrt.threads import finished

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine

EXITING = "the process is exiting"  # a cancellation's message


def new_id() -> str:
    return secrets.token_hex(5)


async def start(
    machine: "Machine[Any]", store: Store, goal: Any, run_id: str | None, options: Options
) -> Run:
    """Start a run, or continue the one with this id if it has the same goal."""
    loading.refuse_while_importing()
    setup = configure(options)
    if not setup.settings.agent:
        setup = setup.changed("agent", loading.locate(machine))
    run, batch = _first_rows(machine, goal, run_id)
    first_state = Unpacker(lambda _: batch.values).unpack(
        batch.steps[0].state, partial(reveal, salt=run.family)
    )
    existing = store.get(run.id) if run_id else None
    if existing is None:
        remote = bool(setup.settings.temporal)
        if remote:
            _cluster().refuse_commands(setup.settings)
            run.status = "interrupted"  # until a worker takes it
        else:
            setup = await machine.prepare(setup)
        run.settings = setup.stored()
        if created := await _shielded(
            store, store.create(run, batch, own=not remote), lambda run: run
        ):
            if remote:
                return await _submit(Run(store, created, machine), setup, options)
            driver = Driver(machine, store, created, setup, _observers(store, options))
            driver.first_state = first_state
            return await drive(driver)
        existing = store.find(run.id)
    earlier = Run(store, existing)
    same_agent = existing.agent == run.agent and (options.get("agent") or machine.began(earlier))
    if not (same_agent and _same_start(earlier, goal, first_state)):
        raise UsageError(
            f"Run {run.id} exists with another goal or agent ({existing.agent}: "
            f"{one_line(earlier.goal, 60)}). Choose another --id."
        )
    stored = earlier.settings
    for name in ("docs", "workspace"):
        before, now = getattr(stored, name), getattr(setup.settings, name)
        if before and now and before != now:
            raise UsageError(f"Run {run.id} exists with other --{name}. Choose another --id.")
    return await resume(machine, store, existing, options)


async def resume(
    machine: "Machine[Any] | None", store: Store, run: RunRecord, options: Options
) -> Run:
    loading.refuse_while_importing()
    if run.status in ("done", "cancelled"):
        return Run(store, run, machine).with_report()
    setup = configure(options, run.settings)
    if setup.settings.temporal:
        return await _submit(Run(store, run, machine), setup, options)
    store.refuse_if_alive(run)  # before the slow imports, so that the refusal is immediate
    machine = machine or loading.load(setup.settings.agent, setup.settings.directory)
    if machine.name != run.agent and not options.get("agent"):
        raise UsageError(
            f"Run {run.id} belongs to {run.agent}, not {machine.name}. To "
            "insist, name it with --agent."
        )
    return await drive(await take_over(machine, store, run, await machine.prepare(setup), options))


async def take_over(
    machine: "Machine[Any]",
    store: Store,
    wanted: RunRecord,
    setup: Setup,
    options: Options,
    *,
    steal: bool = False,
) -> Driver:
    # A worker's own model address is not the run's.
    settings, edges = "" if steal else setup.stored(), json.dumps(machine.edges)
    claim = store.claim(wanted, steal=steal, settings=settings, edges=edges)
    before, run = await _shielded(store, claim, lambda claimed: claimed[1])
    driver = Driver(machine, store, run, setup, _observers(store, options))
    driver.tools.last_owner_dead = not store.may_still_act(before)
    driver.journal.cancelled = run.status == "cancelled"
    if before.status == "running":
        driver.journal.note("crashed", f"{before.owner} ended without saving")
    if before.owner:
        driver.journal.note("resumed", f"by {run.owner}")
    return driver


async def drive(driver: Driver) -> Run:
    """Cancelling the caller interrupts the run, and waits until that is saved."""
    task = asyncio.ensure_future(driver.drive())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError as cancellation:
        driver.scheduler.exiting = cancellation.args == (EXITING,)
        driver.scheduler.interrupt()
        await task
        raise
    return Run(driver.journal.store, driver.run, driver.machine).with_report()


async def _shielded(store: Store, write: Any, owned: Callable[[Any], RunRecord | None]) -> Any:
    """Await a write that takes a run's lock. If the caller is cancelled, the lock is let go."""
    try:
        return await finished(write)
    except asyncio.CancelledError:
        if run := owned(await finished(write)):
            store.unlock(run)
        raise


def _same_start(earlier: Run, goal: Any, first_state: dict[str, Any]) -> bool:
    """Format 1 stored a goal scrubbed, and a state in its plain form with credentials masked."""
    true = partial(reveal, salt=earlier.record.family, strict=False)
    if isinstance(goal, str):
        return true(earlier.record.goal) in (goal, scrub(goal))
    stored = earlier.values.unpack(earlier.checkpoint(0).state, true)
    return stored in (first_state, each_text(untagged(first_state), clean))


def _first_rows(machine: "Machine[Any]", goal: Any, run_id: str | None) -> tuple[RunRecord, Batch]:
    if isinstance(goal, str):
        text = checked_goal(goal)
        state = machine.begin(text)
    elif isinstance(goal, machine.state):
        state, text = goal, machine.goal_of(goal)
    else:
        raise UsageError(f"The goal must be text or a {machine.state.__name__}.")
    now, uid = time.time(), secrets.token_hex(8)
    packer = sealing_packer(uid)
    packed, _ = Checkpoints(machine.state, packer).save(state)
    step = StepRecord(
        step=0, phase="start", next=machine.first, started=now, ended=now, state=packed
    )
    run = RunRecord(
        id=new_id() if run_id is None else checked_id(run_id),
        generated=int(run_id is None),
        uid=uid,
        family=uid,
        agent=machine.name,
        goal=seal(text, uid) if isinstance(goal, str) else one_line(seal(text, uid), 2000),
        settings="",
        edges=json.dumps(machine.edges),
        created=now,
        updated=now,
        phase=machine.first,
    )
    return run, Batch(values=packer.drain(), steps=[step])


def _observers(store: Store, options: Options) -> list[Observer]:
    observers = [options.get("observer")]
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    ):
        try:
            observers.append(
                loading.optional("agentrt.runtime.tracing", "Tracing", "otel").Tracing(store)
            )
        except UsageError as missing:  # no reason to stop: the variable may be for another program
            logging.getLogger("agentrt").warning("%s", missing)
    return [observer for observer in observers if observer]


async def _submit(run: Run, setup: Setup, options: Options) -> Run:
    await _cluster().submit(run, setup, options)
    return run.with_report()


def _cluster() -> Any:
    return loading.optional("agentrt.cluster.client", "--temporal", "temporal")
