"""The ledger of a run and its children, which decides whether a side effect may be asked for again.

An effect is taken to have happened unless it is known not to have. A call that means the same as
such an effect goes to a person, with three exceptions:
- Its tool has `repeats=True`.
- Code asks for it, and that code knows of the earlier one. It does not if the earlier one is still
  under way, or failed, or is an *orphan*: one that was followed by a failure or a missed
  deadline, as in a loop that retries, or that was made by a child run which failed.
- A sub-agent that failed is given the same task, and asks for its orphans in order. It then gets
  their recorded results.

Order is that of the program and never of the clock, so that a crash cannot change an answer.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentrt.core.calls import ToolCall
from agentrt.core.stored import place
from agentrt.store.records import ECHOED, CallRecord, RunRecord

# A call's place among all the runs: (0, step, 0, position, branch, position, ...), and so on
# into a child run. Each odd item counts what happens in turn, and each even one what runs beside.
Path = tuple[int, ...]
NO_TASK = "-"  # as `CallRecord.orphaned`, for an orphan that is no sub-agent's


@dataclass(eq=False)
class Entry:
    path: Path
    run: str  # its run's id
    record: CallRecord
    is_open: bool = False  # its outcome has yet to reach the phase
    is_abandoned: bool = False  # an orphan by a failure in another step or run than its own

    @property
    def is_orphan(self) -> bool:
        return bool(self.record.orphaned) or self.is_abandoned

    @property
    def may_have_failed_after_acting(self) -> bool:
        is_unfinished = self.record.status != "done" and self.record.attempts > 0
        return is_unfinished and not (self.is_open or self.record.had_no_effect)


class Repeat(NamedTuple):
    """An earlier effect that a call asks for again."""

    entry: Entry
    is_echo: bool = False  # the call is to get that effect's result, and no person is asked

    def described(self, run: RunRecord) -> str:
        entry = self.entry
        call = f"call {entry.record.id}" + ("" if entry.run == run.id else f" of run {entry.run}")
        if entry.may_have_failed_after_acting:
            return f"{call}, which failed but may have acted"
        if entry.record.orphaned not in ("", NO_TASK):
            return f"{call}, which a sub-agent made before it failed"
        if entry.is_orphan:
            return f"{call}, which was made before something failed or was cancelled"
        return call


class Ledger:
    def __init__(self) -> None:
        self.lock = threading.Lock()  # since a tool reads its key on a thread of its own
        self._entries: dict[tuple[Path, str], Entry] = {}  # by path and digest
        self._alike: dict[str, dict[Entry, None]] = defaultdict(dict)  # by fingerprint
        self._suspects: dict[str, dict[Entry, None]] = defaultdict(dict)  # those not known to code
        self._below: dict[Path, list[Entry]] = defaultdict(list)  # by a step, or a child's call
        self._tasks: dict[str, dict[Entry, None]] = defaultdict(dict)  # sub-agents' orphans
        self._echoes: dict[Path, Path] = {}  # from an orphan to the call that got its result
        self._abandoned: dict[Path, int] = {}  # by run: the step before which all are orphans

    def load(
        self,
        runs: Sequence[tuple[int, int, str, str, int | None]],
        calls: Iterable[tuple[int, CallRecord]],
    ) -> None:
        """Fill it from the rows that `Store.effects` gives."""
        above: dict[int, list[Path]] = {}
        names = {}
        for key, caller, called_by, names[key], _ in runs:  # each comes after its parent
            lineage = above.get(caller)
            above[key] = [] if lineage is None else [*lineage, path_of(lineage, called_by)]
        rows = sorted(calls, key=lambda row: path_of(above[row[0]], row[1].id))
        for entry in [self.enter(above[key], names[key], one) for key, one in rows]:
            self.update(entry)
        for key, *_, last_setback in runs:
            self.abandon_steps(above[key], last_setback or 0)

    def enter(self, above: list[Path], run: str, record: CallRecord) -> Entry:
        """Add a call, or find it again. `above` has the calls of the runs that it is inside."""
        path = path_of(above, record.id)
        if not (entry := self._entries.get((path, record.digest))):
            entry = self._entries[path, record.digest] = Entry(path, run, record)
            runs = [(), *above]
            for ancestor in (*above, *(path[: len(one) + 2] for one in runs)):
                self._below[ancestor].append(entry)
        entry.record = record
        for key in _keys(record):
            self._alike[key][entry] = None
        return entry

    def update(self, entry: Entry) -> None:
        """Take note of how a call has ended, or that it has become an orphan."""
        record = entry.record
        if record.kind == "run":
            if record.finished and (record.status != "done" or record.orphaned):
                self._abandon(self._below.get(entry.path, ()))
            return
        if record.reason == ECHOED:
            self._echoes[_sibling(entry, record.note)] = entry.path
        if record.orphaned not in ("", NO_TASK):
            self._tasks[record.orphaned][entry] = None
        for key in _keys(record):
            if entry.is_orphan or entry.may_have_failed_after_acting:
                self._suspects[key][entry] = None
            self._alike[key][entry] = None

    def _abandon(self, entries: Iterable[Entry]) -> None:
        """Make orphans of calls whose own rows cannot say so."""
        for entry in entries:
            if entry.record.kind == "tool":
                entry.is_abandoned = True
                self.update(entry)

    def abandon_steps(self, above: list[Path], step: int) -> bool:
        """Make orphans of a run's calls before a step with a failure, and say if it had any."""
        run = above[-1] if above else ()
        first = self._abandoned.get(run, 0)
        self._abandoned[run] = max(first, step)
        entries = [one for at in range(first, step) for one in self._below.get((*run, 0, at), ())]
        self._abandon(entries)
        return bool(entries)

    def judge(self, new: Entry, call: ToolCall, *, cleaning_up: bool) -> Repeat | None:
        """Return the earlier effect that a call repeats, unless the call may simply be made."""
        if call.tool.repeats is True:
            return None
        if call.by_model and (orphan := self._echoed_by(new, call.delegation)):
            self._echoes[orphan.path] = new.path
            return Repeat(orphan, is_echo=True)
        for key in (*_keys(new.record), new.record.digest):
            if call.by_model:
                found = next(_others(reversed(self._alike[key]), new), None)
            else:
                found = self._unknown_to_code(key, new, cleaning_up)
            if found:
                return Repeat(found)
        return None

    def _unknown_to_code(self, key: str, new: Entry, cleaning_up: bool) -> Entry | None:
        """A clean-up, such as setting a status back, is the same after a failure as before it."""
        latest = next(_others(reversed(self._alike[key]), new), None)
        if not latest:
            return None
        if latest.is_open and precedes(latest.path, new.path) and not cleaning_up:
            return latest
        is_known = latest.record.status == "done" and not latest.is_orphan
        for suspect in _others(reversed(self._suspects[key]), new):
            if is_known and precedes(suspect.path, latest.path):  # a person has seen to it
                continue
            is_retried = suspect.is_orphan and precedes(suspect.path, new.path) and not cleaning_up
            if is_retried or suspect.may_have_failed_after_acting:
                return suspect
        return None

    def _echoed_by(self, new: Entry, task: str) -> Entry | None:
        """Return the next orphan of this task, if the call is for it and nothing came between."""
        left = (
            one
            for one in self._tasks.get(task, ())
            if self._echoes.get(one.path, new.path) == new.path and precedes(one.path, new.path)
        )
        orphan = min(left, key=lambda one: one.path, default=None)
        if not (
            orphan and orphan.run == new.run and {*_keys(orphan.record)} & {*_keys(new.record)}
        ):
            return None
        between = (
            one
            for one in _others(self._entries.values(), new)
            if precedes(orphan.path, one.path) and precedes(one.path, new.path)
        )
        is_same_task = (
            one.record.orphaned == task or one.path in self._echoes.values() for one in between
        )
        return orphan if all(is_same_task) else None


def path_of(above: list[Path], call_id: str) -> Path:
    step, *rest = place(call_id.partition(" ")[0])
    return (*(above[-1] if above else ()), 0, step, 0, *rest)


def _sibling(entry: Entry, call_id: str) -> Path:
    """Return the path of another call of the same run."""
    return path_of([entry.path[: -len(path_of([], entry.record.id))]], call_id)


def precedes(one: Path, other: Path) -> bool:
    fork = next(
        (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), 0
    )
    return fork % 2 == 1 and one[fork] < other[fork]


def _keys(record: CallRecord) -> list[str]:
    """The digest is all that a call has if it was stored before format 4."""
    return (record.effect.split() or [record.digest]) if record.kind == "tool" else []


def _others(entries: Iterable[Entry], new: Entry) -> Iterator[Entry]:
    return (one for one in entries if one is not new and not one.record.had_no_effect)
