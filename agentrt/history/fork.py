"""Makes a new run from a checkpoint of another. They share stored values and nothing else."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from agentrt.core.definition import Definition
from agentrt.core.errors import ChangedCode, UsageError
from agentrt.core.values import Unstorable, exact, plain
from agentrt.history.snapshot import Snapshot
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.ids import checked_id, new_id
from agentrt.store.packing import sealing_packer
from agentrt.store.records import UNSCHEDULED, Batch, RunRecord, Spend


def fork(
    parent: Snapshot,
    at: int,
    run_id: str | None,
    settings: str,
    machine: Definition[Any] | None,
    edits: Mapping[str, Any],
) -> RunRecord:
    """Only `edits` of the state need the `machine`."""
    store, checkpoint = parent.store, parent.checkpoint(at)
    packer = sealing_packer(parent.record.family)
    if edits:
        assert machine
        checkpoints = Checkpoints(machine.state, packer)
        state = exact(checkpoints.load(parent.true_state(at, strict=True), machine.migrate))
        for name in edits.keys() - state.keys():
            raise UsageError(f"The state has no field '{name}'. Its fields: {', '.join(state)}.")
        try:
            plain(dict(edits))  # which refuses what has no stored form
            edited = checkpoints.load(state | {name: exact(new) for name, new in edits.items()})
            checkpoint = replace(checkpoint, state=checkpoints.save(edited)[0])
        except (ChangedCode, Unstorable) as error:
            raise UsageError(
                "The edit does not fit the state. "
                f"{str(error).partition(' The run is unchanged')[0]}"
            ) from None
    now = time.time()
    record = replace(
        parent.record,
        **asdict(Spend()),  # the parent paid for what is inherited
        id=checked_id(run_id) if run_id is not None else new_id(),
        generated=int(run_id is None),
        uid=secrets.token_hex(8),
        settings=settings,
        parent=parent.id,
        forked_at=at,
        created=now,
        updated=now,
        status="interrupted",
        phase=checkpoint.next,
        step=at,
        seconds=0.0,
        error=None,
        result=None,
        **UNSCHEDULED,
        cancelling=0.0,
        thread="",
        caller=0,
        called_by="",
    )
    history = Batch(
        values=packer.drain(),
        steps=[*store.steps(parent.record, 0, at - 1), checkpoint],
        # It leaves its thread, so it needs the record of what came before.
        calls=[
            c for c in store.calls(parent.record, 0, at + 1) if c.step <= at or c.kind == "earlier"
        ],
        messages=[m for m in parent.messages if m.call.isdecimal() and int(m.call) <= at],
        events=[event for event in parent.events if event.step <= at],
    )
    if not store.create(
        record, history, first=partial(store.hold_family, run=parent.record)
    ).result():
        raise UsageError(f"There is already a run {record.id}.")
    return record
