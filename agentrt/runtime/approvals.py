"""What a person is shown of a tool call, and whether their approval still holds.

Invariant: an approval covers one call with exactly those arguments and that preview.
"""

import json
from dataclasses import replace

from agentrt.core.calls import ToolCall
from agentrt.core.errors import Outage, ToolError, action, describe
from agentrt.core.secrets import scrub
from agentrt.core.text import clip
from agentrt.core.values import plain
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import NotRun, Wait
from agentrt.runtime.waits import deadline
from agentrt.store.records import AnswerRecord, CallRecord

LONGEST_PREVIEW = 1_000_000
STALE = "what it would do has changed since it was approved."
_REPEAT, _NO_PREVIEW = "This repeats ", "(No preview: "


class Approvals:
    def __init__(self, journal: Journal, invoker: Invoker) -> None:
        self._journal, self._invoker = journal, invoker

    async def is_needed(self, record: CallRecord, call: ToolCall) -> bool:
        """Only a rule that plainly says no spares a person the question."""
        if not callable(rule := call.tool.approval):
            return rule
        try:
            return await self._invoker.invoke(rule, record, call) is not False
        except Exception as error:
            why = f"Its approval rule failed, so a person is asked: {describe(error)}"
            self._journal.note("notice", why, record.id)
            return True

    def edited(self, record: CallRecord, call: ToolCall, answer: AnswerRecord | None) -> ToolCall:
        """The call as it was approved. Raises `Wait` if the tool cannot take the changes."""
        record.edited = answer.edited if answer else ""
        if not (answer and record.edited):
            return call
        try:
            given = call.arguments | json.loads(self._journal.codec.reveal(record.edited))
            call = replace(call, arguments=call.tool.validate(given))
        except ToolError as error:  # by a rule that its schema does not state
            if record.attempts:
                raise
            self._journal.void(answer, f"It needs approval again. {error}")
            raise Wait("approval") from None
        return call

    async def request(self, record: CallRecord, call: ToolCall, repeats: str) -> Wait:
        record.takes = call.tool.spec.schema
        record.due = record.due or deadline(call.tool.approval_timeout)
        if record.reason == "approval" and record.note:
            return Wait("approval")  # what a person is reading must not change
        try:
            shown = await self._preview(record, call)
        except Exception as error:  # the person can still decide from the arguments
            shown = f"{_NO_PREVIEW}{scrub(describe(error))})\n{_arguments(call)}"
        if repeats:
            hint = "" if call.tool.approval else " To allow that unasked, give it repeats=True."
            shown = f"{_REPEAT}{repeats}.{hint}\n\n{shown or _arguments(call)}"
        return Wait("approval", self._journal.codec.seal(shown))

    async def confirm(self, record: CallRecord, call: ToolCall, answer: AnswerRecord) -> None:
        """Raise unless the call would still do what its preview showed."""
        approved = self._journal.codec.reveal(answer.text)
        seen = approved.partition("\n\n")[2] if approved.startswith(_REPEAT) else approved
        blind = seen.startswith(_NO_PREVIEW)
        try:
            shown = await self._preview(record, call)
        except Exception as error:
            if blind:
                return
            if isinstance(error, ToolError):  # the tool's own word that it cannot be done
                raise NotRun(str(error)) from None
            give_up = action(self._journal.run.id, "deny", record.id)
            raise Outage(
                f"{record.name} was not run, because its preview failed: {describe(error)}. A "
                f"resume tries again. To give up: {give_up}"
            ) from error
        if blind:
            self._journal.void(answer, "There is a preview now, so it needs approval again.")
            raise Wait("approval", self._journal.codec.seal(shown))
        if shown not in (seen, approved) and (shown or seen != _arguments(call)):
            raise NotRun(STALE)

    async def _preview(self, record: CallRecord, call: ToolCall) -> str:
        if not call.tool.preview:
            return ""
        return clip(
            str(await self._invoker.invoke(call.tool.preview, record, call)), LONGEST_PREVIEW
        )


def _arguments(call: ToolCall) -> str:
    lines = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in plain(call.payload).items()
    )
    return "\n".join(lines) or "(no arguments)"
