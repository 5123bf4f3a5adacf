"""What a run asks of a person as AG-UI's interrupts, and a client's `resume` as the answers."""

import json
from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ag
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool, ValidationError

from agentrt.core.errors import UsageError
from agentrt.core.structured import problems
from agentrt.core.text import valid
from agentrt.runtime.run import Run
from agentrt.server.access import Caller
from agentrt.server.agui.messages import name_of
from agentrt.server.answering import answer, card_of
from agentrt.views import transcript, waits
from agentrt.views.cards import Card

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_ABANDONED = "The user gave no answer."


class _Payload(BaseModel):
    """A field that is not known is refused, since it may have been meant to change the call."""

    model_config = ConfigDict(extra="forbid")
    approved: StrictBool | None = None
    edited: dict[str, JsonValue] | None = Field(None, alias="editedArgs")
    reason: str = ""
    answer: JsonValue = None
    retry: StrictBool = False


def interrupts(caller: Caller, run: Run) -> list[ag.Interrupt]:
    asked = (card for card in caller.audience.open_cards(run) if card.waiting.needs_person)
    return [_interrupt(caller, run, card) for card in asked if card.waiting.reason != "budget"]


def _interrupt(caller: Caller, run: Run, card: Card) -> ag.Interrupt:
    waiting, required = card.waiting, []
    # A sub-agent's or a child run's call is not in the stream, so nothing can refer to it.
    is_streamed = any(call.id == waiting.call and not call.task for call in run.open_calls)
    is_streamed &= caller.audience.sees_calls(transcript.speaks(run))
    if waiting.reason == "in_doubt":
        reason, fields = "agentrt:in_doubt", {"answer": _TEXT, "retry": _FLAG, "reason": _TEXT}
    elif waiting.reason == "question":
        reason, fields, required = "input_required", {"answer": _TEXT}, ["answer"]
    elif waiting.tool == "ask":
        reason, fields = "confirmation", {"approved": _FLAG, "answer": _TEXT, "reason": _TEXT}
    else:
        reason, required = "tool_call" if is_streamed else "confirmation", ["approved"]
        fields = {"approved": _FLAG, "editedArgs": {"type": "object"}, "reason": _TEXT}
    until = waiting.until and waiting.until < 2**37 and datetime.fromtimestamp(waiting.until, UTC)
    return ag.Interrupt(
        id=f"{run.id}/{card.id}",
        reason=reason,
        message=valid(f"{waits.headline(waiting)}\n{waits.action(waiting)}"),
        tool_call_id=name_of(run, waiting.call) if is_streamed and waiting.tool != "ask" else None,
        response_schema={"type": "object", "properties": fields, "required": required},
        expires_at=until.isoformat() if until else None,
        metadata=json.loads(
            valid(
                json.dumps(
                    {"tool": waiting.tool, "arguments": waiting.arguments}, ensure_ascii=False
                )
            )
        ),
    )


def apply(caller: Caller, turns: list[Run], entry: ag.ResumeEntry) -> None:
    run_id, _, waiting_id = entry.interrupt_id.partition("/")
    if not (run := next((one for one in turns if one.id == run_id), None)):
        raise UsageError(f"This thread has no interrupt {entry.interrupt_id!r:.100}.")
    if entry.status == "cancelled":
        # It may have expired. A call in doubt stays open, since nobody has said what happened.
        still_open = caller.audience.open_cards(run.refresh())
        card = next((one for one in still_open if one.id == waiting_id), None)
        if card and card.waiting.reason != "in_doubt":
            answer(caller, run, waiting_id, "deny", _ABANDONED)
        return
    waiting, said = card_of(caller, run.refresh(), waiting_id).waiting, _payload(entry.payload)
    if said.answer is not None and said.approved is not False:
        answer(caller, run, waiting_id, "result", result=said.answer)
    elif waiting.reason == "in_doubt" and (said.retry or said.reason):
        answer(caller, run, waiting_id, "retry" if said.retry else "fail", said.reason)
    elif said.approved:
        edited = said.edited or waiting.arguments
        for name in waiting.arguments.keys() - edited.keys():
            raise UsageError(f"editedArgs replaces all the arguments, and lacks {name}.")
        changed = {k: v for k, v in edited.items() if (k, v) not in waiting.arguments.items()}
        answer(caller, run, waiting_id, "approve", arguments=changed)
    elif said.approved is False:
        answer(caller, run, waiting_id, "deny", said.reason)
    else:
        raise UsageError("The payload does not fit the interrupt's responseSchema.")


def _payload(given: Any) -> _Payload:
    if isinstance(given, bool | str):
        given = {"approved" if isinstance(given, bool) else "answer": given}
    try:
        return _Payload.model_validate(given)
    except ValidationError as error:
        raise UsageError(f"The payload does not fit: {problems(error)}.") from None
