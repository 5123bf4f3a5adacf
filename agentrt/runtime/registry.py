"""Finds a run's code, and tells whether some code is the one that began a run.

A spec says where an agent is: a built-in name, FILE.py:NAME or MODULE:NAME. NAME holds the agent,
or a function without arguments that makes it.
"""

import contextvars
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from agentrt.core.awaiting import STARTED_IN_A_PHASE, in_phase
from agentrt.core.catalog import BUILT_IN
from agentrt.core.definition import Definition, Origin
from agentrt.core.errors import UsageError, describe
from agentrt.core.settings import Settings
from agentrt.core.tool import Tool
from agentrt.history.snapshot import Snapshot

_importing = contextvars.ContextVar("importing", default="")


class Registry:
    """The agents that a runtime was given, by name. Any other is found by its spec."""

    def __init__(self, agents: Iterable[Definition[Any] | str] = ()) -> None:
        self._agents: dict[str, Definition[Any]] = {}
        self._by_spec: dict[str, Definition[Any]] = {}  # these may share a name
        for agent in agents:
            if isinstance(agent, str):
                if self._by_spec.setdefault(short(agent), found := load(agent)) is not found:
                    raise UsageError(f"Two agents are both called {short(agent)}.")
            elif not isinstance(agent, Definition):
                raise UsageError(f"A Runtime takes agents and machines, not {agent!r}.")
            elif self._agents.setdefault(agent.name, agent) is not agent:
                raise UsageError(f"Two agents are both called {agent.name}. Give each a name=.")

    def __iter__(self) -> Iterator[Definition[Any]]:
        return iter((*self._agents.values(), *self._by_spec.values()))

    def __str__(self) -> str:
        return ", ".join((*self._agents, *self._by_spec))

    def get(self, spec: str, directory: str = "") -> Definition[Any]:
        given = self._agents.get(spec) or self._by_spec.get(spec)
        given = given or next((one for one in self if one.is_named and one.name == spec), None)
        if not given and any(self) and ":" not in spec and spec not in BUILT_IN:
            raise UsageError(f"There is no agent '{spec}'. There are: {self}.")
        return given or load(spec, directory)

    def serving(self, run: Snapshot) -> Definition[Any] | None:
        """The given agent that a run belongs to. Nobody is there to notice a wrong guess, so one
        without a name must be known by its place, if it or the run has one."""
        spec, alike = short(run.settings.agent), [a for a in self if a.name == run.record.agent]
        if (agent := self._by_spec.get(spec)) in alike:
            return agent
        for agent in alike:
            if agent.is_named or (short(locate(agent)) == spec and (spec or began(agent, run))):
                return agent
        return None

    def of_run(self, run: Snapshot, spec: str | None = None) -> Definition[Any]:
        """A run's own code, unless a `spec` names other code for it."""
        if not spec and (agent := self._agents.get(run.record.agent)) and may_resume(agent, run):
            return agent
        if not spec and (agent := self.serving(run)):
            return agent
        if not (spec or run.settings.agent):
            raise UsageError(
                f"The run does not say where the code of its agent, {run.record.agent}, is. Name "
                "it, or a function that makes it, with `agent='FILE.py:NAME'`. In Python, you can "
                "also give it to a Runtime, or call resume on the agent itself."
            )
        return self.get(spec or run.settings.agent, run.settings.directory)


def built_in_settings() -> list[type[Settings]]:
    return [load(name).settings for name in BUILT_IN]


def absolute(spec: str) -> str:
    """The spec in a form that means the same from any folder."""
    where, _, name = spec.rpartition(":")
    return f"{Path(where).expanduser().resolve()}:{name}" if _is_file(where) else spec


def _is_file(where: str) -> bool:
    """A command in bin/ has no suffix, but no module's name has a slash."""
    return where.endswith(".py") or "/" in where


