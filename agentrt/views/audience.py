"""What a reader is shown of a run. Pages, the API and AG-UI all ask this.

Invariant: unless a reader sees everything, each thing is built afresh from the parts that are known
to be theirs. So a new field of a run or a new kind of event is hidden until it is named here.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from agentrt.core.stored import untagged
from agentrt.history.events import Event
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.store.records import AnswerRecord
from agentrt.views import cards, transcript, waits
from agentrt.views.cards import Card

Sight = Literal["conversation", "tools", "everything"]
FAILED = "Something went wrong, and the run has stopped."
_OF_A_SUMMARY = ("run_id", "status", "phase", "agent", "goal", "created", "usage", "thread")


@dataclass(frozen=True)
class Audience:
    """One reader of their own runs. `Caller` says what the fields mean."""

    sees: Sight = "conversation"
    may_answer: bool = False
    name: str = ""
    own_tags: tuple[tuple[str, str], ...] = ()

    @property
    def sees_all(self) -> bool:
        return self.sees == "everything"

    def sees_calls(self, speaks: bool) -> bool:
        """Say whether a run's calls are listed. Only an agent's are part of a conversation."""
        return speaks or self.sees != "conversation"

    def error(self, run: Snapshot) -> str | None:
        """Give why a run failed. The real reason may quote a request, a check or an exception."""
        return run.error if self.sees_all or not run.error else FAILED

    def tags(self, run: Snapshot) -> dict[str, str]:
        return dict(tag for tag in run.tags.items() if self.sees_all or tag in self.own_tags)

    def sees_output(self, run: Snapshot) -> bool:
        """Say whether its output is shown. A machine that names none gives its whole state."""
        output = run.result.get("output")
        return self.sees_all or not (isinstance(output, dict) and _is_state(run, output))

    def summary(self, run: Snapshot) -> dict[str, Any]:
        whole = run.summary()
        shown = whole if self.sees_all else {name: whole[name] for name in _OF_A_SUMMARY}
        waiting = [{"id": card.id} | vars(card.waiting) for card in self.open_cards(run)]
        return shown | {"error": self.error(run), "tags": self.tags(run), "waiting": waiting}

    def detail(self, run: Snapshot) -> dict[str, Any]:
        if self.sees_all:
            return run.to_dict() | self.summary(run)
        return self.summary(run) | {
            "output": run.result.get("output") if self.sees_output(run) else None,
            "cut_short": run.cut_short,
            "citations": run.citations,
            "answers": [
                {"call": one.call, "verdict": one.verdict, "by": one.author, "at": one.at}
                for one in map(self._answer, run.answers.values())
            ],
            **{name: [] for name in ("steps", "children", "removed")},
        }

    def waiting(self, waiting: Waiting) -> Waiting:
        """Give a wait whole if it is theirs to answer, and otherwise only its kind."""
        if self.sees_all or self._may_settle(waiting):
            return waiting
        # These details are the runtime's own words: which ceiling, or which earlier run.
        detail = waiting.detail if waiting.reason in ("budget", "thread") else ""
        return Waiting(waiting.call, waiting.reason, "", {}, detail, waiting.until)

    def _may_settle(self, waiting: Waiting) -> bool:
        if waiting.reason == "message":
            return not waiting.detail  # only staff send on a topic
        return self.may_answer and waits.takes_answer(waiting) and waiting.reason != "budget"

    def cards(self, run: Snapshot) -> list[Card]:
        return list(map(self._card, cards.cards(run)))

    def open_cards(self, run: Snapshot) -> list[Card]:
        return list(map(self._card, cards.open_cards(run)))

    def _card(self, card: Card) -> Card:
        if self.sees_all:
            return card
        # An id is made from what is shown, so it could confirm a guess at what is not.
        id = card.id if self._may_settle(card.waiting) else card.question
        answer = card.answer and self._answer(card.answer)
        not_run = card.not_run and "It was not run."
        return Card(self.waiting(card.waiting), card.question, id, answer, card.past, not_run)

    def _answer(self, given: AnswerRecord) -> AnswerRecord:
        """Leave out another's words, which were written for the model."""
        return AnswerRecord(
            call=given.call,
            digest=given.digest,
            attempts=given.attempts,
            verdict=given.verdict,
            at=given.at,
            text=given.text if given.author == self.name else "",
            edited=given.edited if self.may_answer else "",
            author=given.author if self.may_answer else "",
        )

    def event(self, run: Snapshot, event: Event, speaks: bool) -> Event | None:
        """Give as much of a run's event as is theirs, if any is."""
        if self.sees_all:
            return event
        bare = Event(event.type, event.cursor, call=event.call, status=event.status)
        match event.type:
            case "waiting" if event.waiting:
                one = self.waiting(event.waiting)
                return replace(
                    bare, text=one.detail, tool=one.tool, arguments=one.arguments, waiting=one
                )
            case "end" if event.status == "done":
                return replace(bare, text=event.text if self.sees_output(run) else "")
            case "end":
                return replace(bare, text=event.text and FAILED)
            case _ if event.task:
                return None
            case "message" if event.call == transcript.OUTPUT:
                return replace(bare, text=event.text) if self.sees_output(run) else None
            case "text" | "message" | "retract" if speaks:
                return replace(bare, text=event.text)
            case "call" | "result" if self.sees == "tools":
                return replace(bare, text=event.text, tool=event.tool, arguments=event.arguments)
            case "call" | "result" if self.sees_calls(speaks):
                return replace(bare, tool=event.tool)
        return None

    def events(self, run: Snapshot, events: list[Event]) -> list[Event]:
        speaks = self.sees_all or transcript.speaks(run)
        return [shown for event in events if (shown := self.event(run, event, speaks))]


def _is_state(run: Snapshot, output: dict[str, Any]) -> bool:
    return set(untagged(output)) == set(run.state())


EVERYTHING = Audience("everything", may_answer=True)
