"""`agentrt ui`: the same pages for every run, live, on loopback.

The token is part of every path and not a cookie, because a browser would send a cookie to every
other port on this machine too.
"""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route

from agentrt.core.errors import AgentrtError, UsageError
from agentrt.runtime.run import Run
from agentrt.runtime.runtime import list_runs, open_run
from agentrt.views import html
from agentrt.views.cards import cards
from agentrt.views.wording import for_terminal

PAGE = 100  # runs
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(runs_dir: Path, token: str, port: int) -> Starlette:
    hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in hosts or (
            origin != f"http://{host}" and (origin or request.method != "GET")
        ):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if not secrets.compare_digest(request.scope["path"].split("/")[1].encode(), token.encode()):
            return PlainTextResponse("Open the whole address that `agentrt ui` printed.", 403)
        try:
            response = await call_next(request)
        except AgentrtError as error:
            response = PlainTextResponse(for_terminal(str(error)), 400)
        response.headers.update(_HEADERS)
        return response

    def page(
        request: Request, runs: list[Run], render: Callable[[dict[str, str]], str]
    ) -> Response:
        version = str(
            hash(tuple((r.id, r.status, r.record.updated, r.record.signals) for r in runs))
        )
        if request.query_params.get("unless") == version:
            return Response(status_code=204)
        return HTMLResponse(render({"base": f"/{token}", "version": version}))

    def index(request: Request) -> Response:
        asked = request.query_params.get("limit", "")
        limit = int(asked[:7]) if asked.isdecimal() else PAGE
        runs = list_runs(limit + 1, runs_dir=runs_dir)
        return page(
            request,
            runs,
            lambda live: html.list_page(runs[:limit], live, 2 * limit if runs[limit:] else 0),
        )

    def show(request: Request) -> Response:
        run = _open(runs_dir, request.path_params["run"])
        return page(request, [run], lambda live: html.run_page(run, live))

    async def answer(request: Request) -> Response:
        form = {
            name: values[0]
            for name, values in parse_qs((await request.body()).decode(errors="replace")).items()
        }
        run_id = await run_in_threadpool(_answer, runs_dir, request.path_params["run"], form)
        return RedirectResponse(f"/{token}/runs/{run_id}", 303)

    routes = [
        Route("/", index),
        Route("/runs/{run}", show),
        Route("/runs/{run}", answer, methods=["POST"]),
    ]
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
    )


def _open(runs_dir: Path, run_id: str) -> Run:
    """Not even "last": it could be another run by the time a button is pressed."""
    if (run := open_run(run_id, runs_dir=runs_dir)).id != run_id:
        raise UsageError(f"There is no run '{run_id}'.")
    return run


def _answer(runs_dir: Path, run_id: str, form: dict[str, str]) -> str:
    run, call = _open(runs_dir, run_id), form.get("call", "")
    text = form.get("text", "").replace("\r\n", "\n")
    card = next((card for card in reversed(cards(run)) if card.waiting.call == call), None)
    if card and card.verdict:
        raise UsageError(f"That was answered meanwhile: {card.verdict}")
    if not card or (form.get("shown"), form.get("run", run.record.uid)) != (
        card.shown,
        run.record.uid,
    ):
        raise UsageError("That call has changed since the page was drawn. Reload the page.")
    match form.get("verdict"):
        case "approve" | "retry" if text.strip():
            raise UsageError(
                "That button would discard what you typed. Send it with another button, or clear "
                "it first."
            )
        case "approve":
            run.approve(call)
        case "deny":
            run.deny(call, text)
        case "result":
            run.resolve(call, result=text)
        case "retry":
            run.resolve(call, retry=True)
        case "fail":
            run.resolve(call, fail=text or "It did not happen.")
    return run.id


def serve(runs_dir: Path, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    announce(f"http://127.0.0.1:{port}/{token}/")
    uvicorn.Server(uvicorn.Config(application(runs_dir, token, port), log_level="warning")).run(
        [listener]
    )
