"""Performs tool calls.

Invariants:
- A call with side effects that started and has no outcome runs again only if a person says so, or
  if `Recovery` finds that it did not happen.
- A call that the ledger takes for a repeat starts only once a person has approved it.
- No tool gets a masked credential, and no phase gets a result that is not whole.
"""

import asyncio
import json
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from agentrt.core.calls import Outcome, ToolCall
from agentrt.core.errors import AgentrtError, ChangedCode, Outage, StoreError, describe
from agentrt.core.secrets import MARKER, without_guesses
from agentrt.core.structured import problems
from agentrt.core.values import Unstorable, as_declared, plain, rebuild
from agentrt.retries import ATTEMPTS, transient
from agentrt.runtime.approvals import Approvals, Stale
from agentrt.runtime.attempts import Attempts
from agentrt.runtime.bookkeeper import Bookkeeper
from agentrt.runtime.doubt import is_lost_reply, proves_no_effect
from agentrt.runtime.failures import traceback_of
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.recovery import Recovery
from agentrt.runtime.stops import NotRun, Wait
from agentrt.store.matching import idempotency_of
from agentrt.store.records import ECHOED, KEYED, AnswerRecord, CallRecord

LARGEST_RESULT = 100_000_000  # characters
MAY_HAVE_ACTED = "It may have taken effect before it failed."


class _Failed(Exception):
    """The tool itself raised, as opposed to the runtime around it."""


class _KeyWithheld(BaseException):
    """Stops a tool that asks for its key when it must not act. No `except Exception` hides it."""


def _transient_or_failed(error: BaseException) -> bool:
    return transient(error) or isinstance(error, _Failed)


