"""Adapters from our `Request` and `Reply` to each provider, and what it takes to write one."""

from agentrt.core.errors import Outage
from agentrt.core.messages import Message, Model, Reply, Request, ToolUse, Usage, emit

__all__ = ["Message", "Model", "Outage", "Reply", "Request", "ToolUse", "Usage", "emit"]
