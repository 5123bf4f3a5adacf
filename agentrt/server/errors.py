"""Refusals, each with its HTTP status."""

from agentrt.core.errors import AgentrtError, NotOwner, UsageError


class Refused(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: AgentrtError) -> int:
    if isinstance(error, Refused):
        return error.status
    return 409 if isinstance(error, NotOwner) else 400 if isinstance(error, UsageError) else 503
