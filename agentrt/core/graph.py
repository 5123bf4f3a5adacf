"""A machine's definition: its state type, and the table of which phase may follow which."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from enum import Enum
from typing import Any, Final, Generic, TypeVar

from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError, ChangedCode, UsageError

S = TypeVar("S")


class End(Enum):
    DONE = "done"


DONE: Final = End.DONE
Phase = Callable[[S, Context], Awaitable[tuple[Any, S]]]


def name_of(phase: object) -> str:
    """A phase may be given by name, which lets phases in separate files lead to each other."""
    return "done" if phase is DONE else str(getattr(phase, "__name__", phase))


class Graph(Generic[S]):
    def __init__(
        self,
        state: type[S],
        table: Mapping[Phase[S], Sequence[Phase[S] | End]],
        max_steps: int = 100,
    ) -> None:
        if not (isinstance(state, type) and dataclasses.is_dataclass(state)):
            raise UsageError(f"A machine's state must be a dataclass, not {state!r}.")
        self.state: type[S] = state
        self.max_steps = max_steps
        self.phases = {name_of(phase): phase for phase in table}
        self.edges = {name_of(phase): [name_of(to) for to in table[phase]] for phase in table}
        if not table or len(self.phases) < len(table) or "done" in self.phases:
            raise UsageError(
                "A machine needs phases, each with its own name, and none named 'done'."
            )
        for name, phase in self.phases.items():
            if not inspect.iscoroutinefunction(phase):
                raise UsageError(f"Phase {name} must be `async def {name}(state, ctx)`.")
            for target in self.edges[name]:
                if target != "done" and target not in self.phases:
                    raise UsageError(f"{name} leads to {target}, which has no row in the table.")

    @property
    def first(self) -> str:
        return next(iter(self.phases))

    def enter(self, phase: str, state: S, ctx: Context) -> Awaitable[tuple[Any, S]]:
        if phase not in self.phases:
            raise ChangedCode(
                f"The run is at phase '{phase}', but the code has only: {', '.join(self.phases)}."
            )
        return self.phases[phase](state, ctx)

    def leave(self, phase: str, returned: object) -> tuple[str, S]:
        """Check what a phase returned against the table."""
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise AgentrtError(f"Phase {phase} must return (next phase, new state).")
        target, state = name_of(returned[0]), returned[1]
        if target not in self.edges[phase]:
            allowed = ", ".join(self.edges[phase])
            raise AgentrtError(
                f"Illegal transition {phase} -> {target}. The table allows: {allowed}."
            )
        if not isinstance(state, self.state):
            raise AgentrtError(
                f"Phase {phase} returned a {type(state).__name__}, not a {self.state.__name__}."
            )
        return target, state

    def diagram(self) -> str:
        """The table as a Mermaid state diagram."""
        lines = ["stateDiagram-v2", f"    [*] --> {self.first}"]
        for phase, targets in self.edges.items():
            lines += [f"    {phase} --> {'[*]' if to == 'done' else to}" for to in targets]
        return "\n".join(lines)
