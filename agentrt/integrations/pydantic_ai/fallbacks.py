"""Has a `FallbackModel` choose in the phase, so that each of its attempts is a call of its own."""

from collections.abc import Awaitable, Callable
from copy import copy

from pydantic_ai import RunContext
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel


def unwrapped(model: Model) -> Model:
    return unwrapped(model.wrapped) if isinstance(model, WrapperModel) else model


def is_chain(model: object) -> bool:
    return isinstance(model, Model) and isinstance(unwrapped(model), FallbackModel)


async def with_each(model: Model, change: Callable[[Model], Awaitable[Model]]) -> Model:
    """A copy of a chain, with each of its links changed."""
    if not is_chain(model):
        return await change(model)
    model = copy(model)
    if isinstance(model, FallbackModel):
        model.models = [await with_each(one, change) for one in model.models]
    elif isinstance(model, WrapperModel):
        model.wrapped = await with_each(model.wrapped, change)
    return model


def has_fallback(ctx: RunContext[object]) -> bool:
    capabilities: list[object] = []
    if ctx.root_capability:
        ctx.root_capability.apply(capabilities.append)
    return is_chain(ctx.model) or any(isinstance(one, ModelFallback) for one in capabilities)
