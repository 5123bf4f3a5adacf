"""What a person is shown of a tool call, and whether their approval still holds.

Invariant: an approval covers one call with the arguments, the defaults and the preview that were
shown. The call runs with those defaults, and if anything else has changed it asks again.
"""

import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from agentrt.core.calls import ToolCall
from agentrt.core.effects import as_given
from agentrt.core.errors import Outage, ToolError, action, describe
from agentrt.core.secrets import each_text, scrub
from agentrt.core.text import clip
from agentrt.core.values import Unstorable, plain
from agentrt.runtime.invoker import Invoker
from agentrt.runtime.journal import Journal
from agentrt.runtime.stops import NotRun, Wait
from agentrt.runtime.waits import deadline
from agentrt.store.records import AnswerRecord, CallRecord

LONGEST_PREVIEW = 1_000_000


class Stale(Exception):
    """An approval no longer covers its call. The message says why."""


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

    async def request(self, record: CallRecord, call: ToolCall, why: str = "") -> Wait:
        """Record what a person is shown, with `why` above it, and return the wait for them."""
        record.takes = call.tool.spec.schema
        record.due = record.due or deadline(call.tool.approval_timeout)
        if record.reason == "approval" and record.shown:
            return Wait("approval")  # what a person is reading must not change
        defaults, preview = _defaults_of(call), None
        listing = _listing(plain(call.payload) | defaults)
        try:
            text = await self._preview(record, _with(call, defaults))
            preview = _hash(text)
        except Exception as error:  # the person can still decide from the arguments
            text = f"(No preview: {scrub(describe(error))})\n{listing}"
        seal = self._journal.codec.seal
        shown = {"defaults": each_text(defaults, seal), "preview": preview}
        record.shown = json.dumps(shown, ensure_ascii=False)
        return Wait("approval", seal(f"{why}\n\n{text or listing}" if why else text))

    async def request_again(
        self, record: CallRecord, call: ToolCall, answer: AnswerRecord, why: str
    ) -> Wait:
        """Take back an approval that no longer holds, and return the wait for another."""
        self._journal.void(answer, why := f"It needs approval again. {why}")
        record.shown, record.due = "", 0.0
        return await self.request(record, call, why)

    def as_shown(self, record: CallRecord, call: ToolCall) -> ToolCall:
        """Return the call with the defaults that its approver saw. Raises `Stale`."""
        return _with(call, self._shown(record).get("defaults", {}))

    def as_edited(self, record: CallRecord, call: ToolCall, answer: AnswerRecord) -> ToolCall:
        """Return the call with its approver's changes. Raises `Stale`."""
        record.edited = answer.edited
        if not answer.edited:
            return call
        changes = json.loads(self._journal.codec.reveal(answer.edited))
        edited = _changed(call, changes)
        return replace(edited, spellings=(*call.spellings, plain(call.payload) | changes))

    async def confirm(self, record: CallRecord, call: ToolCall, answer: AnswerRecord) -> None:
        """Raise unless the call, as it was shown, would still do what its approver was told."""
        shown = self._shown(record)
        if unseen := _defaults_of(call).keys() - shown.get("defaults", {}).keys():
            raise Stale(f"It was approved without its default for {', '.join(sorted(unseen))}.")
        if not call.tool.preview:
            return
        seen = shown["preview"] if shown else _hash(self._journal.codec.reveal(answer.text))
        try:
            preview = await self._preview(record, call)
        except Exception as error:
            if seen is None:  # it was approved from its arguments
                return
            if isinstance(error, ToolError):  # the tool's own word that it cannot be done
                raise NotRun(str(error)) from None
            give_up = action(self._journal.run.id, "deny", record.id)
            raise Outage(
                f"{record.name} was not run, because its preview failed: {describe(error)}. A "
                f"resume tries again. To give up: {give_up}"
            ) from error
        if _hash(preview) != seen:
            raise Stale("What it would do has changed since it was approved.")

    def _shown(self, record: CallRecord) -> dict[str, Any]:
        return dict(each_text(json.loads(record.shown or "{}"), self._journal.codec.reveal))

    async def _preview(self, record: CallRecord, call: ToolCall) -> str:
        if not call.tool.preview:
            return ""
        return clip(
            str(await self._invoker.invoke(call.tool.preview, record, call)), LONGEST_PREVIEW
        )


def _defaults_of(call: ToolCall) -> dict[str, Any]:
    """Return the arguments that the call's request leaves out, wholly or in part, as plain data."""
    stated, found = plain(call.payload), {}
    for name, value in call.tool.with_defaults(call.arguments).items():
        with suppress(Unstorable):  # such as a sentinel, which says nothing to a person either
            if (name, data := plain(as_given(value))) not in stated.items():
                found[name] = data
    return found


def _with(call: ToolCall, defaults: dict[str, Any]) -> ToolCall:
    """Return the call with these defaults, wherever today's code would give it others."""
    if not defaults:
        return call
    whole = call.tool.with_defaults(call.arguments)
    today = {name: as_given(whole[name]) for name in defaults.keys() & whole.keys()}
    changes = {
        name: _restored(today.get(name), shown)
        for name, shown in defaults.items()
        if name not in today or plain(today[name]) != shown
    }
    # What a factory has just made up is passed on too, or it would make up another.
    kept = {name: whole[name] for name in today if call.tool.schema is None}
    frozen = replace(call, arguments=call.arguments | kept, asked=plain(call.payload))
    frozen = _changed(frozen, changes) if changes else frozen
    for name in changes:
        if plain(as_given(call.tool.with_defaults(frozen.arguments)[name])) != defaults[name]:
            raise Stale(f"Its {name} would no longer be what was shown.")
    return frozen


def _restored(today: Any, shown: Any) -> Any:
    """Put back only the parts that differ, since what was shown of a secret is not its value."""
    if isinstance(today, dict) and isinstance(shown, dict):
        return {key: _restored(today.get(key), item) for key, item in shown.items()}
    if isinstance(today, list) and isinstance(shown, list) and len(today) == len(shown):
        return list(map(_restored, today, shown))
    return today if plain(today) == shown else shown


def _changed(call: ToolCall, changes: dict[str, Any]) -> ToolCall:
    asked = plain(call.payload)
    try:
        stated = {name: one for name, one in call.arguments.items() if name in asked}
        validated = call.tool.validate(stated | changes)
    except ToolError as error:  # by a rule that its schema does not state
        raise Stale(str(error)) from None
    arguments = call.arguments | {name: validated[name] for name in changes}
    return replace(call, arguments=arguments, asked=asked)


def _hash(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


def _listing(arguments: dict[str, Any]) -> str:
    lines = (f"{name} = {json.dumps(v, ensure_ascii=False)}" for name, v in arguments.items())
    return "\n".join(lines) or "(no arguments)"
