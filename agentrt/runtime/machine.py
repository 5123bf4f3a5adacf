"""`Machine`: a state dataclass and a table of phases, with the means to run it."""

import dataclasses
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar, Unpack

from agentrt.core.errors import UsageError
from agentrt.core.graph import End, Graph, Phase
from agentrt.core.messages import Model
from agentrt.core.settings import RESEARCH_ONLY, Settings
from agentrt.core.tuning import tuning
from agentrt.core.values import plain
from agentrt.models.choosing import require_credentials, require_price
from agentrt.runtime import launching, loading
from agentrt.runtime.blocking import wait_for
from agentrt.runtime.options import Options, Setup
from agentrt.runtime.run import Run
from agentrt.runtime.snapshot import Snapshot
from agentrt.store.checkpoints import Checkpoints, Migration
from agentrt.store.opening import open_store
from agentrt.store.packing import Packer
from agentrt.threads import in_thread

S = TypeVar("S")


class Machine(Graph[S]):
    """A run starts at the table's first phase, and the state is saved after every transition.

    output: the field, or a function of the final state, that gives the run's output. By default it
        is the field named `output`, or else the whole state.
    migrate: turns a stored state, as a dict, into one that fits today's dataclass.
    model, models: the model to use unless a run names one, and the models of particular phases.
    temperature, extra_body, headers: added to its model's requests, unless a run says otherwise.
    """

    # To accept these and do nothing would let the user think that a run was checked or reviewed.
    unused_settings: tuple[str, ...] = (*RESEARCH_ONLY, "check", "mcp", "shell")
    default_name = ""

    def __init__(
        self,
        state: type[S],
        table: Mapping[Phase[S], Sequence[Phase[S] | End]],
        *,
        max_steps: int = 100,
        output: str | Callable[[S], Any] | None = None,
        migrate: Migration | None = None,
        name: str = "",
        model: str | Model | None = None,
        models: Mapping[str, str | Model] | None = None,
        temperature: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(state, table, max_steps)
        self.name, self._named = name or self.default_name or state.__name__, bool(name)
        self.migrate, self.model, self.models = migrate, model, dict(models or {})
        self.tuning = tuning(temperature, extra_body, headers)
        self._fields = [field.name for field in dataclasses.fields(state)]  # type: ignore[arg-type]
        if output is None and "output" in self._fields:
            output = "output"
        if isinstance(output, str) and not (output in self._fields or hasattr(state, output)):
            raise UsageError(f"output='{output}' is not a field of {state.__name__}.")
        self._output = attrgetter(output) if isinstance(output, str) else output
        self._check_phases(self.models)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_locals.get("self") is self:  # past subclasses' constructors
            frame = frame.f_back
        self.home = frame.f_globals

    def run(self, goal: str | S, *, id: str | None = None, **options: Unpack[Options]) -> Run:
        """Run until it is done, fails, or waits for a person. See `Run.status` for which."""
        return wait_for(self.arun(goal, id=id, **options))

    async def arun(
        self, goal: str | S, *, id: str | None = None, **options: Unpack[Options]
    ) -> Run:
        store = open_store(options.get("runs_dir"))
        return (await launching.start(self, store, goal, id, options)).remembering(options)

    def resume(self, run: str, **options: Unpack[Options]) -> Run:
        return wait_for(self.aresume(run, **options))

    async def aresume(self, run: str, **options: Unpack[Options]) -> Run:
        store = open_store(options.get("runs_dir"), create=False)
        found = Run(store, store.find(run))
        if found.record.agent == self.name and not (options.get("agent") or self.can_resume(found)):
            raise UsageError(
                f"Run {found.id} belongs to another agent called {self.name}. Give each a name=. "
                "To insist, name this one with --agent."
            )
        return (await launching.resume(self, store, found.record, options)).remembering(options)

    def began(self, run: Snapshot) -> bool:
        """Whether this began a run of its name, which it may share with others if it was given
        none. Starting with an id that is taken is easily an accident, so this needs evidence."""
        same = self._named or loading.began(self, run.settings.agent)
        return self.is_like(run) if same is None else same

    def can_resume(self, run: Snapshot) -> bool:
        """A resume names its run on purpose, and the code may have changed since."""
        same = self._named or loading.began(self, run.settings.agent)
        return self.could_have_become(run) if same is None else same

    # What a subclass may change

    def begin(self, goal: str) -> S:
        """The first state: the goal fills the first field."""
        try:
            return self.state(**{self._fields[0]: goal})
        except (TypeError, IndexError):
            raise UsageError(
                f"To start from text, {self.state.__name__} needs a first field for the goal, and "
                "defaults for the others. Otherwise pass a whole state to run()."
            ) from None

    def goal_of(self, state: S) -> str:
        """The goal of a run that began from a whole state."""
        return str(getattr(state, self._fields[0]) if self._fields else state)

    def result(self, state: S) -> dict[str, Any]:
        return {"output": self._output(state) if self._output else state}

    def restore(self, output: Any, run: Snapshot) -> Any:
        """The stored output in its own types, unless today's code no longer gives that output."""
        with suppress(Exception):
            state = Checkpoints(self.state, Packer()).load(run.true_state(), self.migrate)
            if plain(typed := self.result(state)["output"]) == output:
                return typed
        return output

    def is_like(self, run: Snapshot) -> bool:
        """Whether the run shows the same definition as this."""
        return bool(json.loads(run.record.edges).keys() & self.edges.keys())

    def could_have_become(self, run: Snapshot) -> bool:
        """Whether the run's definition could be an earlier version of this one."""
        return True

    def needs_model(self, settings: Settings) -> bool:
        """Whether missing credentials should be reported before the run starts."""
        return False

    async def prepare(self, setup: Setup) -> Setup:
        """Refuse what cannot work before a run is created or claimed."""
        self._check_phases(setup.settings.phase_models)
        for unused in self.unused_settings:
            if getattr(setup.settings, unused):
                raise UsageError(f"--{unused.replace('_', '-')} has no effect on {self.name}.")
        name = setup.model or setup.settings.model or self.model or ""
        if isinstance(name, str):
            if self.needs_model(setup.changed("model", name).settings):
                name = await in_thread(require_credentials, name, setup.settings)
            # Pinned, so that an upgrade keeps the run's model, and `base_url` has a provider.
            setup = setup.changed("model", name)
        for model in (name, *(self.models | setup.settings.phase_models).values()):
            require_price(model, setup.settings, name if isinstance(name, str) else name.name)
        return setup

    def _check_phases(self, models: Mapping[str, object]) -> None:
        for phase in models.keys() - self.phases.keys():
            raise UsageError(
                f"There is no phase '{phase}' to give a model. Phases: {', '.join(self.phases)}."
            )
