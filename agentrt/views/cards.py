"""What a run has asked of people, answered or not, as the cards of its page."""

import json
from dataclasses import dataclass, replace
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
    """One thing that a run waits for or has been answered, with the arguments as it asked."""

    waiting: Waiting
    question: str  # the same while it is open, once it is answered, and if it is asked again
    id: str  # while it is open, this changes with anything that the person is shown
    answer: AnswerRecord | None = None
    past: bool = False  # of a finished step, and so shown only on a page that had it already
    not_run: str = ""  # why the call was given up although it had been approved

    def is_named(self, id: str) -> bool:
        """Say whether a request means this card. Only the exact id can answer an open one."""
        return id == self.id or (self.answer is not None and id.startswith(f"{self.question}-"))

    @property
    def as_answered(self) -> Waiting:
        """The call with its approver's changes, and without a preview that those made untrue."""
        if not (self.answer and self.answer.edited):
            return self.waiting
        return replace(
            self.waiting, arguments=self.waiting.arguments | json.loads(self.said), detail=""
        )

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
        name = f"thread-{run.record.uid}"
        return [Card(run.waiting[0], name, name)]
    found = []
    for one, waiting in zip(run.blocked, run.waiting, strict=True):
        question = _question(one.run, one.call, one.reason, one.call.attempt_answered(one.reason))
        shown = _digest(waiting.detail, waiting.arguments)
        found.append(Card(waiting, question, f"{question}-{shown}"))
    return found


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
            asked = run.arguments_of(call if answer.attempts else replace(call, edited=""))
            waiting = Waiting(above + call.id, reason, call.name, asked, detail)
            question = _question(run, call, reason, answer.attempts)
            past = call.step <= run.record.step
            not_run = masked(call.error or "") if call.reason == "not_run" else ""
            found.append(Card(waiting, question, question, answer, past, not_run))
    callers = {call.key: call for call in run.calls} if run.children else {}
    for child in run.children:
        if call := callers.get(child.record.called_by):
            found += _answered(child, f"{above}{call.id}/")
    return found


def _question(run: Snapshot, call: CallRecord, reason: str, attempt: int) -> str:
    """Name what one answer settles. A call that has been approved may still wait at a ceiling."""
    return f"{call.id}-{_digest(run.record.uid, call.digest, attempt, reason == 'budget')}"


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:12]
