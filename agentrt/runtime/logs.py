"""A line for each start, stop and failure of a run, on the logger `agentrt.runs`.

Each record also has `run_id`, `agent` and `status`, for a formatter that writes JSON.
"""

import logging

from agentrt.core.text import printable
from agentrt.store.records import RunRecord

log = logging.getLogger("agentrt.runs")
log.addHandler(logging.NullHandler())  # or Python would print failures that a caller is handling


def started(run: RunRecord, before: RunRecord | None) -> None:
    if before and before.status == "running":
        say(run, logging.WARNING, f"resumed: {before.owner} ended without saving")
    else:
        say(run, logging.INFO, "resumed" if before and before.owner else "started")


def stopped(run: RunRecord, unsaved: Exception | None) -> None:
    if unsaved:
        say(run, logging.ERROR, f"stopped without saving: {unsaved}")
    elif run.status == "failed":
        say(run, logging.ERROR, f"failed: {run.error}")
    else:
        say(run, logging.INFO, "handed on" if run.is_ready(run.updated) else run.status)


def say(run: RunRecord, level: int, what: str) -> None:
    if log.isEnabledFor(level):
        extra = {"run_id": run.id, "agent": run.agent, "status": run.status}
        log.log(level, "Run %s %s", run.id, printable(" ".join(what.splitlines())), extra=extra)
