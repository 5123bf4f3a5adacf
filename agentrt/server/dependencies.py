"""What routes are handed."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from starlette.datastructures import UploadFile

from agentrt.core.files import File
from agentrt.core.text import one_line, valid
from agentrt.runtime.run import Run
from agentrt.server.access import Caller
from agentrt.server.errors import Refused
from agentrt.server.service import Service

Route = TypeVar("Route", bound=Callable[..., Any])
_FOR_EVERY_CALLER: set[Callable[..., Any]] = set()


def for_every_caller(route: Route) -> Route:
    """Open a route to all callers. It must show a run only through the caller's `audience`."""
    _FOR_EVERY_CALLER.add(route)
    return route


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["agentrt.caller"]
    return caller


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]


async def require_open_route(request: Request, caller: TheCaller) -> None:
    """Keep every route that is not `for_every_caller` to those who see everything."""
    if not (caller.audience.sees_all or request.scope["endpoint"] in _FOR_EVERY_CALLER):
        raise Refused(404, "There is no such page for you.")


def _run(run_id: str, service: TheService, caller: TheCaller) -> Run:
    return service.open(caller, run_id)


TheRun = Annotated[Run, Depends(_run)]


async def uploaded(parts: Sequence[UploadFile | str]) -> list[File]:
    """A form with no file chosen still sends an empty one."""
    given = [
        part for part in parts if isinstance(part, UploadFile) and (part.filename or part.size)
    ]
    names = [one_line(valid(PurePosixPath(part.filename or "").name)) for part in given]
    return [File(await part.read(), name=name) for part, name in zip(given, names, strict=True)]
