"""`Run`: a stored run, and what a person can do about it."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, Generic, Protocol, Self, cast

from agentrt.core.caching import cached_property
from agentrt.core.definition import Definition, R
from agentrt.core.errors import NotOwner, UsageError, needs_extra
from agentrt.core.settings import Settings
from agentrt.history import answers, messages
from agentrt.history.events import Reader
from agentrt.history.fork import fork
from agentrt.history.observer import Observer
from agentrt.history.replay import Difference, replay
from agentrt.history.snapshot import Snapshot
from agentrt.runtime import following
from agentrt.runtime.options import Options, to_json, unstored
from agentrt.runtime.registry import Registry
from agentrt.runtime.stream import Stream
from agentrt.runtime.sync import BackgroundLoop
from agentrt.store import signals
from agentrt.store.base import Store
from agentrt.store.records import RunRecord
from agentrt.threads import in_thread


class Host(Protocol):
    """What a run needs of the `Runtime` that it came from."""

    agents: Registry
    loop: BackgroundLoop

    @property
    def settings_for(self) -> Callable[[Snapshot, Definition[Any] | None, Options], Settings]: ...

    async def continue_run(
        self, run: Snapshot, machine: Definition[Any] | None, options: Options
    ) -> "Run": ...


class Run(Snapshot, Generic[R]):
    def __init__(
        self,
        host: Host,
        store: Store,
        record: RunRecord,
        machine: Definition[Any, R] | None = None,
        options: Options | None = None,
    ) -> None:
        """Of the `options`, it keeps those that were not stored, for its own `resume`."""
        self._host, self._machine = host, machine
        super().__init__(store, record)
        self._options = unstored(machine.settings if machine else Settings, options or {})

    @cached_property
    def settings(self) -> Settings:
        kind = self._machine.settings if self._machine else Settings
        return kind.load(json.loads(self.record.settings))

    @cached_property
    def output(self) -> R:
        """In its own types, if this came from its machine. None until it is done."""
        if not (machine := self._machine) or not self.record.result:
            return cast(R, self.plain_output())
        return cast(R, self.typed_output(machine))

    def _relative(self, record: RunRecord) -> Self:
        return type(self)(self._host, self.store, record)

    # After any of these a worker carries on, if there is one, and otherwise `resume` does.

    def approve(
        self, call: str | None = None, *, arguments: Mapping[str, Any] | None = None, by: str = ""
    ) -> Self:
        """With these `arguments` changed. `by` records who answered."""
        answers.approve(self.refresh(), call, arguments, by)
        return self.wake()

    def deny(self, call: str | None = None, reason: str = "", *, by: str = "") -> Self:
        answers.deny(self.refresh(), call, reason, by)
        return self.wake()

    def resolve(
        self,
        call: str | None = None,
        *,
        result: Any = None,
        retry: bool = False,
        fail: str | None = None,
        by: str = "",
    ) -> Self:
        """Settle a call in doubt, or answer a question with `result`."""
        answers.resolve(self.refresh(), call, result, retry, fail, by)
        return self.wake()

    def send(self, message: Any, *, topic: str = "", key: str | None = None) -> Self:
        """For `ctx.receive`. A message whose topic and `key` have been sent before is dropped."""
        messages.send(self, message, topic, key)
        return self.wake()

    async def asend(self, message: Any, *, topic: str = "", key: str | None = None) -> Self:
        return await in_thread(lambda: self.send(message, topic=topic, key=key))

    def cancel(self, *, force: bool = False, detach: bool = False) -> Self:
        """End it for good, with its children. Unless by `force`, its open phase may clean up:
        here if no worker has the run, or with `detach` only in a worker."""
        signals.cancel(self.store, self.record, force=force).result()
        record = self.wake().record
        if not (detach or record.finished or record.queue or record.caller or self.alive):
            try:
                self.resume()
            except NotOwner:
                self.refresh()
            except UsageError as error:
                late = "Run %s is cancelled, and will clean up when it is resumed. %s"
                logging.getLogger("agentrt").warning(late, self.id, error)
        return self

    def wake(self) -> Self:
        """Tell Temporal that something has come for it. Other workers notice by themselves."""
        if self.refresh().record.queue == "temporal":
            root = Snapshot(self.store, self.store.root(self.record))
            with suppress(UsageError):  # the run also looks for answers by itself, less promptly
                self._host.loop.run(cluster().wake(root))
        return self

    async def wait(self, timeout: float | None = None) -> Self:
        """Until it is done, fails or needs a person. This does not drive it: a worker must."""
        try:
            await asyncio.wait_for(following.until(self, following.needs_someone), timeout)
        except TimeoutError:
            raise TimeoutError(f"Run {self.id} is still {self.status}.") from None
        return self.write_files()

    def wait_sync(self, timeout: float | None = None) -> Self:
        return self._host.loop.run(self.wait(timeout))

    def stream(
        self, after: str | None = None, *, tasks: bool = False, resume: bool = False, **options: Any
    ) -> Stream[Self]:
        """Its events after a cursor, until it stops. `tasks` adds those of calls with a label.

        With `resume` it is driven here meanwhile, with those `options`, and leaving the loop early
        interrupts it.
        """
        if options and not resume:
            raise UsageError(f"`{min(options)}=` has no effect on a stream without resume=True.")

        async def drive(observer: Observer) -> Self:
            driven = await copy(self).aresume(**options | {"observer": observer})
            self._machine, self._options = driven._machine, driven._options | {"observer": None}
            return self

        return Stream(self._host.loop, Reader(after, tasks), self, drive if resume else None)

    def resume(self, **options: Any) -> Self:
        return self._host.loop.run(self.aresume(**options))

    async def aresume(self, **options: Any) -> Self:
        machine = None if options.get("agent") else self._machine
        after = await self._host.continue_run(self.refresh(), machine, {**self._options, **options})
        self._machine, self._options = after._machine, after._options
        self._read(after.record)
        return self

    def fork(
        self,
        at: int,
        *,
        state: Mapping[str, Any] | None = None,
        id: str | None = None,
        **options: Any,
    ) -> "Run[R]":
        """A new run from the checkpoint after step `at`, with these fields changed."""
        options, spec = {**self._options, **options}, options.get("agent")
        machine = None if spec else self._machine
        if state and not machine:
            machine = self._host.agents.of_run(self, spec)
        settings = to_json(self._host.settings_for(self, machine, options), self.record.settings)
        record = fork(self, at, id, settings, machine, state or {})
        return Run(self._host, self.store, record, machine, options)

    def replay(self, machine: Definition[Any] | None = None) -> Difference | None:
        """Run today's code against this record, and give the first difference if there is one."""
        return replay(self, machine or self._machine or self._host.agents.of_run(self))

    def export(self, path: str | Path) -> None:
        from agentrt.history.archive import export_run

        export_run(self, Path(path))

    def delete(self) -> None:
        """Remove the run, its folder and all that was kept from it."""
        from agentrt.history.deletion import delete_run

        delete_run(self)


def cluster() -> Any:
    with needs_extra("`temporal=`", "temporal"):
        from agentrt.cluster import client
    return client
