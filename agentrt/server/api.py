"""The routes under /api."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Header, Query, Response
from fastapi.responses import JSONResponse

from agentrt.agents.research.report.files import report_as
from agentrt.core.errors import UsageError
from agentrt.runtime.run import Run
from agentrt.server import schemas
from agentrt.server.access import Caller
from agentrt.server.answering import answer, cancel_run, send_message
from agentrt.server.dependencies import TheCaller, TheRun, TheService, for_every_caller, uploaded
from agentrt.server.errors import Refused
from agentrt.server.schemas import RunDetail
from agentrt.server.streaming import EventStream
from agentrt.threads import in_thread
from agentrt.views import transcript

MEDIA_TYPES = {
    "md": "text/markdown",
    "html": "text/html",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "pdf": "application/pdf",
}
Format = Literal["md", "html", "docx", "pdf"]
_AT_END = "!"  # between an `end`'s cursor, which is that of the event before it, and its status
router = APIRouter(prefix="/api", responses={"4XX": {"model": schemas.Problem}})


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # as ASCII, since stored text may not be valid UTF-8


def _shown(caller: Caller, run: Run, status: int = 200) -> Response:
    return Json(caller.audience.detail(run), status)


@router.get("/agents")
@for_every_caller
def list_agents(service: TheService) -> list[str]:
    """The names of the agents that are served."""
    return list(service.agents)


@router.post("/runs", status_code=202, response_model=RunDetail)
@for_every_caller
async def start(body: schemas.Start, service: TheService, caller: TheCaller) -> Response:
    """Start a run. This returns once it is on disk. With an `id` it is safe to retry."""
    return await in_thread(_shown, caller, await service.start(caller, **dict(body)), 202)


@router.post("/uploads", status_code=202, response_model=RunDetail)
@for_every_caller
async def start_with_files(
    body: Annotated[schemas.StartWithFiles, Form(media_type="multipart/form-data")],
    service: TheService,
    caller: TheCaller,
) -> Response:
    """Start a run whose message has files. They are stored with it."""
    given: dict[str, Any] = dict(body) | {"files": await uploaded(body.files)}
    run = await service.start(caller, **given)
    return await in_thread(_shown, caller, run, 202)


@router.get("/runs", response_model=schemas.RunList)
@for_every_caller
def list_runs(
    service: TheService,
    caller: TheCaller,
    status: Annotated[list[schemas.Status] | None, Query()] = None,
    needs_person: bool = False,
    agent: str | None = None,
    thread: str | None = None,
    search: Annotated[str | None, Query(max_length=500)] = None,
    tag: Annotated[list[str] | None, Query(description="KEY=VALUE")] = None,
    before: Annotated[int | None, Query(ge=1, lt=2**62)] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    """The newest first."""
    runs = service.runs(
        caller,
        limit + 1,
        status=status,
        needs_person=needs_person,
        agent=agent,
        thread=thread,
        search=search,
        tags=tags_of(tag or []),
        before=before,
    )
    following = runs[limit - 1].record.key if runs[limit:] else None
    return Json({"runs": list(map(caller.audience.summary, runs[:limit])), "next": following})


def tags_of(pairs: list[str]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise UsageError("A tag is given as KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


@router.get("/runs/{run_id}", response_model=RunDetail)
@for_every_caller
def read(run: TheRun, caller: TheCaller) -> Response:
    """A run as it is now."""
    return _shown(caller, run)


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "The run has finished, and the client has had its end."},
    },
)
@for_every_caller
async def stream(
    run: TheRun,
    service: TheService,
    caller: TheCaller,
    after: str = "",
    tasks: bool = False,
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """Its events after a cursor, until it stops. `tasks` adds those of sub-agents and tasks."""
    audience = caller.audience
    if tasks and not audience.sees_all:
        raise Refused(403, "Only staff may see the calls of sub-agents and tasks.")
    cursor, _, ended_as = (last_event_id or after).partition(_AT_END)
    if run.record.finished and ended_as == run.status:
        return Response(status_code=204)  # which tells an EventSource not to connect again
    events = run.stream(cursor or None, tasks=tasks)
    speaks = await in_thread(transcript.speaks, run)

    async def encoded() -> AsyncIterator[dict[str, str]]:
        async with aclosing(aiter(events)) as each:
            async for whole in each:
                if not (event := audience.event(run, whole, speaks)):
                    continue
                end = f"{_AT_END}{event.status}" if event.type == "end" else ""
                yield {"id": event.cursor + end, "data": json.dumps(event.to_dict())}

    return EventStream(encoded(), service, caller)


@router.post("/runs/{run_id}/answers", response_model=RunDetail)
@for_every_caller
def answer_waiting(body: schemas.Answer, run: TheRun, caller: TheCaller) -> Response:
    """Answer what it waits for, after which it goes on. The same answer again changes nothing."""
    return _shown(
        caller,
        answer(caller, run, body.waiting, body.verdict, body.reason, body.arguments, body.result),
    )


@router.post("/runs/{run_id}/messages", response_model=RunDetail)
@for_every_caller
def send(body: schemas.Message, run: TheRun, caller: TheCaller) -> Response:
    """Send it a message. Only staff may give a topic."""
    return _shown(caller, send_message(caller, run, body.message, body.topic, body.key))


@router.post("/runs/{run_id}/resume", response_model=RunDetail)
@for_every_caller
async def resume(
    run: TheRun, service: TheService, caller: TheCaller, body: schemas.Ceilings | None = None
) -> Response:
    """Go on with a run that has failed, was interrupted, or has reached a ceiling."""
    return await in_thread(_shown, caller, await service.resume(caller, run, **dict(body or {})))


@router.post("/runs/{run_id}/cancel", response_model=RunDetail)
@for_every_caller
def cancel(run: TheRun, caller: TheCaller) -> Response:
    """End it for good."""
    return _shown(caller, cancel_run(caller, run))


@router.get(
    "/runs/{run_id}/report",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}},
)
@for_every_caller
def report(run: TheRun, format: Format = "md", notes: bool = True) -> Response:
    """A research run's report, as a file."""
    headers = {"Content-Disposition": f'attachment; filename="report.{format}"'}
    return Response(report_as(run, format, notes=notes), 200, headers, MEDIA_TYPES[format])
