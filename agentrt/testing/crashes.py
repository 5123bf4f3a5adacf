"""Crashes a run at every one of its commits, resumes it, and compares it with one left alone."""

import asyncio
import copy
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.secrets import masked, reveal
from agentrt.history import answers
from agentrt.history.diff import diff
from agentrt.history.observer import Observer
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.machine import Machine
from agentrt.runtime import claims
from agentrt.runtime.driver import Driver
from agentrt.runtime.options import Options
from agentrt.runtime.run import Run
from agentrt.runtime.runtime import default as runtime
from agentrt.store.base import Store
from agentrt.store.factory import new_store
from agentrt.store.ids import new_id
from agentrt.store.records import CallRecord, RunRecord, Verdict
from agentrt.store.writer import Job

MODES = ("dies before", "dies after", "freezes before")
LONGEST_WAIT = 5  # seconds, for a deadline
Answer = Callable[[Run, Waiting], object]


@dataclass
class CrashReport:
    """True if no crash made a difference, so it can be asserted."""

    crashes: int = 0
    problems: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.problems


def crash_everywhere(
    machine: Machine[Any],
    goal: Any,
    /,
    *,
    seed: int = 0,
    answer: Answer = lambda run, waiting: waiting.needs_person and run.approve(waiting.call),
    reset: Callable[[], object] = lambda: None,
    effects: Callable[[], object] = lambda: None,
    database_url: str = "",
    **options: Any,
) -> CrashReport:
    """At each commit the process dies just before it, dies just after it, and freezes until
    another has finished the run. Your tools really run, many times, so give them fakes.

    seed: shuffles the order in which parallel calls finish.
    answer: deals with an approval, a question or a wait for a message; if it does nothing, a
        deadline is waited out. Calls in doubt are resolved truthfully.
    reset, effects: put your fakes back before each trial, and say what is in them after it.
    """
    report = CrashReport()
    with TemporaryDirectory() as folder:
        store = new_store(Path(folder).resolve(), database_url)
        store.is_simulated = True

        def trial(mode: str, commit: int, baseline: "_Trial | None") -> _Trial:
            reset()
            one = _Trial(
                machine,
                goal,
                store,
                options,
                answer,
                random.Random(f"{seed} {mode} {commit}"),
                baseline,
            )
            one.play(mode, commit)
            one.outcome["effects"] = repr(effects())
            return one

        baseline = trial("", 0, None)
        if baseline.outcome["status"] not in ("done", "cancelled"):
            raise UsageError(
                f"Even with no crash the run ends {baseline.outcome['status']}: "
                f"{baseline.outcome['error']}"
            )
        for mode in MODES:
            for commit in count(1):
                crashed = trial(mode, commit, baseline)
                if crashed.commits < commit:
                    break
                report.crashes += 1
                report.problems += [
                    f"If it {mode} commit {commit}: {problem}" for problem in crashed.problems()
                ]
    return report


class _Crash(AgentrtError):
    pass


class _OfChild(Observer):
    """Shows a child's calls to the trial, under the ids by which its parent lists them."""

    def __init__(self, parent: Observer, call: CallRecord) -> None:
        self._parent, self._id = parent, call.id

    async def performing(self, call: CallRecord) -> None:
        await self._parent.performing(replace(call, id=f"{self._id}/{call.id}"))

    def of_child(self, call: CallRecord) -> Observer:
        return _OfChild(self, call)


def _calls(run: Snapshot, above: str = "") -> Iterator[tuple[str, Snapshot, CallRecord]]:
    yield from ((above + call.id, run, call) for call in run.calls)
    for child in run.children:
        yield from _calls(child, f"{above}{child.record.called_by.partition(' ')[0]}/")


