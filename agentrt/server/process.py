"""Runs the application as a process of its own."""

import asyncio
import socket
from collections.abc import Sequence

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from agentrt.core.errors import UsageError

CLOSING_SECONDS = 3  # for requests under way. The worker's calls then get their own time


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"Port {port} of {host} cannot be used: {error.strerror}. Choose another with --port."
        ) from None
    # Its connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def only_for(hosts: Sequence[str], app: ASGIApp) -> ASGIApp:
    return TrustedHostMiddleware(app, hosts)


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until it is cancelled."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", timeout_graceful_shutdown=CLOSING_SECONDS
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = AppStatus.should_exit = True  # the second ends the event streams
        await serving
