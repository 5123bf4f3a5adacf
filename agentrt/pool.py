"""A pool of threads. They are daemons, so that a hung tool cannot keep the process alive."""

import math
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from agentrt.forks import reset_after_fork

IDLE_SECONDS = 5


class Pool:
    """Threads that start when needed and end when idle. Past `most` of them, jobs queue."""

    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._idle = 0  # below zero, the jobs that wait for a thread

    def run(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._idle <= 0 and self._threads < self._most:
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
            else:
                self._idle -= 1
        self._jobs.put(job)

    def note_idle(self) -> None:
        """A job says this before it gives its result, so that its caller's next gets its thread."""
        with self._lock:
            self._idle += 1

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if self._idle > 0:
                        self._idle, self._threads = self._idle - 1, self._threads - 1
                        return