class _Trial(Observer):
    def __init__(
        self,
        agent: Machine[Any],
        goal: Any,
        store: Store,
        options: Options,
        answer: Answer,
        dice: random.Random,
        baseline: "_Trial | None",
    ) -> None:
        self._agent, self._goal, self._store, self._answer, self._dice = (
            agent,
            goal,
            store,
            answer,
            dice,
        )
        self._options: Options = {**options, "observer": self}
        self._baseline, self._id = baseline, new_id()
        self._performed: set[tuple[str, int]] = set()
        self._ruled_out: set[tuple[str, int]] = set()  # attempts that a person said never happened
        self._finished: set[str] = set()  # at the moment of the crash
        self._repeated: list[str] = []
        self._effects: Counter[str] = Counter()
        self._named: dict[str, str] = {}
        self._history = 0
        self.commits = 0
        self.outcome: dict[str, Any] = {}

    async def performing(self, call: CallRecord) -> None:
        await asyncio.sleep(self._dice.random() / 500)
        if (call.id, call.attempts) in self._ruled_out:
            raise asyncio.CancelledError
        self._performed.add((call.id, call.attempts))
        if call.id in self._finished:
            self._repeated.append(f"call {call.id}, {call.name}, had finished and was made again")
        if not call.idempotent:
            self._effects[call.digest] += 1
            self._named[call.digest] = f"{call.name} {masked(call.request)}"

    def of_child(self, call: CallRecord) -> Observer:
        return _OfChild(self, call)

    def play(self, mode: str, commit: int) -> None:
        def write(job: Job, *, here: bool = False) -> Future[Any]:
            self.commits += 1
            if self.commits == commit and mode == "freezes before":
                self._take_over()
            if not mode.startswith("dies") or self.commits < commit:
                return self._store.write(job, here=here)
            if self.commits == commit and mode == "dies after":
                self._store.write(job).exception()
            (crashed := Future[Any]()).set_exception(_Crash("crashed"))
            return crashed

        doomed = copy.copy(self._store)
        doomed.write = write  # type: ignore[method-assign]
        with suppress(AgentrtError):
            self._finish(doomed)
        self._note_finished()
        self.run = self._finish(self._store)
        self.outcome = {
            "status": self.run.status,
            "error": self.run.error,
            "result": self.run.result,
        }
        if self._history and self._history != self._rows():
            self._repeated.append("the frozen owner wrote to the run after it woke")

    def problems(self) -> list[str]:
        assert self._baseline
        more = self._effects - self._baseline._effects
        found = self._repeated + [f"a side effect was repeated: {self._named[one]}" for one in more]
        if self.outcome != self._baseline.outcome:
            found.append(f"the outcome changed:\n{diff(self._baseline.outcome, self.outcome)}")
        return found

    def ending_of(self, call_id: str) -> tuple[Verdict, str]:
        """What a person who knew the truth would say of that call."""
        found = ((run, call) for path, run, call in _calls(self.run) if path == call_id)
        run, call = next(found, (self.run, None))
        true = partial(reveal, salt=run.record.family)
        if call and call.error is not None:
            return "fail", true(call.error)
        result = run.values.unpack(call.result, true) if call else ""
        return "stored", json.dumps(result, ensure_ascii=False)

    def _finish(self, store: Store) -> Run:
        while True:
            launch = runtime.launch(store, self._agent, self._goal, self._id, self._options)
            run = runtime.loop.run(launch)
            if not self._answer_all(
                Run(runtime, self._store, run.record, self._agent, self._options)
            ):
                return run

    def _take_over(self) -> None:
        """Take the run from an owner that still holds its lock, as a worker does."""

        async def steal(record: RunRecord) -> None:
            agent, options = self._agent, self._options
            settings = runtime.settings_for(Snapshot(self._store, record), agent, options)
            settings, policy = await claims.prepare(agent, settings, record), claims.Policy([self])
            claim = await claims.take_over(self._store, record, agent, settings, policy, steal=True)
            await Driver(claim).drive()

        if run := self._store.get(self._id):
            self._note_finished()
            runtime.loop.run(steal(run))
            self._finish(self._store)
            self._history = self._rows()

    def _rows(self) -> int:
        run = Snapshot(self._store, self._store.find(self._id))
        return hash(repr((run.steps, [call for _, _, call in _calls(run)], run.record.status)))

    def _note_finished(self) -> None:
        if run := self._store.get(self._id):
            calls = _calls(Snapshot(self._store, run))
            self._finished |= {path for path, _, call in calls if call.finished}

    def _answer_all(self, run: Run) -> bool:
        """Whether the run can go on."""
        if run.record.status != "waiting":
            return False
        for blocked, waiting in list(zip(run.blocked, run.waiting, strict=False)):
            attempt = blocked.path, blocked.call.attempts
            if waiting.reason in ("budget", "timer") or waiting not in run.refresh().waiting:
                continue
            if waiting.reason != "in_doubt":
                self._answer(run, waiting)
            elif attempt not in self._performed:
                self._ruled_out.add(attempt)
                run.resolve(waiting.call, retry=True)
            elif self._baseline:
                answers.record(blocked, "", *self._baseline.ending_of(blocked.path))
        record = run.refresh().record
        if 0 < (seconds := record.wake_at - time.time()) < LONGEST_WAIT:
            time.sleep(seconds)
        return record.status != "waiting" or record.is_ready(time.time())
