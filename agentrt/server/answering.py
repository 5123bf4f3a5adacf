"""A caller's answer to what a run asks. It names exactly what they were shown."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from agentrt.core.errors import UsageError
from agentrt.core.secrets import mask
from agentrt.history import answers
from agentrt.history.events import readable
from agentrt.runtime.run import Run
from agentrt.server.access import Caller
from agentrt.server.errors import Refused
from agentrt.views.cards import Card

Verdict = Literal["approve", "deny", "result", "retry", "fail"]


def answer(
    caller: Caller,
    run: Run,
    waiting: str,
    verdict: Verdict,
    text: str = "",
    arguments: Mapping[str, Any] | None = None,
    result: Any = None,
) -> Run:
    """Record a caller's answer. Their same answer again changes nothing, so a retry is safe."""
    require_answerer(caller)
    if arguments and verdict != "approve":
        raise UsageError("Changed arguments go only with an approval.")
    if result is not None and verdict != "result":
        raise UsageError("A result goes only with the verdict 'result'.")
    said = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    text = text or "It did not happen." if verdict == "fail" else text
    said = said or (
        readable(result) if verdict == "result" else text * (verdict in ("deny", "fail"))
    )
    by = caller.name or "the token's holder"
    if not (card := card_of(caller, run, waiting)).answer:
        # Against the run as it was read above: a fresh look might find another question there.
        call = card.waiting.call
        try:
            if verdict == "approve":
                answers.approve(run, call, arguments, by)
            elif verdict == "deny":
                answers.deny(run, call, text, by)
            else:
                failure = text if verdict == "fail" else None
                answers.resolve(run, call, result, verdict == "retry", failure, by)
            return run.wake()
        except UsageError:
            if not (card := card_of(caller, run.refresh(), waiting)).answer:
                raise
    assert card.answer
    stored = card.answer.verdict.replace("value", "result"), _comparable(card.said)
    if card.answer.author != by or stored != (verdict, _comparable(mask(said))):
        raise Refused(409, f"That was answered meanwhile. {card.verdict}")
    return run


def require_answerer(caller: Caller) -> None:
    if not caller.may_answer:
        raise Refused(403, "Someone else has to answer this.")


def _comparable(said: str) -> Any:
    try:
        return json.loads(said)
    except (ValueError, RecursionError):
        return said


def cancel_run(caller: Caller, run: Run) -> Run:
    """A cancelled run no longer asks whether a side effect happened, so that is an answer too."""
    if not caller.may_answer and _may_have_acted(run):
        raise Refused(403, "An action is under way or in doubt, so this cannot be cancelled yet.")
    return run.cancel(detach=True)


def _may_have_acted(run: Run) -> bool:
    own = any(call.may_have_acted for call in run.open_calls if call.kind == "tool")
    return own or any(_may_have_acted(child) for _, child in run.open_children)


def send_message(caller: Caller, run: Run, message: Any, topic: str, key: str | None) -> Run:
    """A topic stands for an event such as a payment, which a caller could otherwise make up."""
    if topic and not caller.staff:
        raise Refused(403, "Only staff may send a message with a topic.")
    return run.send(message, topic=topic, key=key)


def card_of(caller: Caller, run: Run, waiting: str) -> Card:
    """Find the card that a request names, as its caller is shown it."""
    found = [card for card in caller.audience.cards(run) if card.is_named(waiting)]
    if not found:
        raise Refused(409, "That no longer waits, or has changed since it was shown.")
    return found[-1]
