"""What every request passes before any route: its origin, its caller and its size."""

import hmac
import inspect
from collections.abc import Awaitable, Callable, Collection
from typing import Any, cast
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentrt.core.errors import UsageError
from agentrt.server.access import TOKEN_HOLDER, Caller
from agentrt.server.limits import Limits

Identity = Caller | str | None
Identify = Callable[[Request], Identity | Awaitable[Identity]]
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def path_in_app(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def is_for_programs(scope: Scope) -> bool:
    return path_in_app(scope).startswith(("/api/", "/agui/"))


def console_key(token: str) -> str:
    """What the console's addresses begin with, since a link can send no header.

    A cookie would be sent to every other port of the machine too. It is not the token itself,
    which would then be in the browser's history.
    """
    return hmac.new(token.encode(), b"console", "sha256").hexdigest()[:32]


def by_token(token: str) -> Identify:
    key = console_key(token)

    async def identify(request: Request) -> Identity:
        if not is_for_programs(request.scope):
            given = path_in_app(request.scope).removeprefix("/").partition("/")[0]
            if not hmac.compare_digest(given.encode(errors="replace"), key.encode()):
                raise HTTPException(403, "Open the whole address that agentrt printed.")
            return TOKEN_HOLDER
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
        return TOKEN_HOLDER if is_right and scheme.lower() == "bearer" else None

    return identify


class Guard:
    def __init__(
        self, app: ASGIApp, identify: Identify, origins: Collection[str], limits: Limits
    ) -> None:
        self._app, self._identify, self._origins, self._limits = app, identify, origins, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        try:
            self._require_origin(request)
            scope["agentrt.caller"] = await self._caller(request)
            receive = self._limited(request, receive)
        except HTTPException as error:
            refusal = JSONResponse({"error": error.detail}, error.status_code, error.headers)
            return await refusal(scope, receive, with_headers)
        await self._app(scope, receive, with_headers)

    def _require_origin(self, request: Request) -> None:
        """A browser sends an application's cookies with other sites' requests too."""
        origin, for_programs = request.headers.get("origin"), is_for_programs(request.scope)
        if origin is None:
            allowed = for_programs or request.method in ("GET", "HEAD")
        else:  # the scheme may differ, behind a proxy that speaks TLS
            is_own = origin.partition("://")[2] == request.headers.get("host")
            allowed = is_own or (for_programs and origin in self._origins)
        if not allowed:
            raise HTTPException(403, "Requests from other sites are refused.")

    async def _caller(self, request: Request) -> Caller:
        found: Any
        if inspect.iscoroutinefunction(self._identify):
            found = self._identify(request)
        else:
            found = await run_in_threadpool(cast(Any, self._identify), request)
        found = await found if inspect.isawaitable(found) else found
        if not found:
            problem = "Sign in, or send the header Authorization: Bearer TOKEN."
            raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
        try:
            return found if isinstance(found, Caller) else Caller(found)
        except UsageError as error:
            raise HTTPException(403, f"That name cannot be a caller's. {error}") from None

    def _limited(self, request: Request, receive: Receive) -> Receive:
        path = path_in_app(request.scope)
        has_files = path.startswith(("/agui/", "/api/uploads")) or path.endswith("/threads")
        limit, received = self._limits.upload if has_files else self._limits.body, 0
        too_large = HTTPException(413, f"The request is larger than the limit of {limit:,} bytes.")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared[:20]) > limit:
            raise too_large

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        return counted


def checked_origin(origin: str) -> str:
    parts = urlsplit(origin)
    if parts.scheme not in ("http", "https") or not parts.netloc or parts.path.strip("/"):
        raise UsageError(f"An origin is like https://app.example.org, not {origin!r}.")
    return f"{parts.scheme}://{parts.netloc.lower()}"
