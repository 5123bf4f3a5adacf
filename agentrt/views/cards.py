"""What a run has asked of people, answered or not, as the cards of its page."""

from dataclasses import dataclass
from hashlib import sha256

from agentrt.core.secrets import masked
from agentrt.core.stored import place
from agentrt.history.snapshot import Snapshot, Waiting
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
    id: str  # changes with anything that the person is deciding on
    answer: AnswerRecord | None = None
    past: bool = False  # of a finished step, and so shown only on a page that had it already

    @property
    def said(self) -> str:
        return said(self.answer) if self.answer else ""

    @property
    def verdict(self) -> str:
        return verdict(self.answer) if self.answer else ""


def said(answer: AnswerRecord) -> str:
    return masked(answer.edited if answer.verdict == "approve" else answer.text)


def verdict(answer: AnswerRecord) -> str:
    what = _VERDICTS.get(answer.verdict, "Answered") + (answer.author and f" by {answer.author}")
    return f"{what}: {said(answer)}" if said(answer) else f"{what}."


def open_cards(run: Snapshot) -> list[Card]:
    if run.waiting and run.waiting[0].reason == "thread":
        return [Card(run.waiting[0], f"thread-{run.record.uid}")]
    return [
        Card(waiting, _id(one.run, one.call, one.call.attempt_answered(one.reason)))
        for one, waiting in zip(run.blocked, run.waiting, strict=True)
    ]


def cards(run: Snapshot) -> list[Card]:
    found = [*_answered(run, ""), *open_cards(run)]
    return sorted(found, key=lambda card: place(card.waiting.call.replace("/", ".") or "0"))


def _answered(run: Snapshot, above: str) -> list[Card]:
    calls = {(call.id, call.digest): call for call in run.calls} if run.answers else {}
    found = []
    for answer in run.answers.values():
        if call := calls.get((answer.call, answer.digest)):
            reason = "in_doubt" if answer.attempts else "approval"
            detail = "" if answer.attempts else masked(call.note)
            waiting = Waiting(
                above + call.id, reason, call.name, run.values.unpack(call.request), detail
            )
            past = call.step <= run.record.step
            found.append(Card(waiting, _id(run, call, answer.attempts, answer), answer, past))
    callers = {call.key: call for call in run.calls} if run.children else {}
    for child in run.children:
        if call := callers.get(child.record.called_by):
            found += _answered(child, f"{above}{call.id}/")
    return found


def _id(run: Snapshot, call: CallRecord, turn: int, answer: AnswerRecord | None = None) -> str:
    """An approval holds the preview that it was given for, which the call may since have lost."""
    preview = answer.text if answer and answer.verdict == "approve" else "" if turn else call.note
    shown = f"{run.record.uid} {call.digest} {turn} {preview}"
    return f"{call.id}-{sha256(shown.encode(errors='replace')).hexdigest()[:16]}"
