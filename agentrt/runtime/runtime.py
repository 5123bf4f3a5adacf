"""`Runtime`: what a process holds for its runs. Inside a `with`, it is a worker too."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, Unpack

from typing_extensions import TypeVar

from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError, needs_extra
from agentrt.core.settings import Settings
from agentrt.history.events import Reader
from agentrt.history.listing import Age, Filters, matching
from agentrt.history.observer import Observer
from agentrt.history.replay import Difference
from agentrt.history.snapshot import Snapshot, Waiting
from agentrt.runtime import registry
from agentrt.runtime.driver import EXITING
from agentrt.runtime.launcher import Launcher
from agentrt.runtime.local_queue import LocalQueue
from agentrt.runtime.notifier import Hook
from agentrt.runtime.options import Options, lacking
from agentrt.runtime.run import Run
from agentrt.runtime.stream import Stream
from agentrt.runtime.sync import BackgroundLoop
from agentrt.runtime.worker import Worker
from agentrt.store.base import Store
from agentrt.store.factory import has_runs, new_store, open_store, runs_folder
from agentrt.store.records import RunRecord
from agentrt.threads import in_thread

R = TypeVar("R", default=Any)


class Runtime:
    """Runs and resumes agents. `Machine.run` and `open_run` use a default one.

    agents: those that it finds by name, and as a worker the only ones that it serves.
    runs_dir: where runs are kept, unless a call names another folder.
    max_runs: how many it drives at a time as a worker.
    on_waiting: called with the run and the `Waiting` when a call begins to wait for a person.
    deps: for runs that were given none, or a function that makes them from a run's tags.
    settings: for the runs that it starts, such as `model=` or `temporal=`.
    """

    # Every runtime of a process shares this, since a connection works on one event loop only.
    loop = BackgroundLoop()

    def __init__(
        self,
        agents: Iterable[Definition[Any] | str] = (),
        *,
        runs_dir: str | Path | None = None,
        max_runs: int = 100,
        on_waiting: Callable[[Run, Waiting], object] | None = None,
        deps: Any = None,
        **settings: Any,
    ) -> None:
        for name in settings.keys() - Settings.options().keys():
            raise UsageError(f"A Runtime has no option called {name}.")
        if not (isinstance(max_runs, int) and max_runs > 0):
            raise UsageError(f"max_runs is a whole number above 0, not {max_runs!r}.")
        self.agents = registry.Registry(agents)
        self._runs_dir = runs_dir and runs_folder(runs_dir)
        self._store: Store | None = None  # the last one used, held so that it stays open
        self._max_runs = max_runs
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self._launcher = Launcher(
            self.agents, on_waiting and Hook(on_waiting, partial(Run, self)), deps
        )
        self.settings_for = self._launcher.settings_for

    # As a worker

    @property
    def is_worker(self) -> bool:
        return bool(self._launcher.worker)

    async def __aenter__(self) -> Self:
        launcher = self._launcher
        if launcher.worker or not any(self.agents):
            problem = "is a worker already" if launcher.worker else "was given no agents to serve"
            raise UsageError(f"This Runtime {problem}.")
        worker = Worker(
            self.store(), self.agents, self.settings, launcher.on_waiting, launcher.deps
        )
        if worker.own.temporal:
            with needs_extra("`temporal=`", "temporal"):
                from agentrt.cluster.worker import TemporalQueue
            queue = TemporalQueue(worker.store, partial(worker.take, steal=True))
            await queue.open(worker.own, self._max_runs)
            self._close_queue = queue.close
        else:
            launcher.queue = LocalQueue(worker, self._max_runs)
            self._close_queue = launcher.queue.close
        launcher.worker = worker
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Calls in flight may finish, and then their runs are left for the next worker."""
        worker, self._launcher.worker, self._launcher.queue = self._launcher.worker, None, None
        assert worker
        worker.drain(exiting=isinstance(error, asyncio.CancelledError) and error.args == (EXITING,))
        await self._close_queue()

    def __enter__(self) -> Self:
        return self.loop.run(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self.loop.run(self.__aexit__(None, None, None))

    async def start(
        self,
        agent: Definition[Any, R] | str,
        goal: Any,
        /,
        *,
        id: str | None = None,
        tags: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Run[R]:
        """Hand a new run to the workers, and return once it is on disk."""
        if self._launcher.worker and isinstance(agent, Definition) and agent not in self.agents:
            raise UsageError(f"This Runtime does not serve {agent.name}. Add it to its agents.")
        return await self.arun(agent, goal, id=id, tags=tags, **options | {"detach": True})

    # With or without being one

    def store(self, runs_dir: str | Path | None = None, *, create: bool = True) -> Store:
        store = self._store = open_store(runs_dir or self._runs_dir, create=create)
        return store

    def run(self, agent: Definition[Any, R] | str, goal: Any, /, **options: Any) -> Run[R]:
        return self.loop.run(self.arun(agent, goal, **options))

    async def arun(
        self,
        agent: Definition[Any, R] | str,
        goal: Any,
        /,
        *,
        id: str | None = None,
        **options: Any,
    ) -> Run[R]:
        registry.refuse_within_a_run()
        options = {k: v for k, v in options.items() if v is not None}
        if isinstance(agent, str):
            if ":" in agent:
                options["agent"] = registry.absolute(agent)
            agent = await in_thread(self.agents.get, agent)  # its code may run a loop of its own
        options = {
            k: v for k, v in self.settings.items() if k in agent.settings.options()
        } | options
        return await self.launch(self.store(options.get("runs_dir")), agent, goal, id, options)

    def stream(
        self, agent: Definition[Any, R], goal: Any, /, *, tasks: bool = False, **options: Any
    ) -> Stream[Run[R]]:
        """`run`, giving its events as they happen. Leaving the loop early interrupts the run."""

        def handle(record: RunRecord) -> Run[R]:
            return Run(self, self.store(options.get("runs_dir")), record, agent, options)

        def drive(observer: Observer) -> Coroutine[Any, Any, Run[R]]:
            return self.arun(agent, goal, observer=observer, **options)

        return Stream(self.loop, Reader(None, tasks), handle, drive)

    def resume(self, run: str, **options: Any) -> Run:
        return self.loop.run(self.aresume(run, **options))

    async def aresume(
        self, run: str, *, machine: Definition[Any] | None = None, **options: Any
    ) -> Run:
        found = self.open_run(run, runs_dir=options.get("runs_dir"))
        shares_name = machine and machine.name == found.record.agent and not options.get("agent")
        if machine and shares_name and not registry.may_resume(machine, found):
            raise UsageError(
                f"Run {found.id} belongs to another agent called {machine.name}. Give each a "
                "name=. To insist, name this one with `agent=`."
            )
        return await self.continue_run(found, machine, options)

    def open_run(self, run: str, *, runs_dir: str | Path | None = None) -> Run:
        """The run with exactly this id, or the newest for "last"."""
        store = self.store(runs_dir, create=False)
        return Run(self, store, store.find(run))

    def list_runs(
        self,
        limit: int | None = None,
        *,
        runs_dir: str | Path | None = None,
        **filters: Unpack[Filters],
    ) -> list[Run]:
        """List the runs that fit the `Filters`, the newest first: all of them, or `limit`."""
        if limit is not None and limit < 0:
            raise UsageError(f"A limit cannot be {limit}.")
        if not has_runs(runs_dir or self._runs_dir):
            return []
        found = islice(matching(self.store(runs_dir), **filters), limit)
        return [Run(self, run.store, run.record) for run in found]

    def prune(
        self, older_than: Age, *, dry_run: bool = False, runs_dir: str | Path | None = None
    ) -> list[str]:
        """Delete the runs that were done or cancelled so long ago, and give their ids."""
        from agentrt.history.deletion import prune

        exists = has_runs(runs_dir or self._runs_dir)
        return prune(self.store(runs_dir), older_than, dry_run) if exists else []

    def import_run(
        self, path: str | Path, *, id: str | None = None, runs_dir: str | Path | None = None
    ) -> Run:
        """Add an exported run, whole or not at all."""
        from agentrt.history.archive import Archive

        archive, store = Archive(Path(path), registry.built_in_settings()), self.store(runs_dir)
        return Run(self, store, archive.add_to(store, id)).write_files()

    def replay_file(self, path: Path, machine: Definition[Any] | None) -> Difference | None:
        """Replay an exported run without adding it to the user's own."""
        from agentrt.history.archive import Archive

        archive = Archive(path, registry.built_in_settings())
        with TemporaryDirectory() as folder:
            store = new_store(Path(folder))
            return Run(self, store, archive.add_to(store, None, same_family=True)).replay(machine)

    # For handles on runs, and for test tools

    async def launch(
        self, store: Store, machine: Definition[Any], goal: Any, id: str | None, options: Options
    ) -> Run:
        launched = await self._launcher.launch(store, machine, goal, id, options)
        return Run(self, store, *launched, options).write_files()

    async def continue_run(
        self, run: Snapshot, machine: Definition[Any] | None, options: Options
    ) -> Run:
        options = {**lacking(run.settings, self.settings), **options}
        launched = await self._launcher.continue_run(run, machine, options)
        return Run(self, run.store, *launched, options).write_files()


default = Runtime()
open_run, list_runs = default.open_run, default.list_runs
import_run, prune = default.import_run, default.prune
