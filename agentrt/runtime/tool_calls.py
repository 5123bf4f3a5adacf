"""Performs tool calls.

Invariants:
- A call with side effects that started and has no outcome runs again only if a person says so, or
  if its own `recover` finds no effect after the process that started it is known to have died.
- No tool gets a masked credential, and no phase gets a result that is not whole.
"""

import asyncio
import json
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from agentrt.core.calls import Outcome, ToolCall
from agentrt.core.errors import AgentrtError, Outage, StoreError, describe
from agentrt.core.secrets import MARKER, scrub, without_guesses
from agentrt.core.structured import problems
from agentrt.core.values import Unstorable, as_declared, plain, rebuild
from agentrt.retries import ATTEMPTS, transient
from agentrt.runtime.approvals import Approvals
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.doubt import leaves_doubt
from agentrt.runtime.failures import traceback_of
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.orphans import Orphans
from agentrt.runtime.stops import NotRun, Wait
from agentrt.store.matching import idempotency_of
from agentrt.store.records import LOST_IN_FLIGHT, AnswerRecord, CallRecord

LARGEST_RESULT = 100_000_000  # characters


class _Failed(Exception):
    """The tool itself raised, as opposed to the runtime around it."""


def _transient_or_failed(error: BaseException) -> bool:
    return transient(error) or isinstance(error, _Failed)


