"""Spreads many requests at once over several clients of one SDK.

An HTTP client looks through all of its connections twice for each request, and keeps only a hundred
open. With hundreds of runs, that took a fifth of a turn's time, and most turns had to connect anew.
"""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from agentrt.core.caching import cached_property

WIDTH = 16  # requests at a time for one client


class Lanes:
    def __init__(self, first: Any, http_client: Callable[..., Any] | None) -> None:
        """Without a way to make an `http_client`, as for a user's own client, there is one lane."""
        self.clients, self._busy, self._http_client = [first], [0], http_client

    @contextmanager
    def client(self) -> Iterator[Any]:
        lane = next((at for at, busy in enumerate(self._busy) if busy < WIDTH), None)
        if lane is None and self._http_client:
            http_client = self._http_client(verify=self._tls)
            self.clients.append(self.clients[0].with_options(http_client=http_client))
            self._busy.append(0)
        lane = len(self._busy) - 1 if lane is None else lane
        self._busy[lane] += 1
        try:
            yield self.clients[lane]
        finally:
            self._busy[lane] -= 1

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Making one is most of what a client costs."""
        return httpx2.create_ssl_context()
