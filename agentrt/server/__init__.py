"""Agents behind HTTP: an API, AG-UI and the console, as one ASGI application."""

from agentrt.core.errors import needs_extra

with needs_extra("Serving pages or an API", "server"):
    from agentrt.server.access import Caller
    from agentrt.server.app import create_app
    from agentrt.server.limits import Limits

__all__ = ["Caller", "Limits", "create_app"]
