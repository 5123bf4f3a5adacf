"""All that the runtime knows of a machine: its state, its table of phases, and a few hooks."""

import dataclasses
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from typing import Any, Final, Generic, NamedTuple, cast, get_type_hints

from typing_extensions import TypeVar

from agentrt.core.context import Context
from agentrt.core.errors import AgentrtError, ChangedCode, UsageError
from agentrt.core.files import File
from agentrt.core.messages import Model
from agentrt.core.settings import Settings
from agentrt.core.signature import hints
from agentrt.core.tuning import hold_credentials, tuning
from agentrt.core.values import plain

S = TypeVar("S")
R = TypeVar("R", default=Any)  # of the output


class End(Enum):
    DONE = "done"


DONE: Final = End.DONE
Phase = Callable[[S, Context], Awaitable[tuple[Any, S]]]


def name_of(phase: object) -> str:
    """A phase may be given by name, which lets phases in separate files lead to each other."""
    return "done" if phase is DONE else str(getattr(phase, "__name__", phase))


class Origin(NamedTuple):
    """What a stored run shows of the machine that began it."""

    phases: set[str]
    request: dict[str, Any] | None  # the first that it made of a model


class Definition(Generic[S, R]):
    settings: type[Settings] = Settings
    default_name = ""
    cleans_up = True  # whether a phase may have calls to make when its run is cancelled
    listens = False  # whether `hear` takes the messages that have no topic
    needs_deps = False
    is_built_in = False  # its phases are our own code, which need not be watched call by call

    def __init__(
        self,
        state: type[S],
        table: Mapping[Phase[S], Sequence[Phase[S] | End]],
        *,
        max_steps: int = 100,
        output: str | Callable[[S], R] | None = None,
        migrate: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        name: str = "",
        model: str | Model | None = None,
        models: Mapping[str, str | Model] | None = None,
        temperature: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        deps: Any = None,
    ) -> None:
        if not (isinstance(state, type) and dataclasses.is_dataclass(state)):
            raise UsageError(f"A machine's state must be a dataclass, not {state!r}.")
        self.state: type[S] = state
        self.name, self.is_named = name or self.default_name or state.__name__, bool(name)
        self.max_steps, self.migrate, self.deps = max_steps, migrate, deps
        self.model, self.models = model, dict(models or {})
        self.tuning = tuning(temperature, extra_body, headers)
        self._credentials = hold_credentials(self.tuning)
        self.phases = {name_of(phase): phase for phase in table}
        self.edges = {name_of(phase): [name_of(to) for to in table[phase]] for phase in table}
        self._check_table(len(table))
        self._check_phases(self.models)
        self._fields = [field.name for field in dataclasses.fields(state)]
        if output is None and "output" in self._fields:
            output = "output"
        if isinstance(output, str) and not (output in self._fields or hasattr(state, output)):
            raise UsageError(f"output='{output}' is not a field of {state.__name__}.")
        self._output = attrgetter(output) if isinstance(output, str) else output
        self._given_output = output
        self.namespaces = self._callers()

    def _callers(self) -> list[dict[str, Any]]:
        """The globals of the modules that are making this. One may give it a variable, by which
        another process can find it."""
        frames = [frame := sys._getframe(1)]
        while frame.f_back:
            frames.append(frame := frame.f_back)
        outside = (frame for frame in frames if frame.f_locals.get("self") is not self)
        modules = (frame for frame in frames if frame.f_code.co_name == "<module>")
        return [next(outside).f_globals, *(frame.f_globals for frame in modules)]

    def _check_table(self, rows: int) -> None:
        if not rows or len(self.phases) < rows or "done" in self.phases:
            raise UsageError(
                "A machine needs phases, each with its own name, and none named 'done'."
            )
        for name, phase in self.phases.items():
            if not inspect.iscoroutinefunction(phase):
                raise UsageError(f"Phase {name} must be `async def {name}(state, ctx)`.")
            for target in self.edges[name]:
                if target != "done" and target not in self.phases:
                    raise UsageError(f"{name} leads to {target}, which has no row in the table.")

    def _check_phases(self, models: Mapping[str, object]) -> None:
        for phase in models.keys() - self.phases.keys():
            raise UsageError(
                f"There is no phase '{phase}' to give a model. Phases: {', '.join(self.phases)}."
            )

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

    # What a subclass may change

    def check(self, settings: Settings) -> None:
        """Refuse what cannot work, before a run is created or claimed."""
        self._check_phases(settings.phase_models)

    def needs_model(self, settings: Settings) -> bool:
        """Whether missing credentials should be reported before the run starts."""
        return False

    def accept(self, goal: Any) -> Any:
        """What a run was given, as text or as a whole state."""
        return goal

    def begin(self, goal: str) -> S:
        """The first state: the goal fills the first field."""
        try:
            return self.state(**{self._fields[0]: goal})
        except (TypeError, IndexError):
            raise UsageError(
                f"To start from text, {self.state.__name__} needs a first field for the goal, and "
                "defaults for the others. Otherwise pass a whole state to run()."
            ) from None

    def attach(self, state: S, files: tuple[File, ...]) -> S:
        if "files" not in self._fields:
            raise UsageError(f"{self.name} takes no `files=`: its state has no field of that name.")
        return dataclasses.replace(state, files=files)  # type: ignore[type-var]

    def hear(self, state: S, messages: Sequence[Any]) -> S:
        """Between two steps. The run then goes on from its first phase, even if it had ended."""
        raise NotImplementedError

    def goal_of(self, state: S) -> str:
        """The goal of a run that began from a whole state."""
        return str(getattr(state, self._fields[0]) if self._fields else state)

    def result(self, state: S) -> dict[str, Any]:
        return {"output": self._output(state) if self._output else state}

    @property
    def output_type(self) -> Any:
        output = self._given_output
        if isinstance(output, str):
            return get_type_hints(self.state, include_extras=True).get(output, Any)
        return hints(output).get("return", Any) if output else self.state

    def restore(self, output: Any, final_state: Callable[[], S]) -> R:
        """The stored output in its own types, unless today's code no longer gives that output."""
        with suppress(Exception):
            if plain(typed := self.result(final_state())["output"]) == output:
                output = typed
        return cast(R, output)

    def is_like(self, origin: Origin) -> bool:
        """Whether a run shows the same definition as this."""
        return bool(origin.phases & self.edges.keys())

    def could_have_become(self, origin: Origin) -> bool:
        """Whether a run's definition could be an earlier version of this one."""
        return True
