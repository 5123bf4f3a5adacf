"""Refusals, each with its HTTP status."""

from agentrt.core.errors import AgentrtError, NotOwner, UsageError
from agentrt.core.secrets import scrub
from agentrt.server.access import Caller


class Refused(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def message_of(error: AgentrtError, caller: Caller) -> str:
    """Word an error for a caller. One that is not about their request may name hosts and paths."""
    if caller.audience.sees_all or isinstance(error, UsageError):
        return scrub(str(error))
    return "That cannot be done just now. Try again later."


def status_of(error: AgentrtError) -> int:
    if isinstance(error, Refused):
        return error.status
    return 409 if isinstance(error, NotOwner) else 400 if isinstance(error, UsageError) else 503
