"""What has reached a run from outside: answers, messages, and word that a child can move."""

import time
from collections import defaultdict, deque

from agentrt.store.base import Store
from agentrt.store.records import AnswerRecord, CallRecord, MessageRecord, RunRecord

_AWAKE = (
    "SELECT called_by, wake_at FROM run WHERE caller > 0 AND caller = ? "
    "AND (status = 'cancelled' OR (status = 'waiting' AND wake_at > 0 "
    "AND (wake_at <= ? OR wake_at <= updated)))"
)


class Inbox:
    def __init__(self, store: Store, run: RunRecord) -> None:
        self._store, self._run = store, run
        self._answers: dict[tuple[str, str, int], AnswerRecord] = {}
        self._discarded: list[AnswerRecord] = []
        self._last_message = 0
        self.unread: dict[str, deque[MessageRecord]] = defaultdict(deque)  # by topic
        self.awake: dict[str, float] = {}  # since when, by the `key` of each child's call
        self.version = 0  # the run's `signals` when it was last read

    def refresh(self) -> bool:
        """Read it again if the run's row says that there is something new, and say if it did."""
        store, run = self._store, self._run
        if self.version == run.signals:
            return False
        self.version = run.signals
        answers = (a for a in store.answers(run, run.step + 1) if a not in self._discarded)
        self._answers = {(a.call, a.digest, a.attempts): a for a in answers}
        for message in store.messages(run, unread_after=self._last_message):
            self.unread[message.topic].append(message)
            self._last_message = message.number
        self.awake = dict(store.query(_AWAKE, [run.key, time.time()]))
        return True

    def answer(self, record: CallRecord, attempts: int = 0) -> AnswerRecord | None:
        """An approval or a reply comes before any attempt. A doubt is about the latest one."""
        return self._answers.get((record.id, record.digest, attempts))

    def discard(self, answer: AnswerRecord) -> None:
        del self._answers[answer.call, answer.digest, answer.attempts]
        self._discarded.append(answer)
