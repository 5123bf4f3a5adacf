"""Performs tool calls.

Invariants:
- An approval covers one call with exactly those arguments and that preview.
- A call with side effects that started and has no outcome runs again only if a person says so, or
  if its own `recover` finds no effect after the process that started it is known to have died.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from typing import Any

from agentrt.core.calls import Outcome, ToolCall
from agentrt.core.errors import InDoubt, Outage, StoreError, ToolError, describe
from agentrt.core.secrets import clean
from agentrt.core.text import clip
from agentrt.core.tool import ToolContext, context_parameter
from agentrt.runtime.attempts import Attempts, Wait
from agentrt.runtime.retries import ATTEMPTS, retrying, transient
from agentrt.store.packing import Unstorable
from agentrt.store.records import CallRecord
from agentrt.threads import in_thread

LARGEST_RESULT = 100_000_000  # characters
LONGEST_PREVIEW = 1_000_000
QUICK_SECONDS = 0.002  # beyond this, a tool takes far longer than the runtime around it


class _Failed(Exception):
    """The tool itself raised, as opposed to the runtime around it."""


def _transient_or_failed(error: BaseException) -> bool:
    return transient(error) or isinstance(error, _Failed)


def _leaves_doubt(error: BaseException) -> bool:
    """Whoever's timeout it was, and however it is wrapped, the other side may have acted."""
    errors = [error]
    for one in errors:
        inner = (
            one.__cause__,
            one.__context__,
            *(one.exceptions if isinstance(one, BaseExceptionGroup) else ()),
        )
        errors += [other for other in inner if other and other not in errors]
    kinds = {kind for one in errors for kind in type(one).__mro__}
    return InDoubt in kinds or any("Timeout" in kind.__name__ for kind in kinds)


