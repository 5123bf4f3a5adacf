"""The first rows of a run, and whether a run that has its id already is the same one."""

import json
import secrets
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError
from agentrt.core.files import File, replace_files
from agentrt.core.secrets import clean, each_text, reveal, scrub, seal
from agentrt.core.settings import Settings
from agentrt.core.stored import checked_tags, untagged
from agentrt.core.text import one_line
from agentrt.core.values import Unstorable, plain
from agentrt.history.snapshot import Snapshot
from agentrt.runtime import registry
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.ids import checked_id, new_id
from agentrt.store.packing import sealing_packer
from agentrt.store.records import Batch, RunRecord, StepRecord
from agentrt.store.unpacking import Unpacker

LONGEST_GOAL = 100_000  # characters


def checked_goal(goal: str) -> str:
    if not goal.strip():
        raise UsageError("The goal is empty. Say what you want done.")
    _check_length(len(goal))
    return goal


def _check_typed(state: Any) -> None:
    """Its length is that of its text and its numbers. Files have limits of their own."""
    try:
        parts = [replace_files(plain(state))]
    except Unstorable as error:
        raise UsageError(f"The goal cannot be stored: {error}.") from None
    length = 0
    for part in parts:
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        elif part is not None:
            length += len(str(part))
    _check_length(length)


def _check_length(length: int) -> None:
    if length > LONGEST_GOAL:
        raise UsageError(
            f"The goal has {length:,} characters; the limit is {LONGEST_GOAL:,}. "
            "Put long material in files, and give the agent their folder."
        )


class NewRun:
    def __init__(
        self,
        machine: Definition[Any],
        goal: Any,
        run_id: str | None,
        tags: Mapping[str, str] | None = None,
        files: tuple[File, ...] = (),
        thread: str = "",
        previous: RunRecord | None = None,
        inherit_tags: bool = True,
    ) -> None:
        """`previous` is the latest run of the `thread`, if that has any."""
        goal = machine.accept(goal)
        if files and isinstance(goal, str) and not goal.strip():
            goal = " ".join(map(repr, files))
        self.machine, self._goal, self._files = machine, goal, files
        now, uid = time.time(), secrets.token_hex(8)
        family = previous.family if previous else uid
        if isinstance(goal, str):
            state, text = machine.begin(checked_goal(goal)), seal(goal, family)
        elif isinstance(goal, machine.state):
            _check_typed(goal)
            state, text = goal, one_line(seal(machine.goal_of(goal), family), 2000)
        else:
            raise UsageError(f"The goal must be text or a {machine.state.__name__}.")
        state, packer = machine.attach(state, files) if files else state, sealing_packer(family)
        self._tags = checked_tags(tags)
        inherited = json.loads(previous.tags) if previous and inherit_tags else {}
        packed, _ = Checkpoints(machine.state, packer).save(state)
        step = StepRecord(
            step=0, phase="start", next=machine.first, started=now, ended=now, state=packed
        )
        self.batch = Batch(values=(rows := packer.drain()), steps=[step])
        self.state = Unpacker(lambda _: rows).unpack(packed, partial(reveal, salt=family))
        self.record = RunRecord(
            id=new_id() if run_id is None else checked_id(run_id),
            generated=int(run_id is None),
            uid=uid,
            family=family,
            agent=machine.name,
            goal=text,
            settings="",
            edges=json.dumps(machine.edges),
            created=now,
            updated=now,
            phase=machine.first,
            cleans_up=int(machine.cleans_up),
            tags=json.dumps(inherited | self._tags),
            thread=(previous.thread or previous.id) if previous else thread,
            turn=previous.turn + 1 if previous else 0,
        )

    def require_same(self, earlier: Snapshot, settings: Settings, *, insist: bool) -> None:
        """`insist` says that the caller has named the agent, so only its name has to match."""
        exists, agent = f"Run {earlier.id} exists with", earlier.record.agent
        same_agent = agent == self.record.agent and (
            insist or registry.began(self.machine, earlier)
        )
        if not (same_agent and self._has_same_goal(earlier)):
            raise UsageError(
                f"{exists} another goal or agent ({agent}: {one_line(earlier.goal, 60)}). "
                "Choose another `id=`."
            )
        if not self._tags.items() <= earlier.tags.items():
            raise UsageError(f"{exists} other `tags=`. Choose another `id=`.")
        if self.record.thread not in ("", earlier.thread):
            raise UsageError(f"{exists} another `thread=`. Choose another `id=`.")
        if self._files and plain(self._files) != earlier.true_state(0).get("files"):
            raise UsageError(f"{exists} other `files=`. Choose another `id=`.")
        stored = settings.load(json.loads(earlier.record.settings))
        for name, option in settings.options().items():
            before, now = getattr(stored, name), getattr(settings, name)
            if option.identifies and before and now and before != now:
                raise UsageError(f"{exists} other `{name}=`. Choose another `id=`.")

    def _has_same_goal(self, earlier: Snapshot) -> bool:
        """Format 1 stored a goal scrubbed, and a state as plain data with credentials masked."""
        if isinstance(self._goal, str):
            goal = reveal(earlier.record.goal, earlier.record.family, strict=False)
            return goal in (self._goal, scrub(self._goal))
        return earlier.true_state(0) in (self.state, each_text(untagged(self.state), clean))
