"""`Machine`: a definition with the means to run it, on the default `Runtime`."""

from typing import Any

from agentrt.core.definition import Definition, R, S
from agentrt.core.settings import Settings
from agentrt.runtime.run import Run
from agentrt.runtime.runtime import default
from agentrt.runtime.stream import Stream
from agentrt.tools.settings import ToolSettings


class Machine(Definition[S, R]):
    """A run starts at the table's first phase, and the state is saved after every transition.

    output: the field, or a function of the final state, that gives the run's output. By default it
        is the field named `output`, or else the whole state.
    migrate: turns a stored state, as a dict, into one that fits today's dataclass.
    model, models: the model to use unless a run names one, and the models of particular phases.
    temperature, extra_body, headers: added to its model's requests, unless a run says otherwise.
    deps: for runs that were given none, or a function that makes them from a run's tags.
    """

    settings: type[Settings] = ToolSettings

    def run(self, goal: str | S, *, id: str | None = None, **options: Any) -> Run[R]:
        """Run until it is done, fails, or waits for a person. See `Run.status` for which."""
        return default.run(self, goal, id=id, **options)

    async def arun(self, goal: str | S, *, id: str | None = None, **options: Any) -> Run[R]:
        return await default.arun(self, goal, id=id, **options)

    def stream(self, goal: str | S, *, id: str | None = None, **options: Any) -> Stream[Run[R]]:
        """`run`, giving its events as they happen. Leaving the loop early interrupts the run."""
        return default.stream(self, goal, id=id, **options)

    def resume(self, run: str, **options: Any) -> Run[R]:
        return default.loop.run(self.aresume(run, **options))

    async def aresume(self, run: str, **options: Any) -> Run[R]:
        return await default.aresume(run, machine=self, **options)
