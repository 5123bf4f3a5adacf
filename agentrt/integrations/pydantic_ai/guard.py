"""Refuses to run an agent at a place in a durable run where the journal would not see it."""

from functools import wraps
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability

from agentrt.core.awaiting import in_phase
from agentrt.core.errors import UsageError
from agentrt.integrations.pydantic_ai.durability import Durability
from agentrt.integrations.pydantic_ai.units import in_tool
from agentrt.runtime.invoker import calling_a_tool


@wraps(_iter := Agent.iter)
def _iter_on_the_journal(agent: Agent[Any, Any], *args: Any, **kwargs: Any) -> Any:
    """Every run begins here, even that of an agent which has no hook of ours."""
    if in_tool.get():
        raise UsageError(
            "An agent was run inside a tool, where its requests would be outside the journal and "
            "the budget. Give that agent Durability() too, and write the tool as an async function "
            "with @agent.tool(durable=False)."
        )
    if in_phase.get() and not _is_durable(agent, kwargs):
        raise UsageError(
            "An agent with no Durability() was run in a durable run, so a resume would repeat all "
            "that it did. Give it capabilities=[Durability()]."
        )
    if calling_a_tool.get() and not in_phase.get() and _is_durable(agent, kwargs):
        raise UsageError(
            "An agent with Durability() was run inside a tool, where it would be outside the "
            "journal and the budget. Await it in the phase or the workflow itself."
        )
    return _iter(agent, *args, **kwargs)


def _is_durable(agent: Agent[Any, Any], options: dict[str, Any]) -> bool:
    given = (
        Durability._find_in(one)
        for one in options.get("capabilities") or ()
        if isinstance(one, AbstractCapability)
    )
    return bool(Durability.from_agent(agent)) or any(given)


Agent.iter = _iter_on_the_journal  # type: ignore[method-assign, assignment]