class ToolCalls:
    def __init__(
        self, attempts: Attempts, invoker: Invoker, orphans: Orphans, last_owner_dead: bool
    ) -> None:
        self._attempts, self._journal, self._invoker = attempts, attempts.journal, invoker
        self._approvals = Approvals(self._journal, invoker)
        # One approved call could make another's preview untrue between its check and its effect.
        self._previewed = asyncio.Lock()
        self._orphans, self._last_owner_dead = orphans, last_owner_dead

    async def perform(self, record: CallRecord, call: ToolCall) -> Outcome:
        tool, answer = call.tool, self._journal.inbox.answer(record)
        asked, call = call, self._approvals.edited(record, call, answer)
        record.returns = "" if tool.idempotent else tool.result_schema
        in_doubt = record.status == "started" or record.reason == "in_doubt"
        if in_doubt and not tool.idempotent and (outcome := await self._settle_doubt(record, call)):
            return outcome
        if answer and answer.verdict == "deny":
            return self._journal.deny(record, call, answer)
        try:
            _refuse_markers(call)
            if not answer:
                return await self._approve(record, call) or await self._run(record, call)
            # An idempotent call that was in flight may have changed its own preview.
            if not tool.preview or (tool.idempotent and in_doubt):
                return await self._run(record, call)
            async with self._previewed:
                await self._approvals.confirm(record, asked, answer)
                return await self._run(record, call)
        except NotRun as refusal:
            return self._journal.fail(record, call, f"Not run: {refusal}", "not_run")

    async def _approve(self, record: CallRecord, call: ToolCall) -> Outcome | None:
        """Raise `Wait` if the call needs a person's approval. If it only repeats what a sub-agent
        did before it failed, give that outcome."""
        journal, repeats = self._journal, call.repeats
        untried = call.by_model and record.status == "new" and not record.attempts
        if untried and (orphan := self._orphans.claim(record, call.delegation)):
            journal.note("claimed", f"It asks again for call {orphan.record.id}", record.id)
            repeats = f"call {orphan.record.id}, which a sub-agent made before it failed"
            if self._orphans.is_retry(orphan, record, call.delegation):
                journal.note("notice", f"Not run: it repeats {repeats}.", record.id)
                return self._journal.succeed(
                    record, call, journal.codec.unpack(orphan.record.result)
                )
        if repeats or record.reason == "approval" or await self._approvals.is_needed(record, call):
            raise await self._approvals.request(record, call, repeats)
        return None

    async def _run(self, record: CallRecord, call: ToolCall) -> Outcome:
        attempt, retries = partial(self._attempt, record, call), call.tool.retries
        policy = (_transient_or_failed, retries + 1) if retries else (transient, ATTEMPTS)
        try:
            value = await self._attempts.retrying(record, attempt, *policy)
        except _Failed as failure:
            return self._journal.fail(record, call, str(failure))
        return self._record(record, call, value)

    async def _attempt(self, record: CallRecord, call: ToolCall) -> Any:
        tool = call.tool
        record.idempotent = idempotency_of(call)
        # Only by finishing it can a cancelled phase learn that there is something to undo.
        half_done = tool.idempotent and tool.has_effects and record.status == "started"
        await self._attempts.begin(record, even_unwanted=half_done)
        if tool.has_effects:
            self._orphans.add_effect(record.id)
        try:
            return await self._invoker.invoke(tool.function, record, call)
        except Outage:
            self._journal.transition(record, "release")
            raise
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            # A library's message may quote a URL with a key that we were never told of.
            said = (
                str(error) if isinstance(error, AgentrtError) else without_guesses(describe(error))
            )
            if not isinstance(error, AgentrtError):
                self._journal.note("traceback", traceback_of(error), record.id)
            if not tool.idempotent and leaves_doubt(error):
                raise self._doubt(said) from None
            raise _Failed(said) from None

    def _record(self, record: CallRecord, call: ToolCall, value: Any) -> Outcome:
        try:
            if isinstance(value, str | bytes) and len(value) > LARGEST_RESULT:
                raise Unstorable(f"it is longer than {LARGEST_RESULT:,} characters")
            form = value if call.by_model else call.tool.to_store(value)
            return self._journal.succeed(record, call, form)
        except Unstorable as error:
            problem = f"The tool ran, but its result cannot be stored: {error}."
        if record.idempotent:
            return self._journal.fail(record, call, problem)
        if call.by_model:  # as a failure, it would invite the model to cause the effect again
            return self._journal.succeed(record, call, problem)
        with suppress(Unstorable):
            problem += f" Mend that, and give the result, which was: {json.dumps(plain(value))}"
        if answer := self._journal.inbox.answer(record, record.attempts):
            self._journal.void(answer, "That result cannot be stored.")
        raise self._doubt(problem)

    async def _settle_doubt(self, record: CallRecord, call: ToolCall) -> Outcome | None:
        """The call's outcome, or None if it is to be run again."""
        if answer := self._journal.inbox.answer(record, record.attempts):
            return None if answer.verdict == "retry" else self._as_answered(record, call, answer)
        crashed = record.status == "started"
        doubt = Wait("in_doubt")
        if crashed:
            doubt = self._doubt(LOST_IN_FLIGHT)
        if recover := call.tool.recover:
            try:
                found = await self._invoker.invoke(recover, record, call)
            except Exception as error:
                doubt = self._doubt(
                    f"Its recover function could not tell: {scrub(describe(error))}"
                )
            else:
                if found is not None:
                    self._journal.note(
                        "notice", "Its recover function found that it happened.", record.id
                    )
                    return self._record(record, call, found)
                if crashed and self._last_owner_dead:  # otherwise it may yet happen
                    self._journal.note("notice", "Its recover function found no effect.", record.id)
                    return None
        raise doubt

    def _as_answered(self, record: CallRecord, call: ToolCall, answer: AnswerRecord) -> Outcome:
        text, tool = self._journal.codec.reveal(answer.text), call.tool
        if answer.verdict == "fail":
            return self._journal.fail(record, call, text, "given_up")
        if answer.verdict == "stored":
            return self._journal.succeed(record, call, json.loads(text))
        try:
            if answer.verdict == "result":
                return self._record(record, call, tool.from_text(text))
            return self._record(record, call, as_declared(tool.returns, rebuild(json.loads(text))))
        except ValidationError as error:  # by a rule that its schema does not state
            why = f"The result that was given does not fit {tool.name}: {problems(error)}."
            self._journal.void(answer, why)
            raise self._doubt(why) from None

    def _doubt(self, why: str) -> Wait:
        return Wait("in_doubt", self._journal.sealed(why))


def _refuse_markers(call: ToolCall) -> None:
    """A marker is never expanded, since a page could have the model ask for that."""
    if not call.tool.takes_markers and (found := MARKER.search(repr(plain(call.arguments)))):
        raise NotRun(
            f"its arguments hold a marker that only stands for the value of {found[1]}. A tool "
            "that needs that value has to read it itself."
        )
