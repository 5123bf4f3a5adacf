"""Our side of Pydantic AI's conformance suites."""

import sqlite3
from contextlib import closing

from pydantic_ai.durable_exec.conformance import EngineRun

from agentrt.integrations.pydantic_ai import Durability, durable


class Engine:
    name = "agentrt"

    def __init__(self):
        self._agents = {}

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        run = await (machine := durable(agent)).arun(prompt)
        self._agents[run.id] = machine, run
        return _recorded(run)

    async def recover(self, run, *, after=None):
        """As if the process had died before the step's checkpoint, or after so many calls."""
        machine, stored = self._agents[run.id]
        key, lost = stored.record.key, _units(stored.refresh())[after:] if after else []
        with closing(sqlite3.connect("runs/agentrt.db")) as db, db:
            db.execute("DELETE FROM step WHERE run = ? AND step > 0", [key])
            db.executemany(
                "DELETE FROM call WHERE run = ? AND id = ?", [(key, call.id) for call in lost]
            )
            db.execute(
                "UPDATE run SET status = 'interrupted', step = 0, phase = 'running', "
                "result = NULL WHERE key = ?",
                [key],
            )
        return _recorded(await machine.aresume(run.id))


def _units(run):
    return sorted(run.calls, key=lambda call: call.last_change)


def _recorded(run):
    calls = [call for call in _units(run) if call.kind in ("model", "tool")]
    return EngineRun(
        run.id,
        run.output if run.status == "done" else RuntimeError(run.error or run.waiting),
        [call.name for call in calls if call.status == "done"],
        failed=[call.name for call in calls if call.status == "failed"],
    )