def load(spec: str, directory: str = "") -> Definition[Any]:
    where, _, name = BUILT_IN.get(spec, spec).rpartition(":")
    if not where or not name:
        raise UsageError(
            f"`agent=` takes {', '.join(BUILT_IN)}, FILE.py:NAME or MODULE:NAME, not '{spec}'."
        )
    with _loading(where, f"{where} could not be imported"):
        module = _import_file(Path(where)) if _is_file(where) else _import(where, spec, directory)
    machine = getattr(module, name, None)
    if _is_factory(machine):
        with _loading(where, f"{name}() failed"):
            machine = machine()
        if not isinstance(machine, Definition):
            raise UsageError(f"{name}() gave {machine!r}, which is no Agent or Machine.")
    if not isinstance(machine, Definition):
        others = [key for key, value in vars(module).items() if isinstance(value, Definition)]
        raise UsageError(
            f"{where} has no Agent or Machine called '{name}', nor a plain function of that name "
            f"that needs no arguments. It has: {', '.join(others) or 'none'}."
        )
    return machine


@contextmanager
def _loading(where: str, failure: str) -> Iterator[None]:
    marker = _importing.set(where)
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{failure}: {describe(error)}") from None
    finally:
        _importing.reset(marker)


def _is_factory(found: Any) -> TypeGuard[Callable[[], Any]]:
    if not callable(found) or isinstance(found, Tool) or inspect.iscoroutinefunction(found):
        return False
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError):
        return False
    return True


def locate(machine: Definition[Any]) -> str:
    """Its spec, if it is the value of a module's global."""
    if BUILT_IN.get(machine.name, "").startswith(f"{machine.namespaces[0].get('__name__')}:"):
        return machine.name
    for names in machine.namespaces:
        name = next((key for key, value in list(names.items()) if value is machine), None)
        if name and names.get("__package__"):
            return f"{names['__spec__'].name}:{name}"
        if name and names.get("__file__"):
            return absolute(f"{names['__file__']}:{name}")
    return ""


def short(spec: str) -> str:
    """An agent's place without its folder or package, which differ between hosts."""
    where, _, name = spec.rpartition(":")
    return f"{re.split(r'[./]', where.removesuffix('.py'))[-1]}:{name}" if where else spec


def began(machine: Definition[Any], run: Snapshot) -> bool:
    """Whether it began a run of its name, which it shares with others if it was given none.
    Starting with an id that is taken is easily an accident, so this needs evidence."""
    same = machine.is_named or _is_at(machine, run.settings.agent)
    return machine.is_like(_origin(run)) if same is None else same


def may_resume(machine: Definition[Any], run: Snapshot) -> bool:
    """A resume names its run on purpose, and the code may have changed since."""
    same = machine.is_named or _is_at(machine, run.settings.agent)
    return machine.could_have_become(_origin(run)) if same is None else same


def _is_at(machine: Definition[Any], spec: str) -> bool | None:
    """Whether the spec names this machine. None if it names no variable that can be seen."""
    module, _, name = short(spec).rpartition(":")
    for names in machine.namespaces:
        there = names.get(name)
        if module == Path(names.get("__file__") or "").stem and isinstance(there, Definition):
            return there is machine
    return None


def _origin(run: Snapshot) -> Origin:
    calls = (call for call in run.store.calls(run.record, 1, 1) if call.kind == "model")
    request = next((run.values.unpack(call.request) for call in calls), None)
    return Origin(set(json.loads(run.record.edges)), request)


def refuse_within_a_run() -> None:
    """Otherwise resuming one run would start another, with all of its side effects."""
    if in_phase.get():
        raise UsageError(STARTED_IN_A_PHASE)
    if where := _importing.get():
        raise UsageError(
            f'{where} starts a run when it is imported. Put that under: if __name__ == "__main__":'
        )


def _import(module: str, spec: str, directory: str) -> ModuleType:
    if spec not in BUILT_IN and (directory := directory or os.getcwd()) not in sys.path:
        sys.path.append(directory)
    return importlib.import_module(module)


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"{path} does not exist. If the code has moved, name it with `agent=`.")
    name = f"agentrt_user_{sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            name, path, loader=SourceFileLoader(name, str(path))
        )
        assert spec and spec.loader
        sys.path.append(str(path.parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the bytecode cache, which misses an edit made within the same second.
            exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
