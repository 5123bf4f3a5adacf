"""POST /agui/NAME."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from itertools import takewhile
from typing import Any

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Request, Response

from agentrt.core.errors import AgentrtError, UsageError
from agentrt.core.text import valid
from agentrt.history.events import Event
from agentrt.runtime import following
from agentrt.runtime.run import Run
from agentrt.server.access import Caller
from agentrt.server.agui import interrupts, messages
from agentrt.server.agui.requests import contents, parsed
from agentrt.server.dependencies import TheCaller, TheService, for_every_caller
from agentrt.server.errors import message_of, status_of
from agentrt.server.service import Service
from agentrt.server.streaming import EventStream
from agentrt.threads import in_thread
from agentrt.views import transcript, waits

MOST_TURNS = 500  # of a thread, in a snapshot
router = APIRouter(include_in_schema=False)  # the protocol has a description of its own


@router.post("/agui/{name}")
@for_every_caller
async def run_agent(
    name: str, request: Request, service: TheService, caller: TheCaller
) -> Response:
    service.agent(name)
    body = await in_thread(parsed, await request.body())
    exchange, encoder = _Exchange(service, caller, name, body), EventEncoder()

    async def encoded() -> AsyncIterator[bytes]:
        yield encoder.encode(ag.RunStartedEvent(**exchange.names, protocol_version="1.0")).encode()
        try:
            async with aclosing(exchange.events()) as events:
                async for event in events:
                    yield encoder.encode(event).encode()
        except AgentrtError as error:
            message = valid(message_of(error, caller))
            problem = ag.RunErrorEvent(message=message, code=str(status_of(error)))
            yield encoder.encode(problem).encode()

    return EventStream(encoded(), service, caller)


class _Exchange:
    def __init__(
        self, service: Service, caller: Caller, agent: str, body: ag.RunAgentInput
    ) -> None:
        self._service, self._caller, self._agent, self._body = service, caller, agent, body
        self._audience = caller.audience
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
        # Their events are all streamed, however soon they have ended.
        replayed: set[str] = set()
        try:
            async for run_id in self._say():
                replayed.add(run_id)
            cursors = await in_thread(self._read_told, replayed)
            moving = [run for run in self._turns if run.status in ("ready", "running", "waiting")]
            for entry in self._body.resume or ():
                await in_thread(interrupts.apply, self._caller, self._turns, entry)
        except UsageError as error:
            if status_of(error) != 429:  # or the client would send the same again, for ever
                await in_thread(self._read_told, set())
                yield self._snapshot()
            raise
        yield self._snapshot()
        followed = [run for run in self._turns if run in moving or run.id in replayed]
        for run in followed or self._turns[-1:]:
            async with aclosing(self._follow(run, cursors.get(run.id))) as events:
                async for event in events:
                    yield event
            if run.status == "waiting":
                break
        was_edited = await in_thread(self._correct_arguments, followed)
        if was_edited or len(followed) > 1 or (followed and run.status == "waiting"):
            yield self._snapshot()  # which puts each reply after the message that it answers
        yield await in_thread(self._ending, run if self._turns else None)

    def _read_thread(self) -> None:
        thread, latest = self._service.thread(self._caller, self._body.thread_id)
        self._thread, self._turns = thread, self._service.turns(self._caller, latest, MOST_TURNS)
        said = (one.id for one in self._body.messages if isinstance(one, ag.UserMessage))
        self._ids = {self._caller.run_id(messages.run_id_for(thread, id)): valid(id) for id in said}

    def _read_told(self, but: set[str]) -> dict[str, str | None]:
        """Gives the cursors from which to go on."""
        cursors = {}
        for run in self._turns:
            if run.id not in but:
                told, cursors[run.id] = transcript.so_far(run)
                self._told[run.id] = self._audience.events(run, told)
        return cursors

    async def _say(self) -> AsyncIterator[str]:
        """Start a run for each thing that the user has newly said, and give the runs' ids."""
        stored = {self._ids.get(run.id, run.id): run for run in self._turns}
        said = self._body.messages
        if said and (again := stored.get(said[-1].id)) and not self._body.resume:
            if again is self._turns[-1] and again.status in ("failed", "interrupted"):
                await self._service.resume(self._caller, again)
            yield again.id
        unheard = takewhile(
            lambda one: isinstance(one, ag.UserMessage) and one.id not in stored, reversed(said)
        )
        for message in reversed(list(unheard)):
            text, files = await in_thread(contents, message)
            run = await self._service.start(
                self._caller,
                self._agent,
                text,
                id=messages.run_id_for(self._thread, message.id),
                thread=self._body.thread_id,
                files=files,
            )
            await in_thread(self._read_thread)
            yield run.id

    async def _follow(self, run: Run, cursor: str | None) -> AsyncGenerator[ag.BaseEvent, None]:
        speaks, told = await in_thread(transcript.speaks, run), self._told.setdefault(run.id, [])
        translator = messages.Translator(run, speaks)
        while True:
            async with aclosing(aiter(run.stream(cursor))) as events:
                async for whole in events:
                    cursor = whole.cursor
                    if not (event := self._audience.event(run, whole, speaks)):
                        continue
                    for one in translator.translate(event):
                        yield one
                    if event.type == "retract" and speaks:
                        yield self._snapshot()
                    told += [event] * transcript.is_kept(event, speaks)
            if self._caller.may_answer or not self._is_asking(run):
                break
            await following.until(run, lambda _: not self._is_asking(run))
        for one in translator.close_all():
            yield one
        closing = transcript.closing(run, told)
        if closing := closing and self._audience.event(run, closing, speaks):
            told.append(closing)
            for one in translator.whole(closing):
                yield one

    def _correct_arguments(self, runs: list[Run]) -> bool:
        """Note what these runs' calls ran with, and say whether the client was told otherwise."""
        told = {run.id: self._told.get(run.id, []) for run in runs}
        corrected = {
            run.id: self._audience.events(run, transcript.as_run(run, told[run.id])) for run in runs
        }
        self._told |= corrected
        return corrected != told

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
        if self._caller.may_answer and (asked := interrupts.interrupts(self._caller, run)):
            outcome = ag.RunFinishedInterruptOutcome(interrupts=asked)
            return ag.RunFinishedEvent(**self.names, outcome=outcome)
        wanted = " ".join(f"{waits.headline(self._audience.waiting(w))}." for w in run.waiting[:1])
        message = wanted or self._audience.error(run) or run.status
        return ag.RunErrorEvent(message=valid(message), code=run.status)

    def _is_asking(self, run: Run) -> bool:
        return run.status == "waiting" and bool(interrupts.interrupts(self._caller, run))
