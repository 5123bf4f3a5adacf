"""POST /agui/NAME."""

from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from itertools import takewhile
from typing import Any

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Response

from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.files import File
from agentrt.core.secrets import scrub
from agentrt.core.text import valid
from agentrt.history.events import Event
from agentrt.runtime import following
from agentrt.runtime.run import Run
from agentrt.server.access import Caller
from agentrt.server.agui import interrupts, messages
from agentrt.server.dependencies import TheCaller, TheService
from agentrt.server.errors import status_of
from agentrt.server.service import Service
from agentrt.server.streaming import EventStream
from agentrt.threads import in_thread
from agentrt.views import trajectory, transcript

MOST_TURNS = 500  # of a thread, in a snapshot
router = APIRouter(include_in_schema=False)  # the protocol has a description of its own


@router.post("/agui/{name}")
async def run_agent(
    name: str, body: ag.RunAgentInput, service: TheService, caller: TheCaller
) -> Response:
    service.agent(name)
    exchange, encoder = _Exchange(service, caller, name, body), EventEncoder()

    async def encoded() -> AsyncIterator[bytes]:
        yield encoder.encode(ag.RunStartedEvent(**exchange.names, protocol_version="1.0")).encode()
        try:
            async with aclosing(exchange.events()) as events:
                async for event in events:
                    yield encoder.encode(event).encode()
        except AgentrtError as error:
            problem = ag.RunErrorEvent(message=valid(scrub(str(error))), code=str(status_of(error)))
            yield encoder.encode(problem).encode()

    return EventStream(encoded(), service, caller)


class _Exchange:
    def __init__(
        self, service: Service, caller: Caller, agent: str, body: ag.RunAgentInput
    ) -> None:
        self._service, self._caller, self._agent, self._body = service, caller, agent, body
        self.names: dict[str, Any] = {
            "thread_id": valid(body.thread_id),
            "run_id": valid(body.run_id),
        }
        self._thread = ""
        self._turns: list[Run] = []
        self._ids: dict[str, str] = {}  # the client's for its messages, by the runs that they began
        self._told: dict[str, list[Event]] = {}  # by run: what the client has of it

    async def events(self) -> AsyncGenerator[ag.BaseEvent, None]:
        await in_thread(self._read_thread)
        last, cursors = self._body.messages[-1] if self._body.messages else None, {}
        replayed = ""
        if isinstance(last, ag.UserMessage) and not self._body.resume:
            replayed = await self._say(last)
        for run in self._turns:
            if run.id != replayed:  # whose events are all streamed, however soon it has ended
                self._told[run.id], cursors[run.id] = await in_thread(transcript.so_far, run)
        moving = [run for run in self._turns if run.status in ("ready", "running", "waiting")]
        for entry in self._body.resume or ():
            await in_thread(interrupts.apply, self._caller, self._turns, entry)
        yield self._snapshot()
        followed = [run for run in self._turns if run in moving or run.id == replayed]
        for run in followed or self._turns[-1:]:
            async with aclosing(self._follow(run, cursors.get(run.id))) as events:
                async for event in events:
                    yield event
            if run.status == "waiting":
                break
        if len(followed) > 1 or (followed and run.status == "waiting"):
            yield self._snapshot()  # which puts each reply after the message that it answers
        yield await in_thread(self._ending, run if self._turns else None)

    def _read_thread(self) -> None:
        thread, latest = self._service.thread(self._caller, self._body.thread_id)
        self._thread, self._turns = thread, self._service.turns(self._caller, latest, MOST_TURNS)
        said = (one.id for one in self._body.messages if isinstance(one, ag.UserMessage))
        self._ids = {self._caller.run_id(messages.run_id_for(thread, id)): valid(id) for id in said}

    async def _say(self, last: ag.UserMessage) -> str:
        """Start the run for what the user has newly said, and give its id."""
        stored = {self._ids.get(run.id, run.id): run for run in self._turns}
        if again := stored.get(last.id):
            if again is self._turns[-1] and again.status in ("failed", "interrupted"):
                await self._service.resume(again)
            return again.id
        unheard = takewhile(
            lambda one: isinstance(one, ag.UserMessage) and one.id not in stored,
            reversed(self._body.messages),
        )
        parts = [part for one in reversed(list(unheard)) for part in _parts(one)]
        run = await self._service.start(
            self._caller,
            self._agent,
            "\n\n".join(part for part in parts if isinstance(part, str)),
            id=messages.run_id_for(self._thread, last.id),
            thread=self._body.thread_id,
            files=[part for part in parts if isinstance(part, File)],
        )
        await in_thread(self._read_thread)
        return run.id

    async def _follow(self, run: Run, cursor: str | None) -> AsyncGenerator[ag.BaseEvent, None]:
        speaks, told = await in_thread(transcript.speaks, run), self._told.setdefault(run.id, [])
        translator = messages.Translator(run, speaks)
        while True:
            async with aclosing(aiter(run.stream(cursor))) as events:
                async for event in events:
                    for one in translator.translate(event):
                        yield one
                    if event.type == "retract" and speaks:
                        yield self._snapshot()
                    told += [event] * transcript.is_kept(event, speaks)
                    cursor = event.cursor
            if self._caller.may_answer or not interrupts.interrupts(run):
                break
            await following.until(
                run, lambda now: not following.needs_someone(now) or now.status != "waiting"
            )
        for one in translator.close_all():
            yield one
        if closing := transcript.closing(run, told):
            told.append(closing)
            for one in translator.whole(closing):
                yield one

    def _snapshot(self) -> ag.MessagesSnapshotEvent:
        said: list[ag.Message] = []
        for run in self._turns:
            said.append(messages.user_message(run, self._ids))
            said += messages.as_messages(run, self._told.get(run.id, []))
        return ag.MessagesSnapshotEvent(messages=said)

    def _ending(self, run: Run | None) -> ag.BaseEvent:
        if not run or run.status == "done":
            return ag.RunFinishedEvent(**self.names, outcome=ag.RunFinishedSuccessOutcome())
        if run.status == "cancelled":
            return ag.RunFinishedEvent(**self.names, outcome=ag.RunFinishedCancelledOutcome())
        if asked := interrupts.interrupts(run):
            outcome = ag.RunFinishedInterruptOutcome(interrupts=asked)
            return ag.RunFinishedEvent(**self.names, outcome=outcome)
        waits = " ".join(f"{trajectory.headline(one)}." for one in run.waiting[:1])
        return ag.RunErrorEvent(message=valid(waits or run.error or run.status), code=run.status)


def _parts(message: ag.Message) -> Iterator[str | File]:
    assert isinstance(message, ag.UserMessage)
    for part in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(part, str | ag.TextPart):
            yield part if isinstance(part, str) else part.text
        elif not isinstance(part.source, ag.DataSource):
            raise UsageError("Send a file's data. The server fetches no address for a client.")
        else:
            try:
                yield File(b64decode(part.source.value), part.source.mime_type)
            except ValueError:
                raise UsageError("A file's data is not base64.") from None
