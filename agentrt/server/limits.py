"""How much a server takes on, beyond which it refuses at once."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from agentrt.server.errors import Refused


@dataclass(frozen=True)
class Limits:
    """Those for one caller do not apply to staff."""

    body: int = 1_000_000  # bytes
    upload: int = 30_000_000  # bytes of a request that may hold files
    queued_runs: int = 1000  # that wait for a worker
    queued_in_thread: int = 10
    runs_of_caller: int = 20  # that are running or queued
    streams: int = 500  # in this process
    streams_of_caller: int = 20


class Tally:
    """Of what this process has in hand, by caller or by thread. It is used on one event loop."""

    def __init__(self) -> None:
        self.total, self.by_name = 0, Counter[str]()

    @contextmanager
    def counting(self, name: str) -> Iterator[None]:
        self.total += 1
        self.by_name[name] += 1
        try:
            yield
        finally:
            self.total -= 1
            self.by_name -= Counter([name])  # which drops a name that reaches zero


def require_room(used: int, limit: int, what: str) -> None:
    if used > limit:
        raise Refused(429, f"There are too many {what}: the limit is {limit:,}. Try again later.")
