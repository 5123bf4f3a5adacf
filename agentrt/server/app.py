"""Puts the routes, the guard and the worker together."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from agentrt.core.definition import Definition
from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.version import __version__
from agentrt.runtime.runtime import Runtime
from agentrt.server import api
from agentrt.server.agui import route as agui
from agentrt.server.console import problem
from agentrt.server.console import router as pages
from agentrt.server.dependencies import require_open_route
from agentrt.server.errors import message_of, status_of
from agentrt.server.guard import (
    Guard,
    Identify,
    by_token,
    checked_origin,
    console_key,
    is_for_programs,
)
from agentrt.server.limits import Limits
from agentrt.server.service import Service

RETRY_SECONDS = "5"


def create_app(
    runtime: Runtime,
    *,
    identify: Identify | None = None,
    token: str = "",
    agents: Iterable[Definition[Any]] | None = None,
    origins: Iterable[str] = (),
    console: bool = True,
    max_budget: float | None = None,
    limits: Limits | None = None,
    **settings: Any,
) -> FastAPI:
    """An ASGI application for a runtime's agents, to run or to mount.

    identify: gives a request's `Caller` or their name, or None to refuse it.
    token: in place of that, what every request must carry. By default AGENTRT_TOKEN.
    agents: those that callers may start, if not all of the runtime's.
    origins: other sites whose pages may call the API.
    max_budget: the most that a request may raise a run's budget to. By default the usual one.
    settings: for the runs that it starts, such as `docs=` or `budget=`.
    """
    if identify and token:
        raise UsageError("Give create_app either identify= or token=, not both.")
    token = "" if identify else token or os.environ.get("AGENTRT_TOKEN", "")
    if not (identify or token):
        raise UsageError("A server must know its callers. Give identify=, or set AGENTRT_TOKEN.")
    limits, allowed = limits or Limits(), [checked_origin(origin) for origin in origins]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if any(runtime.agents) and not runtime.is_worker:
                await stack.enter_async_context(runtime)
            yield

    app = FastAPI(
        title="agentrt",
        version=__version__,
        lifespan=lifespan,
        dependencies=[Depends(require_open_route)],
        openapi_url="/api/openapi.json",
        docs_url=None,  # those pages load their scripts from the network
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    served = list(runtime.agents if agents is None else agents)
    app.state.service = Service(runtime, served, settings, max_budget, limits)
    app.state.console = f"/{console_key(token)}" if token else ""
    app.include_router(api.router)
    app.include_router(agui.router)
    if console:
        app.include_router(pages, prefix=app.state.console)
    if token:
        described = app.openapi()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
    for kind in (AgentrtError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(Guard, identify=identify or by_token(token), origins=allowed, limits=limits)
    if allowed:  # outside the guard, since a browser's preflight carries no credentials
        cors = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
        app.add_middleware(CORSMiddleware, allow_origins=allowed, allow_credentials=True, **cors)  # type: ignore[arg-type]
    return app


def _refusal(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, AgentrtError):
        status, message = status_of(error), message_of(error, request.scope["agentrt.caller"])
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    else:
        assert isinstance(error, RequestValidationError)
        found = (f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in error.errors()[:8])
        status, message = 422, "; ".join(found)
    headers |= {"Retry-After": RETRY_SECONDS} if status in (429, 503) else {}
    if is_for_programs(request.scope) or request.method != "GET":
        return api.Json({"error": message}, status, headers)
    return problem(request, status, message)
