"""`Run`: a stored run, and what a person can do about it."""

import shutil
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from agentrt.core.errors import UsageError
from agentrt.core.secrets import seal
from agentrt.runtime.answers import checked_result
from agentrt.runtime.snapshot import Snapshot, turn_of
from agentrt.store.base import Store
from agentrt.store.opening import has_runs, open_store
from agentrt.store.records import (
    AnswerRecord,
    CallRecord,
    RunRecord,
    Verdict,
)

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine
    from agentrt.runtime.options import Options
    from agentrt.runtime.replay import Difference


class Run(Snapshot):
    def __init__(
        self, store: Store, record: RunRecord, machine: "Machine[Any] | None" = None
    ) -> None:
        super().__init__(store, record, machine)
        self._given: Options = {}  # live objects from the call that returned this run

    # Answering. These record the answer; `resume` carries on.

    def approve(self, call: str | None = None) -> "Run":
        found, reason = self._waiting_call(call, "approve", ("approval",))
        return self.record_answer(found, reason, "approve")

    def deny(self, call: str | None = None, reason: str = "") -> "Run":
        found, why = self._waiting_call(call, "deny", ("approval", "question"))
        return self.record_answer(found, why, "deny", reason)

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
            return self.record_answer(*self._waiting_call(call, "resolve", ("in_doubt",)), "retry")
        if fail is not None:
            found, reason = self._waiting_call(call, "resolve", ("in_doubt", "question"))
            return self.record_answer(found, reason, "fail", fail)
        found, reason = self._waiting_call(call, "resolve", ("in_doubt", "question", "proposal"))
        return self.record_answer(found, reason, *checked_result(found, result))

    def _waiting_call(
        self, call_id: str | None, verb: str, reasons: tuple[str, ...]
    ) -> tuple[CallRecord, str]:
        pending = self.refresh().unanswered
        if verb == "deny" and self.status == "failed":
            pending = pending + [(c, "approval") for c in self.open_calls if self._unused(c)]
        fitting = [
            (call, reason)
            for call, reason in pending
            if call_id in (None, call.id)
            and (reason in reasons or (call.kind == "ask" and "proposal" in reasons))
        ]
        if len(fitting) != 1:
            others = ", ".join(f"{c.id} ({c.name}: {reason})" for c, reason in pending)
            lacks = " ".join(filter(None, ("has no call", call_id, "to", verb)))
            problem = "has several such calls; name one" if fitting else lacks
            raise UsageError(f"Run {self.id} {problem}. Waiting: {others or 'nothing'}.")
        return fitting[0]

    def _unused(self, call: CallRecord) -> AnswerRecord | None:
        """The approval of a call that the run failed before starting. It may be taken back."""
        answer = self.answers.get((call.id, call.digest, 0))
        stuck = self.status == "failed" and (call.status, call.reason) == ("waiting", "approval")
        return answer if stuck and answer and answer.verdict == "approve" else None

    def record_answer(
        self, call: CallRecord, reason: str, verdict: Verdict, text: str = ""
    ) -> "Run":
        answer = AnswerRecord(
            call=call.id,
            digest=call.digest,
            attempts=turn_of(call, reason),
            verdict=verdict,
            # An approval is of what was shown.
            text=call.note if verdict == "approve" else seal(text, self.record.family),
            at=time.time(),
        )
        self.store.answer(self.record, answer, self._unused(call)).result()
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
            if k in ("search", "observer", "base_url", "searxng", "proxy", "headers", "extra_body")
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


def open_run(run: str, *, runs_dir: str | Path | None = None) -> Run:
    """The run with exactly this id, or the newest for "last"."""
    store = open_store(runs_dir, create=False)
    return Run(store, store.find(run))


def list_runs(limit: int = 50, *, runs_dir: str | Path | None = None) -> list[Run]:
    """The newest runs first."""
    if not has_runs(runs_dir):
        return []
    store = open_store(runs_dir)
    return [Run(store, record) for record in store.runs(limit)]
