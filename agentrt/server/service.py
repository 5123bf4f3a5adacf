"""What a caller can do with runs. The API, AG-UI and the console all go through this.

Invariants:
- A run is reached only through `open`, `thread` and `runs`, which hold a caller to their own.
- A request chooses a served agent and its ceilings, within the server's. No setting comes from
  it that names code, a place or a model, and no run's code is loaded.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Unpack

from agentrt.core.definition import Definition
from agentrt.core.errors import NotOwner, UsageError
from agentrt.core.files import File
from agentrt.core.settings import Settings
from agentrt.core.stored import OWNER
from agentrt.history import listing
from agentrt.history.listing import Filters
from agentrt.runtime.options import configure
from agentrt.runtime.run import Run
from agentrt.runtime.runtime import Runtime
from agentrt.server.access import Caller
from agentrt.server.errors import Refused
from agentrt.server.limits import Limits, Tally, require_room
from agentrt.store import threads
from agentrt.store.ids import LONGEST_ID, checked_id
from agentrt.store.records import RunRecord
from agentrt.threads import in_thread

CEILINGS = ("budget", "token_budget", "time_limit")
_STOPPED = ("failed", "interrupted")


class Service:
    def __init__(
        self,
        runtime: Runtime,
        agents: Sequence[Definition[Any]],
        settings: Mapping[str, Any],
        max_budget: float | None,
        limits: Limits,
    ) -> None:
        self.runtime, self.store, self.limits = runtime, runtime.store(), limits
        self.agents = {agent.name: agent for agent in agents}
        if len(self.agents) < len(agents):
            raise UsageError("Two of the agents have the same name. Give each its own name=.")
        self._settings = {name: value for name, value in settings.items() if value is not None}
        for name in self._settings:
            if not any(name in agent.settings.options() for agent in agents):
                raise UsageError(f"`{name}=` has no effect on the agents that are served.")
        for agent in agents:  # so that a wrong setting stops the server, and not each request
            agent.check(configure(agent.settings, runtime.settings | self._settings))
        usual = configure(Settings, runtime.settings | self._settings)
        self._ceilings = {name: getattr(usual, name) or float("inf") for name in CEILINGS}
        self._ceilings["budget"] = usual.budget if max_budget is None else max_budget
        if self._ceilings["budget"] < usual.budget:
            raise UsageError(
                f"The most that may be asked for is below `budget=`, ${usual.budget:g}."
            )
        self._needs_prices = bool(agents) and not usual.tokens_capped
        if not agents:  # then it only shows the user's own runs, and has no ceilings to keep
            self._ceilings = dict.fromkeys(CEILINGS, float("inf"))
        self.streams, self._starting, self._joining = Tally(), Tally(), Tally()

    def agent(self, name: str) -> Definition[Any]:
        if name not in self.agents:
            raise Refused(
                404, f"There is no agent {name!r:.60}. There are: {', '.join(self.agents)}."
            )
        return self.agents[name]

    def find(self, caller: Caller, run_id: str) -> Run | None:
        """By its whole id, or by the one that the caller chose for it."""
        return self._own(caller, caller.run_id(run_id)) or self._own(caller, run_id)

    def _own(self, caller: Caller, run_id: str) -> Run | None:
        record = self.store.get(run_id) if run_id.isprintable() else None
        is_theirs = record and caller.owns(record) and caller.owns(self.store.root(record))
        return self._handle(record) if record and is_theirs else None

    def open(self, caller: Caller, run_id: str) -> Run:
        """Another's run is refused in the same words as one that does not exist."""
        if not (run := self.find(caller, run_id)):
            raise Refused(404, f"There is no run {run_id!r:.220}.")
        return run

    def _handle(self, record: RunRecord) -> Run:
        return Run(self.runtime, self.store, record)

    def thread(self, caller: Caller, chosen: str) -> tuple[str, Run | None]:
        """A thread's stored name and its latest run. It may be named by a run of the caller's."""
        name, latest = threads.find(self.store, caller.thread_name(chosen))
        if not (latest or caller.staff):
            run = self.find(caller, chosen)
            with suppress(UsageError):  # which would tell of another's run
                other, its_latest = threads.find(self.store, run.id if run else chosen)
                if its_latest and caller.owns(its_latest):
                    name, latest = other, its_latest
        if latest and not caller.owns(latest):
            raise Refused(404, f"There is no thread {chosen!r:.220}.")
        return name, self._handle(latest) if latest else None

    def turns(self, caller: Caller, latest: Run | None, most: int) -> list[Run]:
        """The last runs of a thread, in order."""
        earlier = threads.earlier(self.store.query, latest.record) if latest else ()
        own = map(self._handle, filter(caller.owns, islice(earlier, most - 1)))
        return [*reversed(list(own)), latest] if latest else []

    def runs(self, caller: Caller, limit: int, **filters: Unpack[Filters]) -> list[Run]:
        asked = (filters.get("tags") or {}).items()
        if not (caller.audience.sees_all or asked <= caller.own_tags.items()):
            return []  # or a search would tell of tags that they are not shown
        if not caller.staff:
            filters["tags"] = {**(filters.get("tags") or {}), OWNER: caller.name}
        if thread := filters.get("thread"):
            filters["thread"] = self.thread(caller, thread)[0]
        return [
            self._handle(r.record) for r in islice(listing.matching(self.store, **filters), limit)
        ]

    async def start(
        self,
        caller: Caller,
        agent: str,
        goal: str,
        *,
        id: str | None = None,
        thread: str | None = None,
        tags: Mapping[str, str] | None = None,
        files: Sequence[File] = (),
        **chosen: Any,
    ) -> Run:
        """The same `id` and goal again is the same run."""
        machine = self.agent(agent)
        if tags and not caller.staff:
            raise Refused(403, "Tags can decide what a run may reach, so only staff may give them.")
        options = {k: v for k, v in self._settings.items() if k in machine.settings.options()}
        if options.get("review_plan") and chosen.get("review_plan") is False:
            raise Refused(403, "This server has every plan reviewed.")
        options |= self._within_ceilings(chosen) | {"files": list(files) or None}
        if id and len(id) > (longest := LONGEST_ID - len(caller.run_id(""))):
            raise UsageError(f"An id has at most {longest} characters.")
        run_id = None if id is None else checked_id(caller.run_id(checked_id(id)))
        place = caller.thread_name(thread or "")

        def prepare() -> Run | None:
            name, latest = self.thread(caller, thread) if thread is not None else (None, None)
            options["thread"] = name
            if not (run_id and (record := self.store.get(run_id))):
                options.update(_tags(caller, latest, tags or {}))
                self._require_room(caller)
                if latest and latest.behind:
                    ahead = len(threads.recent(self.store.query, latest.record))
                    queued = ahead + self._joining.by_name[place]
                    require_room(queued, self.limits.queued_in_thread, "messages in the queue")
                return None
            if not caller.owns(record):
                raise Refused(409, f"The id {id} cannot be used.")
            options.update(dict.fromkeys(CEILINGS), tags=tags)  # they may have been raised since
            if (existing := self._handle(record)).status in _STOPPED:
                self._require_room(caller)
            return existing

        with self._starting.counting(caller.name), self._joining.counting(place):
            existing = await in_thread(prepare)
            try:  # shielded, since a client that goes away must not stop it half way
                return await asyncio.shield(self.runtime.start(machine, goal, id=run_id, **options))
            except NotOwner:  # it is the same run, and is being driven
                if not existing:
                    raise
                return existing.refresh()

    def _require_room(self, caller: Caller) -> None:
        """Starts that are under way count too, or a burst would pass all at once."""
        limits, starting = self.limits, self._starting
        queued = listing.count_ready(self.store, list(self.agents))
        require_room(queued + starting.total, limits.queued_runs, "queued runs")
        if not caller.staff:
            active = listing.count_active(self.store, OWNER, caller.name)
            mine = active + starting.by_name[caller.name]
            require_room(mine, limits.runs_of_caller, "runs of yours under way")

    def _within_ceilings(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in chosen.items() if value is not None}
        for name in given.keys() & CEILINGS:
            if given[name] > (most := self._ceilings[name]):
                raise Refused(403, f"This server allows a {name} of up to {most:g}.")
        return given | {"needs_prices": self._needs_prices} if "token_budget" in given else given

    async def resume(self, caller: Caller, run: Run, **ceilings: float | None) -> Run:
        """Hand it to the workers again."""
        with self._starting.counting(caller.name):
            if run.status in (*_STOPPED, "waiting"):
                await in_thread(self._require_room, caller)
            return await asyncio.shield(run.aresume(detach=True, **self._within_ceilings(ceilings)))


def _tags(caller: Caller, latest: Run | None, given: Mapping[str, str]) -> dict[str, Any]:
    """Tags decide what a run may reach, so none passes from staff's turn to a caller's."""
    if not (latest and caller.staff):
        return {"tags": {**caller.own_tags, **given}, "inherit_tags": False}
    if given.get(OWNER, latest.tags.get(OWNER)) != latest.tags.get(OWNER):
        raise Refused(403, "A thread cannot be given to another user, who would see its history.")
    return {"tags": given}  # staff who write in another's thread do not take it over
