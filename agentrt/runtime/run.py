"""`Run`: a stored run as it was when last read, and what a person can do about it.

Reading a run needs none of its code, and this module imports nothing heavy.
"""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from agentrt import private
from agentrt.core.errors import StoreError, UsageError
from agentrt.core.secrets import scrub
from agentrt.core.settings import Settings
from agentrt.store.base import Store
from agentrt.store.opening import has_runs, open_store
from agentrt.store.records import (
    AnswerRecord,
    CallRecord,
    EventRecord,
    RunRecord,
    Status,
    StepRecord,
)

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine
    from agentrt.runtime.options import Options
    from agentrt.runtime.replay import Difference


@dataclass(frozen=True)
class Waiting:
    call: str
    reason: str  # approval, in_doubt, budget or question
    tool: str
    arguments: dict[str, Any]
    detail: str  # the diff or command to approve, the question, or why it waits


class Run:
    def __init__(
        self, store: Store, record: RunRecord, machine: "Machine[Any] | None" = None
    ) -> None:
        self.store, self._machine = store, machine
        self._given: Options = {}  # live objects from the call that returned this run
        self._read(record)

    def _read(self, record: RunRecord) -> None:
        for name, attribute in vars(Run).items():
            if isinstance(attribute, cached_property):
                vars(self).pop(name, None)
        self.alive = record.status != "done" and self.store.alive(record)
        if record.status == "running" and not self.alive:
            current = self.store.get(record.id)  # it may have finished since the record was read
            if current and current.uid == record.uid:
                record, self.alive = current, self.store.alive(current)
        self.record, self.id, self.goal = record, record.id, record.goal
        self.phase, self.error = record.phase, record.error
        self.status: Status = record.status
        if record.status in ("running", "interrupted") and not self.alive:
            # Temporal hands a run without an owner to the next free worker.
            self.status = "running" if self.settings.temporal else "interrupted"
        self.values = self.store.unpacker(record)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}{f': {self.error}' if self.error else ''}>"

    def refresh(self) -> "Run":
        record = self.store.get(self.id)
        if record is None:
            raise UsageError(f"Run {self.id} has been deleted.")
        self._read(record)
        return self

    # Reading

    @cached_property
    def settings(self) -> Settings:
        return Settings.load(json.loads(self.record.settings))

    @cached_property
    def result(self) -> dict[str, Any]:
        return self.values.unpack(self.record.result) or {}

    @cached_property
    def output(self) -> Any:
        output = self.result.get("output")
        return self._machine.restore(output) if self._machine and self.result else output

    @property
    def cut_short(self) -> str | None:
        """Why an agent had to answer before it had finished, if it did."""
        return self.result.get("cut_short") or None

    @property
    def citations(self) -> list[dict[str, Any]]:
        return list(self.result.get("citations", []))

    @property
    def usage(self) -> dict[str, Any]:
        """`reserved_*` is held for calls in flight or lost, and counts against the ceilings too."""
        record = self.record
        return {
            "input_tokens": record.input_tokens,
            "output_tokens": record.output_tokens,
            "cost_usd": None if record.unpriced else round(record.cost, 9),
            "cache_read_tokens": record.cache_read_tokens,
            "cache_write_tokens": record.cache_write_tokens,
            "reserved_tokens": record.held_tokens,
            "reserved_usd": round(record.held_cost, 9),
        }

    @cached_property
    def steps(self) -> list[StepRecord]:
        return self.store.steps(self.record, 1, self.record.step)

    @cached_property
    def calls(self) -> list[CallRecord]:
        return self.store.calls(self.record)

    @cached_property
    def events(self) -> list[EventRecord]:
        return self.store.events(self.record)

    def checkpoint(self, step: int) -> StepRecord:
        if not 0 <= step <= self.record.step:
            raise UsageError(f"Run {self.id} has checkpoints 0 to {self.record.step}, not {step}.")
        return self.store.steps(self.record, step, step)[0]

    def state(self, step: int | None = None) -> dict[str, Any]:
        """The state after a step, by default the last, as plain data."""
        return dict(
            self.values.unpack(self.checkpoint(self.record.step if step is None else step).state)
        )

    @cached_property
    def open_calls(self) -> list[CallRecord]:
        over = self.status in ("done", "cancelled")
        return [] if over else self.store.calls(self.record, self.record.step + 1)

    @cached_property
    def _unanswered(self) -> list[tuple[CallRecord, str]]:
        answered = (
            {(a.call, a.digest, a.attempts) for a in self.store.answers(self.record)}
            if self.open_calls
            else set()
        )
        found = []
        for call in self.open_calls:
            lost = call.status == "started" and not call.idempotent and not self.alive
            reason = "in_doubt" if lost else call.reason if call.status == "waiting" else ""
            if reason == "budget" or (
                reason and (call.id, call.digest, _turn(call, reason)) not in answered
            ):
                found.append((call, reason))
        return found

    @cached_property
    def waiting(self) -> list[Waiting]:
        return [
            Waiting(
                call.id,
                reason,
                call.name,
                {} if call.kind == "model" else self.values.unpack(call.request),
                call.note
                if call.status == "waiting"
                else "The run stopped while this call was in flight.",
            )
            for call, reason in self._unanswered
        ]

    @property
    def report_path(self) -> Path | None:
        return self.store.folder / self.id / "report.md" if self.result.get("report") else None

    def with_report(self) -> "Run":
        """Write the report's file if it is missing. The database holds the original."""
        path = self.report_path
        if path and not path.exists():
            try:
                private.write(
                    private.folder(path.parent) / path.name, self.result["output"].encode()
                )
            except OSError as error:
                raise StoreError(
                    f"{path} cannot be written: {error.strerror}. The report is safe: agentrt resume {self.id}"
                ) from None
        return self

    def summary(self) -> dict[str, Any]:
        return {
            "run_id": self.id,
            "status": self.status,
            "phase": self.phase,
            "agent": self.record.agent,
            "goal": self.goal,
            "created": self.record.created,
            "error": self.error,
            "usage": self.usage,
        }

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.summary() | {
            "output": self.result.get("output"),
            "cut_short": self.cut_short,
            "steps": [{"step": step.step, "phase": step.phase} for step in self.steps],
            "waiting": [asdict(waiting) for waiting in self.waiting],
            "citations": self.citations,
            "removed": self.result.get("removed", []),
        }

    # Answering. These record the answer; `resume` carries on.

    def approve(self, call: str | None = None) -> "Run":
        return self._answer(call, ("approval",), "approve")

    def deny(self, call: str | None = None, reason: str = "") -> "Run":
        return self._answer(call, ("approval", "question"), "deny", reason)

    def resolve(
        self,
        call: str | None = None,
        *,
        result: Any = None,
        retry: bool = False,
        fail: str | None = None,
    ) -> "Run":
        """Settle a call in doubt, or answer a question with `result`."""
        if (result is not None) + retry + (fail is not None) != 1:
            raise UsageError("Give exactly one of --result, --retry and --fail.")
        if retry:
            return self._answer(call, ("in_doubt",), "retry")
        if fail is not None:
            return self._answer(call, ("in_doubt", "question"), "fail", fail)
        text = result if isinstance(result, str) else json.dumps(result)
        return self._answer(call, ("in_doubt", "question", "proposal"), "result", text)

    def _answer(
        self, call_id: str | None, reasons: tuple[str, ...], verdict: Any, text: str = ""
    ) -> "Run":
        pending = [
            (c, reason) for c, reason in self.refresh()._unanswered if call_id in (None, c.id)
        ]
        fitting = [
            (c, r)
            for c, r in pending
            if r in reasons or (c.kind == "ask" and "proposal" in reasons)
        ]
        if len(fitting) != 1:
            others = ", ".join(f"{c.id} ({c.name}: {reason})" for c, reason in self._unanswered)
            problem = (
                "has several such calls; name one"
                if fitting
                else f"has no call {call_id + ' ' if call_id else ''}to {verdict if verdict in ('approve', 'deny') else 'resolve'}"
            )
            raise UsageError(f"Run {self.id} {problem}. Waiting: {others or 'nothing'}.")
        call, reason = fitting[0]
        answer = AnswerRecord(
            call=call.id,
            digest=call.digest,
            attempts=_turn(call, reason),
            verdict=verdict,
            text=scrub(text),
            at=time.time(),
        )
        self.store.answer(self.record, answer).result()
        return self._wake()

    def _wake(self) -> "Run":
        if self.settings.temporal:
            with suppress(ImportError):  # the run also looks for news by itself, less promptly
                import_module("agentrt.cluster.client").wake(self)
        return self.refresh()

    # Everything else

    def resume(self, **options: "Unpack[Options]") -> "Run":
        from agentrt.runtime.blocking import wait_for

        return wait_for(self.aresume(**options))

    async def aresume(self, **options: "Unpack[Options]") -> "Run":
        from agentrt.runtime import launching

        given: Options = {**self._given, **options}
        machine = None if given.get("agent") else self._machine
        after = await launching.resume(machine, self.store, self.refresh().record, given)
        self._machine = after._machine
        self._read(after.record)
        return self.remembering(given)

    def remembering(self, options: "Options") -> "Run":
        """Keep the options that cannot be stored, for this object's own `resume`."""
        live = {
            k: v
            for k, v in options.items()
            if k in ("search", "observer", "base_url", "searxng")
            or (k == "model" and not isinstance(v, str))
        }
        self._given = live  # type: ignore[assignment]
        return self

    def cancel(self) -> "Run":
        self.store.cancel(self.record).result()
        return self._wake()

    def delete(self) -> None:
        """Remove the run, its folder and what was remembered from it."""
        from agentrt.sources.memory import forget_run

        self.store.delete(self.record).result()
        shutil.rmtree(self.store.folder / self.id, ignore_errors=True)
        forget_run(self.store.folder, self.id)
        self.store.shrink()

    def fork(
        self,
        at: int,
        *,
        state: dict[str, Any] | None = None,
        id: str | None = None,
        **options: "Unpack[Options]",
    ) -> "Run":
        """A new run from the checkpoint after step `at`, with these fields changed."""
        from agentrt.runtime.fork import fork

        given: Options = {**self._given, **options}
        return Run(
            self.store, fork(self, self._machine, at, state or {}, id, given), self._machine
        ).remembering(given)

    def replay(self, machine: "Machine[Any] | None" = None) -> "Difference | None":
        """Run today's code against this record, and give the first difference if there is one."""
        from agentrt.runtime.replay import replay

        return replay(self, machine or self._machine)

    def export(self, path: str | Path) -> None:
        from agentrt.runtime.archive import export_run

        export_run(self, Path(path))


def _turn(call: CallRecord, reason: str) -> int:
    """A doubt is about one attempt. An approval or an answer comes before any."""
    return call.attempts if reason == "in_doubt" else 0


def open_run(run: str, *, runs_dir: str | Path | None = None) -> Run:
    """The run with this id or unique prefix, or the newest for "last"."""
    store = open_store(runs_dir, create=False)
    return Run(store, store.find(run))


def list_runs(limit: int = 50, *, runs_dir: str | Path | None = None) -> list[Run]:
    """The newest runs first."""
    if not has_runs(runs_dir):
        return []
    store = open_store(runs_dir)
    return [Run(store, record) for record in store.runs(limit)]
