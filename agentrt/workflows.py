"""`@workflow`: an async function as a machine of one phase."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import field, make_dataclass, replace
from typing import Any, Generic, Optional, TypeVar, overload

from pydantic import ValidationError

from agentrt.core.context import Context
from agentrt.core.definition import DONE, R
from agentrt.core.errors import UsageError
from agentrt.core.signature import hints
from agentrt.core.structured import adapter, problems
from agentrt.machine import Machine

T = TypeVar("T")
Function = Callable[[Any, Context], Coroutine[Any, Any, T]]


class Workflow(Machine[Any, R], Generic[R]):
    """Its state is its goal and its output, in the types that the function declares."""

    def __init__(self, function: Function[R], **options: Any) -> None:
        parameters = list(inspect.signature(function).parameters) if callable(function) else []
        if not (inspect.iscoroutinefunction(function) and len(parameters) == 2):
            name = getattr(function, "__name__", "name")
            raise UsageError(f"A workflow is written as `async def {name}(goal, ctx)`.")
        self.function, self.default_name, types = function, function.__name__, hints(function)
        self._goal_type, self._returns = types.get(parameters[0], Any), types.get("return", Any)
        output = ("output", Optional[self._returns], field(default=None))  # noqa: UP045
        state = make_dataclass(function.__name__, [("goal", self._goal_type), output], frozen=True)

        async def running(state: Any, ctx: Context) -> tuple[Any, Any]:
            return DONE, replace(state, output=await function(state.goal, ctx))

        super().__init__(state, {running: [DONE]}, **options)

    def accept(self, goal: Any) -> Any:
        """Text is JSON, unless the goal's type takes text."""
        if isinstance(goal, str) and self._goal_type in (str, Any):
            return goal
        try:
            return self.state(self._typed(goal))
        except ValidationError as error:
            raise UsageError(f"The goal does not fit {self.name}: {problems(error)}.") from None

    def _typed(self, goal: Any) -> Any:
        try:
            return adapter(self._goal_type).validate_python(goal)
        except ValidationError:
            if isinstance(goal, str) and goal.lstrip().startswith(("{", "[")):
                return adapter(self._goal_type).validate_json(goal)
            raise

    @property
    def output_type(self) -> Any:
        return self._returns


@overload
def workflow(function: Function[T], /) -> Workflow[T]: ...
@overload
def workflow(**options: Any) -> Callable[[Function[T]], Workflow[T]]: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Make `async def name(goal, ctx)` durable. The options are those of a `Machine`."""
    if function is None:
        return lambda function: Workflow(function, **options)
    return Workflow(function, **options)
