"""Keeps the context variables of whoever starts a run out of that run.

They cannot be stored, so a tool that saw one at first would miss it after a wake-up.
"""

import decimal
import logging
from contextvars import Context, copy_context
from functools import cache
from uuid import UUID

# The beginnings of the names of those that do pass, since they are no data of the run's: the
# signal to stop, and the context of traces and logs.
PASSED = {
    "agentrt.",
    "current_context",
    "structlog_",
    "datadog",
    "current_scope",
    "isolation_scope",
}


def run_context() -> Context:
    """Return the context in which a run is driven, whoever asks for that."""
    context, passed = Context(), tuple(PASSED)
    for variable, value in copy_context().items():
        if variable.name.startswith(passed):
            context.run(variable.set, value)
        elif type(value) in (str, int, UUID) and variable.name != "current_async_library_cvar":
            _warn_once(variable.name)
    context.run(decimal.setcontext, decimal.getcontext().copy())  # programs set it as they start
    return context


@cache
def _warn_once(name: str) -> None:
    logging.getLogger("agentrt").warning(
        "The context variable %r is set where a run starts, and its tools will not see it. If they "
        "need it, pass it in tags=, deps= or the goal.",
        name,
    )
