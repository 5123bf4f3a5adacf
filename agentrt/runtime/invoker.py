"""Runs a tool's functions, sync or async, and knows which side effects are still going on."""

import asyncio
import copy
import inspect
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from typing import Any

from agentrt.core.calls import ToolCall
from agentrt.core.errors import ToolError
from agentrt.core.settings import Settings
from agentrt.core.tool import ToolContext, context_parameter
from agentrt.runtime import deps
from agentrt.runtime.in_flight import InFlight
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import in_thread

QUICK_SECONDS = 0.002  # beyond this, a tool takes far longer than the runtime around it
calling_a_tool = ContextVar("calling_a_tool", default=False)


class Invoker:
    def __init__(
        self, journal: Journal, settings: Settings, cleanup: AsyncExitStack, in_flight: InFlight
    ) -> None:
        self._in_flight = in_flight
        self._journal, self._settings, self._cleanup = journal, settings, cleanup
        self._resources: dict[Any, Any] = {}
        self._running: set[threading.Event] = set()  # each is set when its side effect ends

    @property
    def has_running_effects(self) -> bool:
        return bool(self._running)

    async def invoke(
        self,
        function: Callable[..., Any],
        record: CallRecord,
        call: ToolCall,
        on_key: Callable[[], None] = lambda: None,
    ) -> Any:
        """Run the tool's own function, its approval rule, its preview or its recover.

        `on_key` is called before that is given its idempotency key.
        """
        if self._settings.deps is None or not call.tool.context_parameter:
            return await self._invoke(function, record, call, on_key)
        with deps.noting_changes(self._settings.deps, self._journal, record):
            return await self._invoke(function, record, call, on_key)

    async def _invoke(
        self,
        function: Callable[..., Any],
        record: CallRecord,
        call: ToolCall,
        on_key: Callable[[], None],
    ) -> Any:
        tool = call.tool
        calling_a_tool.set(True)  # each call has a task of its own
        # Copied, or a tool could change the phase's data in a way that no resume would repeat.
        arguments = copy.deepcopy(tool.completed(call.arguments))
        own = function is tool.function
        if function is tool.approval:
            arguments = tool.for_rule(arguments, self._context(record, on_key))
        elif parameter := tool.context_parameter if own else context_parameter(function):
            arguments[parameter] = self._context(record, on_key)
        work, effect = partial(function, **arguments), own and not record.idempotent
        deadline = asyncio.timeout(tool.timeout)
        if inspect.iscoroutinefunction(function):
            value = work()
        else:
            block = QUICK_SECONDS if self._in_flight.may_block(calls=1) else 0
            value = in_thread(self._run, work, self._track(effect), block=block)
            if value.done() and not inspect.isawaitable(value.result()):
                return value.result()
        ended = self._track(effect)
        try:
            async with deadline:
                value = await value
                # A plain function may wrap an async one.
                return await value if inspect.isawaitable(value) else value
        except Exception:  # a `finally` in the tool may have replaced the timeout's own error
            if deadline.expired():
                raise TimeoutError(f"no result after {tool.timeout:g} s.") from None
            raise
        finally:
            self._end(ended)

    def join(self) -> None:
        """Wait for side effects that have outlived a timeout or a stop."""
        for ended in list(self._running):
            ended.wait()

    def _run(self, work: Callable[[], Any], ended: threading.Event | None) -> Any:
        try:
            value = work()
            return list(value) if isinstance(value, Iterator) else value  # a generator's body
        finally:
            self._end(ended)

    def _track(self, effect: bool) -> threading.Event | None:
        if not effect:
            return None
        self._running.add(ended := threading.Event())
        return ended

    def _end(self, ended: threading.Event | None) -> None:
        if ended:
            self._running.discard(ended)
            ended.set()

    def _context(self, record: CallRecord, on_key: Callable[[], None]) -> ToolContext:
        run = self._journal.run

        def read_key() -> str:
            on_key()
            return sha256(f"{run.uid} {record.id} {record.digest}".encode()).hexdigest()[:32]

        return ToolContext(
            run_id=run.id,
            tags=json.loads(run.tags),
            read_key=read_key,
            settings=self._settings,
            runs_dir=self._journal.store.folder,
            started=run.created,
            progress=self._journal.progress,
            notice=partial(self._journal.note, "notice", call=record.id),
            result_of=self._result_of,
            resources=self._resources,
            cleanup=self._cleanup,
        )

    def _result_of(self, call_id: str) -> Any:
        store, run = self._journal.store, self._journal.run
        step = int(call_id.partition(".")[0])
        found = [
            call for call in store.calls(run, step, step) if call.id == call_id and call.result
        ]
        if not found:
            raise ToolError(f"Call {call_id} has no result.")
        return store.unpacker(run).unpack(found[-1].result)
