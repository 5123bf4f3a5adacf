"""Server-sent events, of which only so many streams may be open."""

from collections.abc import AsyncIterable
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.types import Receive, Scope, Send

from agentrt.server.access import Caller
from agentrt.server.limits import require_room
from agentrt.server.service import Service

PING_SECONDS = 15  # proxies close a silent connection
STALLED_SECONDS = 60  # after which a client that reads nothing is dropped


class EventStream(EventSourceResponse):
    """Its events are first asked for once there is room for it."""

    def __init__(self, events: AsyncIterable[Any], service: Service, caller: Caller) -> None:
        super().__init__(events, ping=PING_SECONDS, sep="\n", send_timeout=STALLED_SECONDS)
        self._service, self._caller = service, caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        streams, limits, caller = self._service.streams, self._service.limits, self._caller
        with streams.counting(caller.name):
            require_room(streams.total, limits.streams, "open streams")
            own = 0 if caller.staff else streams.by_name[caller.name]
            require_room(own, limits.streams_of_caller, "open streams of yours")
            await super().__call__(scope, receive, send)
