"""The console: pages for people, and what their forms do."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote, urlencode
from zlib import crc32

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from fastapi.responses import HTMLResponse

from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError
from agentrt.core.text import one_line
from agentrt.history.listing import STATUSES
from agentrt.history.redaction import hider, shareable
from agentrt.runtime.run import Run
from agentrt.server import api, conversation, schemas, sources
from agentrt.server.answering import Verdict, answer, card_of, require_answerer, send_message
from agentrt.server.dependencies import TheCaller, TheRun, TheService, for_every_caller, uploaded
from agentrt.server.errors import Refused
from agentrt.threads import in_thread
from agentrt.views import html
from agentrt.views.cards import open_cards
from agentrt.views.html import Live

PAGE, MOST_NEEDING = 50, 5  # runs
Field = Annotated[str, Form()]
router = APIRouter(include_in_schema=False)
router.get("/runs/{run_id}/report")(api.report)
router.post("/runs/{run_id}/cancel")(api.cancel)


def _live(request: Request, version: str = "") -> Live:
    caller, state = request.scope["agentrt.caller"], request.app.state
    base = quote(request.scope.get("root_path", "")) + state.console
    return Live(base, version, tuple(state.service.agents), caller.audience, caller.staff)


def _page(request: Request, shown: object, render: Callable[[Live], str]) -> Response:
    """`shown` is whatever changes when the page does. An open page asks again and again."""
    version = str(crc32(ascii(shown).encode()))
    if request.query_params.get("unless") == version:
        return Response(status_code=204)
    return HTMLResponse(render(_live(request, version)))


def _pulse(run: Run) -> object:
    record = run.record
    asked = [card.id for card in open_cards(run)]
    return record.uid, run.status, run.alive, record.updated, record.signals, asked


def problem(request: Request, status: int, message: str) -> Response:
    return HTMLResponse(html.render("problem.html", _live(request), message=message), status)


@router.get("/")
@for_every_caller
def list_runs(
    request: Request,
    service: TheService,
    caller: TheCaller,
    search: Annotated[str, Query(max_length=500)] = "",
    status: str = "",
    agent: str = "",
    tag: str = "",
    thread: str = "",
    before: Annotated[int, Query(ge=0, lt=2**62)] = 0,
) -> Response:
    asked = {"search": search, "status": status, "agent": agent, "tag": tag, "thread": thread}
    is_filtered = any(asked.values()) or bool(before)
    runs = service.runs(
        caller,
        PAGE + 1,
        search=search.strip(),
        status=None if status == "person" else status,
        needs_person=status == "person",
        agent=agent.strip(),
        tags=api.tags_of([tag] if tag else []),
        thread=thread,
        before=before,
    )
    is_needed = caller.may_answer and not is_filtered
    needing = service.runs(caller, MOST_NEEDING + 1, needs_person=True) if is_needed else []
    given = {name: value for name, value in asked.items() if value}
    values = {
        "runs": runs[:PAGE],
        "older": urlencode(given | {"before": runs[PAGE - 1].record.key}) if runs[PAGE:] else "",
        "needing": needing[:MOST_NEEDING],
        "more_needing": bool(needing[MOST_NEEDING:]),
        "asked": asked,
        "is_filtered": is_filtered,
        "statuses": list(STATUSES),
    }
    shown = list(map(_pulse, runs + needing))
    return _page(request, shown, lambda live: html.render("runs.html", live, **values))


@router.get("/runs/{run_id}")
@for_every_caller
def show_run(request: Request, run: TheRun, service: TheService, caller: TheCaller) -> Response:
    if not caller.audience.sees_all:
        return show_thread(request, run, service, caller)
    shown = [_pulse(run), *((child.status, child.record.updated) for child in run.children)]
    return _page(request, shown, lambda live: html.run_page(run, live))


@router.get("/runs/{run_id}/values")
def stored_values(run: TheRun) -> Response:
    return api.Json(html.stored_values(shareable(run)))


@router.get("/runs/{run_id}/sources/{number}")
@for_every_caller
def show_source(request: Request, run: TheRun, number: int) -> Response:
    if not (citation := next((c for c in run.citations if c.get("number") == number), None)):
        raise Refused(404, f"The report has no source {number}.")
    values = {"run": run, "citation": citation, "passages": sources.around(run, citation)}
    return HTMLResponse(html.render("source.html", _live(request), **values))


def _takes_files(agent: Definition[Any] | None) -> bool:
    return agent is not None and "files" in agent.state.__dataclass_fields__


@router.get("/ask")
@for_every_caller
def ask(request: Request, service: TheService) -> Response:
    if not (agents := service.agents):
        raise Refused(404, "No agent is served here. For that, use `agentrt serve`.")
    values = {
        "with_depth": [name for name in agents if "depth" in agents[name].settings.options()],
        "takes_files": any(map(_takes_files, agents.values())),
    }
    return HTMLResponse(html.render("ask.html", _live(request), **values))


@router.get("/threads/{run_id}")
@for_every_caller
def show_thread(request: Request, run: TheRun, service: TheService, caller: TheCaller) -> Response:
    turns = service.turns(caller, service.thread(caller, run.id)[1], conversation.MOST_TURNS)
    if not turns:
        raise Refused(404, f"Run {run.id} is no part of a conversation of yours.")
    shown = [(_pulse(one), conversation.being_written(one)) for one in turns]
    takes_files = _takes_files(service.agents.get(turns[-1].record.agent))
    return _page(request, shown, lambda live: conversation.page(turns, live, takes_files))


@router.post("/threads")
@for_every_caller
async def say(
    request: Request,
    service: TheService,
    caller: TheCaller,
    agent: Field,
    key: Field,
    goal: Field = "",
    thread: Field = "",
    depth: Field = "",
    files: list[UploadFile | str] | None = None,
) -> Response:
    has_depth = "depth" in service.agent(agent).settings.options()
    attached = await uploaded(files or ())
    earlier = await in_thread(service.find, caller, key)
    try:
        run = await service.start(
            caller,
            agent,
            goal.replace("\r\n", "\n"),
            id=key,
            thread=thread or None,
            files=attached,
            depth=depth if depth and has_depth else None,
        )
    except UsageError as error:
        if isinstance(error, Refused) or not earlier:
            raise
        raise Refused(
            409,
            f"Your earlier message did arrive: “{one_line(earlier.goal, 80)}”. If this is a "
            "different one, send it again.",
        ) from None
    return api.Json({} if thread else {"open": f"{_live(request).base}/threads/{run.id}"})


@router.post("/runs/{run_id}/answer")
@for_every_caller
async def answer_card(
    request: Request,
    run: TheRun,
    caller: TheCaller,
    waiting: Field,
    verdict: Annotated[Verdict, Form()],
) -> Response:
    require_answerer(caller)
    typed = {name: str(text).replace("\r\n", "\n") for name, text in (await request.form()).items()}
    text = typed.get("text", "")

    def record() -> None:
        changed = _changed(card_of(caller, run, waiting).waiting.arguments, typed, hider(run))
        if (text.strip() and verdict in ("approve", "retry")) or (changed and verdict != "approve"):
            raise UsageError(
                "That button would discard what you typed. Send it with another button, or clear "
                "it first."
            )
        answer(caller, run, waiting, verdict, text, changed, text if verdict == "result" else None)

    await in_thread(record)
    return api.Json({})


def _changed(
    arguments: dict[str, Any], typed: dict[str, str], hide: Callable[[str], str]
) -> dict[str, Any]:
    changed = {}
    for name, value in arguments.items():
        shown = html.editable(value)
        if (text := typed.get(f"argument:{name}")) not in (None, shown, hide(shown)):
            changed[name] = text
            with suppress(ValueError, RecursionError):  # then the tool's schema refuses the text
                changed[name] = text if isinstance(value, str) else json.loads(str(text))
    return changed


@router.post("/runs/{run_id}/send")
@for_every_caller
def send(run: TheRun, caller: TheCaller, waiting: Field, text: Field, key: Field) -> Response:
    asked = card_of(caller, run, waiting).waiting
    holder = next((one.run for one in run.blocked if one.path == asked.call), None)
    if not (isinstance(holder, Run) and asked.reason == "message"):
        raise Refused(409, "That does not wait for a message.")
    topic = next(one.detail for one in run.waiting if one.call == asked.call)  # it may be hidden
    send_message(caller, holder, text.replace("\r\n", "\n"), topic, key)
    return api.Json({})


class _Ceilings(schemas.Ceilings):
    key: str = ""


@router.post("/runs/{run_id}/resume")
@for_every_caller
async def resume(
    run: TheRun, service: TheService, caller: TheCaller, form: Annotated[_Ceilings, Form()]
) -> Response:
    await service.resume(caller, run, **form.model_dump(exclude={"key"}))
    return api.Json({})
