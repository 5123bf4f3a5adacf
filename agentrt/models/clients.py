"""Models by name. A provider's SDK is imported only when it is first needed.

Making a client costs more than ten turns of an agent, so runs share them. Its connections belong
to one event loop, so each loop has its own clients, which are closed when it ends.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from agentrt import environment
from agentrt.core.errors import UsageError, needs_extra
from agentrt.core.messages import Model
from agentrt.models.adapter import Adapter
from agentrt.models.endpoints import is_openai
from agentrt.threads import in_thread

NO_MODEL = "none"
OBJECT = "object:"  # stored for a model that was passed as an object, which a name cannot rebuild
MOST_CLIENTS = 32  # on one loop


class Target(NamedTuple):
    name: str
    base_url: str
    effort: str
    timeout: float


class Clients:
    def __init__(self) -> None:
        # By process too: a forked child must neither use its parent's nor close them.
        self._pools: dict[tuple[int, asyncio.AbstractEventLoop], _Pool] = {}

    async def get(self, target: Target) -> Model:
        key = os.getpid(), asyncio.get_running_loop()
        if not (pool := self._pools.get(key)):
            for ended in [other for other in list(self._pools) if other[1].is_closed()]:
                self._pools.pop(ended, None)
            pool = self._pools[key] = _Pool()
            await anext(pool.lifetime)
        return await pool.get(target)


class _Pool:
    def __init__(self) -> None:
        self._clients: dict[object, asyncio.Future[Any]] = {}
        self.lifetime = self._lifetime()

    async def get(self, target: Target) -> Model:
        key = target, (variables := _sdk_variables(environment.version()))
        client = self._clients.pop(key, None)
        if not client or (client.done() and client.exception()):
            client = in_thread(connect, target)
        self._clients[key] = client
        while len(self._clients) > MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]  # the one unused for longest
        model: Adapter = await asyncio.shield(client)
        # A run that left the choice to us asks next by the full name.
        self._clients.setdefault((target._replace(name=model.name), variables), client)
        return model.for_one_run()

    async def _lifetime(self) -> AsyncIterator[None]:
        """A loop that is ending closes its open async generators, and offers no other hook."""
        try:
            yield
        finally:
            for client in self._clients.values():
                with suppress(Exception):
                    await client.result().aclose()


@lru_cache(maxsize=1)
def _sdk_variables(_version: int) -> tuple[tuple[str, str], ...]:
    """Those from which a client takes its keys, its address and its proxy."""
    read = r"(?i)(anthropic|openai|ssl)_|.*_(api_key|proxy)$"
    return tuple(pair for pair in os.environ.items() if re.match(read, pair[0]))


def connect(target: Target) -> Adapter:
    name, options = target.name, target._asdict()
    if name == NO_MODEL:
        raise UsageError("This agent needs a language model, and the run has `model='none'`.")
    if name.startswith(OBJECT):
        raise UsageError(
            f"The run's model, {name.removeprefix(OBJECT)}, was passed as an object. Pass it "
            "again, or name one with `model=`."
        )
    if is_openai(name):
        with needs_extra("An openai: model", "openai"):
            from agentrt.models.openai import OpenAI
        return OpenAI(**options)
    if name and not name.startswith("claude-") and not target.base_url:
        raise UsageError(
            f"Unknown model '{name}'. Use claude-..., openai:NAME or none, or add `base_url=`."
        )
    from agentrt.models.anthropic import Claude

    return Claude(**options)
