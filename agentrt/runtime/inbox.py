"""What reaches a run from outside while it is owned: people's answers."""

from agentrt.store.base import Store
from agentrt.store.records import AnswerRecord, CallRecord, RunRecord


class Inbox:
    def __init__(self, store: Store, run: RunRecord) -> None:
        self._store, self._run = store, run
        self._answers: dict[tuple[str, str, int], AnswerRecord] = {}
        self._discarded: list[AnswerRecord] = []
        self.version = 0  # the run's count of answers when they were last read

    def refresh(self) -> bool:
        """Fetch the answers if the run's row says that there are new ones, and say if it did."""
        if self.version == self._run.signals:
            return False
        self.version = self._run.signals
        answers = (a for a in self._store.answers(self._run) if a not in self._discarded)
        self._answers = {(a.call, a.digest, a.attempts): a for a in answers}
        return True

    def answer(self, record: CallRecord, attempts: int = 0) -> AnswerRecord | None:
        """An approval or a reply comes before any attempt. A doubt is about the latest one."""
        return self._answers.get((record.id, record.digest, attempts))

    def discard(self, answer: AnswerRecord) -> None:
        del self._answers[answer.call, answer.digest, answer.attempts]
        self._discarded.append(answer)
