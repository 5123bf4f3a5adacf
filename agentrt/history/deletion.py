"""Removes runs, with their folders and all that was kept from them."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentrt.core.errors import NotOwner, UsageError
from agentrt.history.listing import PAGE, Age, records, time_of
from agentrt.history.snapshot import Snapshot
from agentrt.sources.memory import forget_runs
from agentrt.store import removal
from agentrt.store.base import Store
from agentrt.store.records import RunRecord


def delete_run(run: Snapshot) -> None:
    while run.store.is_being_released(run.record):
        time.sleep(0.02)
    _delete(run.store, [run.record])
    run.store.shrink()


def prune(store: Store, older_than: Age, dry_run: bool) -> list[str]:
    """The ids of those that were done or cancelled before then. A failed run may yet resume."""
    before = time_of(older_than)
    old = "status IN ('done', 'cancelled') AND updated < ? AND cancelling < ?"
    runs = list(records(store, [(old, [before, before])]))
    if dry_run or not runs:
        return [run.id for run in runs]
    gone = []
    runs.sort(key=lambda run: run.family)  # so that shared values are looked through only once
    for start in range(0, len(runs), PAGE):  # in short transactions, between those of live runs
        try:
            gone += _delete(store, runs[start : start + PAGE])
        except (NotOwner, UsageError):  # one is still held, or has just been deleted
            for run in runs[start : start + PAGE]:
                with suppress(NotOwner, UsageError):
                    gone += _delete(store, [run])
    store.shrink()
    return gone


def _delete(store: Store, runs: Sequence[RunRecord]) -> list[str]:
    ids = [run.id for run in removal.delete(store, runs).result()]
    for run_id in ids:
        _remove_files(store.folder / run_id)
    forget_runs(store.folder, ids)
    return [run.id for run in runs]


def _remove_files(folder: Path) -> None:
    """Only those that a run writes, since the user may have had a folder of the same name."""
    for name in ("workspace", "earlier"):
        shutil.rmtree(folder / name, ignore_errors=True)
    with suppress(OSError):
        (folder / "report.md").unlink(missing_ok=True)
        folder.rmdir()