class ToolCalls:
    def __init__(
        self, attempts: Attempts, invoker: Invoker, bookkeeper: Bookkeeper, recovery: Recovery
    ) -> None:
        self._attempts, self._journal, self._invoker = attempts, attempts.journal, invoker
        self._approvals = Approvals(self._journal, invoker)
        # One approved call could make another's preview untrue between its check and its effect.
        self._previewed = asyncio.Lock()
        self._bookkeeper, self._recovery = bookkeeper, recovery

    async def perform(self, record: CallRecord, call: ToolCall) -> Outcome:
        answer = self._journal.inbox.answer(record)
        record.returns = "" if call.tool.idempotent else call.tool.result_schema
        if answer and answer.verdict == "deny":
            return self._journal.deny(record, call, answer)
        try:
            if answer:
                return await self._perform_approved(record, call, answer)
            if outcome := await self._settle_doubt(record, call):
                return outcome
            _refuse_markers(call)
            return await self._admit(record, call) or await self._run(record, call)
        except NotRun as refusal:
            return self._journal.fail(record, call, f"Not run: {refusal}", "not_run")

    async def _admit(self, record: CallRecord, call: ToolCall) -> Outcome | None:
        """Raise `Wait` if the call needs a person's approval. If it only repeats what a sub-agent
        did before it failed, give that outcome."""
        journal = self._journal
        repeat = None if record.attempts else self._bookkeeper.repeat_of(record)
        if repeat and repeat.is_echo and record.status == "new":
            earlier = repeat.described(journal.run)
            journal.note("notice", f"Not run: it repeats {earlier}.", record.id)
            record.note, result = repeat.entry.record.id, repeat.entry.record.result
            return journal.succeed(record, call, journal.codec.unpack(result), ECHOED)
        must_ask = (repeat and not call.approved) or record.reason == "approval"
        if must_ask or await self._approvals.is_needed(record, call):
            raise await self._ask(record, call)
        return None

    async def _ask(self, record: CallRecord, call: ToolCall) -> Wait:
        why = ""
        if repeat := self._bookkeeper.repeat_of(record):
            hint = "" if call.tool.approval else " To allow that unasked, give it repeats=True."
            why = f"This repeats {repeat.described(self._journal.run)}.{hint}"
        return await self._approvals.request(record, call, why)

    async def _perform_approved(
        self, record: CallRecord, asked: ToolCall, answer: AnswerRecord
    ) -> Outcome:
        approvals, in_flight = self._approvals, record.status == "started"
        try:
            shown = approvals.as_shown(record, asked)
            call = approvals.as_edited(record, shown, answer)
            if record.effect:
                self._bookkeeper.asked(record, call)
            if outcome := await self._settle_doubt(record, call):
                return outcome
            _refuse_markers(call)
            if in_flight and call.tool.idempotent:  # it may have changed its own preview
                return await self._run(record, call)
            async with self._previewed if call.tool.preview else nullcontext():
                await approvals.confirm(record, shown, answer)
                return await self._run(record, call)
        except Stale as why:
            if record.may_have_acted and not self._is_cleared(record):
                raise ChangedCode(
                    f"{record.name} can no longer take call {record.id}: {why}"
                ) from None
            raise await approvals.request_again(record, asked, answer, str(why)) from None

    async def _run(self, record: CallRecord, call: ToolCall) -> Outcome:
        doubts: list[bool] = []  # for each failed attempt, whether it may have acted
        # If an earlier owner's attempt may have read its key, no later one can show it harmless.
        attempt = partial(self._attempt, record, call, doubts, record.idempotent)
        retries = call.tool.retries
        policy = (_transient_or_failed, retries + 1) if retries else (transient, ATTEMPTS)
        try:
            value = await self._attempts.retrying(record, attempt, *policy)
        except _Failed as failure:
            if record.effect and any(doubts):
                return self._journal.fail(record, call, f"{failure}\n{MAY_HAVE_ACTED}")
            return self._journal.fail(record, call, str(failure), "no_effect")
        return self._record(record, call, value)

    async def _attempt(
        self, record: CallRecord, call: ToolCall, doubts: list[bool], found_as: int
    ) -> Any:
        tool = call.tool
        # After a crash nobody knows whether a tool had read its key, so its intent says it had.
        record.idempotent = idempotency_of(call)
        if tool.idempotent and (record.effect or tool.may_read_key):
            record.idempotent = KEYED
        # Only by finishing it can a cancelled phase learn that there is something to undo.
        half_done = record.idempotent == KEYED and record.status == "started"
        await self._attempts.begin(record, even_unwanted=half_done)
        try:
            return await self._invoke(record, call, found_as)
        except Outage:
            self._journal.transition(record, "release")
            raise
        except (StoreError, Wait, asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A library's message may quote a URL with a key that we were never told of.
            said = (
                str(error) if isinstance(error, AgentrtError) else without_guesses(describe(error))
            )
            if not isinstance(error, AgentrtError):
                self._journal.note("traceback", traceback_of(error), record.id)
            if (is_lost := is_lost_reply(error)) and not tool.idempotent:
                raise self._doubt(said) from None
            doubts.append(is_lost or not proves_no_effect(error))
            raise _Failed(said) from None

    async def _invoke(self, record: CallRecord, call: ToolCall, found_as: int) -> Any:
        """Run the tool. One that seemed harmless enters the ledger when it reads its key, and is
        stopped there if it is a repeat."""
        if record.effect or not call.tool.may_read_key:
            return await self._invoker.invoke(call.tool.function, record, call)
        is_over = is_repeat = False

        def on_key() -> None:
            nonlocal is_repeat
            if not (record.effect or is_over):
                self._bookkeeper.asked(record, call)
                is_approved = call.approved or self._journal.inbox.answer(record)
                is_repeat = bool(self._bookkeeper.repeat_of(record) and not is_approved)
            if is_repeat or not record.effect:  # or its thread has outlived the call
                raise _KeyWithheld

        try:
            return await self._invoker.invoke(call.tool.function, record, call, on_key)
        finally:
            is_over = True
            if not record.effect:
                self._journal.amend(record, idempotent=found_as)
            if is_repeat:
                self._journal.transition(record, "release", attempts=record.attempts - 1)
                raise await self._ask(record, call)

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
        """Return the outcome of a call that is in doubt, or None if the call is to be run."""
        in_doubt = record.status == "started" or record.reason == "in_doubt"
        if call.tool.idempotent or not in_doubt or self._is_cleared(record):
            return None
        if answer := self._journal.inbox.answer(record, record.attempts):
            return self._as_answered(record, call, answer)
        if (found := await self._recovery.result_of(record, call)) is not None:
            return self._record(record, call, found)
        self._journal.transition(record, "release")
        return None

    def _is_cleared(self, record: CallRecord) -> bool:
        answer = self._journal.inbox.answer(record, record.attempts)
        return bool(answer and answer.verdict == "retry")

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
