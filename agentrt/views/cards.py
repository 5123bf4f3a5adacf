"""What a run has asked of people, answered or not, as the cards of its page."""

from dataclasses import dataclass
from hashlib import sha256

from agentrt.core.secrets import masked
from agentrt.core.stored import place
from agentrt.history.snapshot import Snapshot, Waiting, turn_of
from agentrt.store.records import AnswerRecord, CallRecord

_VERDICTS = {
    "approve": "Approved",
    "deny": "Denied",
    "retry": "To be run again",
    "fail": "Given up",
}


@dataclass(frozen=True)
class Card:
    waiting: Waiting
    shown: str  # changes with anything that the person is deciding on
    verdict: str = ""
    at: float = 0
    past: bool = False  # of a finished step, and so shown only on a page that had it already


def cards(run: Snapshot) -> list[Card]:
    calls = {(call.id, call.digest): call for call in run.calls}
    found = [
        _answered(run, call, answer)
        for answer in run.answers.values()
        if (call := calls.get((answer.call, answer.digest)))
    ]
    for (_, call, reason, _), waiting in zip(run.blocked, run.waiting, strict=False):
        found.append(Card(waiting, _shown(call, turn_of(call, reason))))
    return sorted(found, key=lambda card: place(card.waiting.call.replace("/", ".")))


def _answered(run: Snapshot, call: CallRecord, answer: AnswerRecord) -> Card:
    reason = "in_doubt" if answer.attempts else "approval"
    detail = "" if answer.attempts else masked(call.note)
    waiting = Waiting(call.id, reason, call.name, run.values.unpack(call.request), detail)
    verdict = _VERDICTS.get(answer.verdict, "Answered")
    said = masked(answer.edited if answer.verdict == "approve" else answer.text)
    return Card(
        waiting,
        _shown(call, answer.attempts),
        f"{verdict}: {said}" if said else f"{verdict}.",
        answer.at,
        call.step <= run.record.step,
    )


def _shown(call: CallRecord, turn: int) -> str:
    previewed = call.note and not turn
    return f"{call.digest}-{turn}" + (
        f"-{sha256(call.note.encode()).hexdigest()[:8]}" if previewed else ""
    )