class ToolCalls:
    def __init__(
        self, attempts: Attempts, resources: dict[Any, Any], cleanup: AsyncExitStack
    ) -> None:
        self._attempts, self._journal = attempts, attempts.journal
        self._resources, self._cleanup = resources, cleanup
        self.last_owner_dead = True
        self.still_running: set[threading.Event] = set()

    async def perform(self, record: CallRecord, call: ToolCall) -> Outcome:
        tool = call.tool
        in_doubt = record.status == "started" or record.reason == "in_doubt"
        if in_doubt and not tool.idempotent and (outcome := await self._settle_doubt(record, call)):
            return outcome
        answer = self._journal.answer(record, 0)
        if answer and answer.verdict == "deny":
            return self._attempts.deny(record, answer.text)
        if not answer and (tool.approval or record.reason == "approval"):
            shown = (
                record.reason == "approval" and record.note
            )  # what a person is reading must not change
            raise Wait("approval", record.note if shown else await self._preview(record, call))
        if (
            answer
            and not record.attempts
            and tool.preview
            and clean(await self._preview(record, call)) != answer.text
        ):
            return self._attempts.fail(
                record, "Not run: what it would do has changed since it was approved."
            )
        try:
            value = await retrying(
                partial(self._attempt, record, call),
                _transient_or_failed if tool.retries else transient,
                partial(self._attempts.announce, record),
                attempts=tool.retries + 1 if tool.retries else ATTEMPTS,
            )
        except _Failed as failure:
            return self._attempts.fail(record, str(failure))
        return self._record(record, value)

    async def _attempt(self, record: CallRecord, call: ToolCall) -> Any:
        tool = call.tool
        record.idempotent = int(tool.idempotent)
        await self._attempts.begin(record)
        try:
            return await self._invoke(tool.function, tool.context_parameter, record, call)
        except Outage:
            self._journal.update(record, status="new")
            raise
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            if not tool.idempotent and _leaves_doubt(error):
                raise Wait("in_doubt", describe(error)) from None
            raise _Failed(describe(error)) from None

    def _record(self, record: CallRecord, value: Any) -> Outcome:
        try:
            if isinstance(value, str | bytes) and len(value) > LARGEST_RESULT:
                raise Unstorable(f"it is longer than {LARGEST_RESULT:,} characters")
            return self._attempts.succeed(record, value)
        except Unstorable as error:
            problem = f"The tool ran, but its result cannot be stored: {error}."
        # As a failure, it would invite the model to cause the same effect again.
        return (
            self._attempts.fail(record, problem)
            if record.idempotent
            else self._attempts.succeed(record, problem)
        )

    async def _settle_doubt(self, record: CallRecord, call: ToolCall) -> Outcome | None:
        """The call's outcome, or None if it is to be run again."""
        if answer := self._journal.answer(record, record.attempts):
            if answer.verdict == "result":
                return self._record(record, call.tool.from_text(answer.text))
            return None if answer.verdict == "retry" else self._attempts.fail(record, answer.text)
        crashed = record.status == "started"
        note = "The run stopped while this call was in flight." if crashed else record.note
        if recover := call.tool.recover:
            try:
                found = await self._invoke(recover, context_parameter(recover), record, call)
            except Exception as error:
                note = f"Its recover function could not tell: {describe(error)}"
            else:
                if found is not None:
                    self._journal.note(
                        "notice", "Its recover function found that it happened.", record.id
                    )
                    return self._record(record, found)
                if crashed and self.last_owner_dead:  # otherwise it may yet happen
                    self._journal.note("notice", "Its recover function found no effect.", record.id)
                    return None
        raise Wait("in_doubt", note)

    async def _preview(self, record: CallRecord, call: ToolCall) -> str:
        if not (preview := call.tool.preview):
            return ""
        try:
            shown = await self._invoke(preview, context_parameter(preview), record, call)
        except Exception as error:
            shown = f"(No preview: {describe(error)})"
        return clip(str(shown), LONGEST_PREVIEW)

    async def _invoke(
        self,
        function: Callable[..., Any],
        parameter: str | None,
        record: CallRecord,
        call: ToolCall,
    ) -> Any:
        arguments = (
            call.arguments | {parameter: self._context(record)} if parameter else call.arguments
        )
        deadline = asyncio.timeout(call.tool.timeout)
        value: Any
        if inspect.iscoroutinefunction(function):
            value = function(**arguments)
        else:
            block = QUICK_SECONDS if self._journal.own_loop and self._attempts.alone else 0
            value = in_thread(self._tracked(record, partial(function, **arguments)), block=block)
            if value.done() and not inspect.isawaitable(value.result()):
                return value.result()
        try:
            async with deadline:
                value = await value
                # A plain function may wrap an async one.
                return await value if inspect.isawaitable(value) else value
        except Exception:  # a `finally` in the tool may have replaced the timeout's own error
            if deadline.expired():
                raise TimeoutError(f"no result after {call.tool.timeout:g} s.") from None
            raise

    def _tracked(self, record: CallRecord, work: Callable[[], Any]) -> Callable[[], Any]:
        if record.idempotent:
            return work
        self.still_running.add(ended := threading.Event())

        def tracked() -> Any:
            try:
                return work()
            finally:
                self.still_running.discard(ended)
                ended.set()

        return tracked

    def join(self) -> None:
        """Wait for side effects whose threads have outlived a timeout or a stop."""
        for ended in list(self.still_running):
            ended.wait()

    def _context(self, record: CallRecord) -> ToolContext:
        run = self._journal.run
        return ToolContext(
            run_id=run.id,
            idempotency_key=sha256(f"{run.uid} {record.id} {record.digest}".encode()).hexdigest()[
                :32
            ],
            settings=self._attempts.settings,
            runs_dir=self._journal.store.folder,
            started=run.created,
            progress=self._progress,
            result_of=self._result_of,
            resources=self._resources,
            cleanup=self._cleanup,
        )

    def _progress(self, what: str, done: int, total: int) -> None:
        for observer in self._journal.observers:
            observer.progress(what, done, total)

    def _result_of(self, call_id: str) -> Any:
        store, run = self._journal.store, self._journal.run
        step = int(call_id.partition(".")[0])
        found = [
            call for call in store.calls(run, step, step) if call.id == call_id and call.result
        ]
        if not found:
            raise ToolError(f"Call {call_id} has no result.")
        return store.unpacker(run).unpack(found[-1].result)
