"""Pydantic AI's agents, with each model request and tool call in the journal."""

from agentrt.core.errors import needs_extra

with needs_extra("Pydantic AI's integration", "pydantic-ai"):
    from agentrt.integrations.pydantic_ai import guard  # noqa: F401 (it installs itself)
    from agentrt.integrations.pydantic_ai.durability import Durability
    from agentrt.integrations.pydantic_ai.machine import durable
    from agentrt.integrations.pydantic_ai.units import tool_context

__all__ = ["Durability", "durable", "tool_context"]
