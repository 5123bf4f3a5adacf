"""Finds a run's code by name, and a name for code that is already loaded."""

import contextvars
import importlib
import importlib.util
import os
import re
import sys
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agentrt.core.errors import UsageError, describe, missing_extra

if TYPE_CHECKING:
    from agentrt.runtime.machine import Machine

BUILT_IN = {
    "research": "agentrt.agents.research:research",
    "assistant": "agentrt.agents.assistant:assistant",
}
_importing = contextvars.ContextVar("importing", default="")


def absolute(spec: str) -> str:
    """The spec in a form that means the same from any folder."""
    where, _, name = spec.rpartition(":")
    return f"{Path(where).expanduser().resolve()}:{name}" if where.endswith(".py") else spec


def load(spec: str, directory: str = "") -> "Machine[Any]":
    from agentrt.runtime.machine import Machine

    if not spec:
        raise UsageError(
            "The run does not say where its code is. Pass --agent FILE.py:NAME, or in Python "
            "call resume on the agent itself."
        )
    where, _, name = BUILT_IN.get(spec, spec).rpartition(":")
    if not where or not name:
        raise UsageError(
            f"--agent takes {', '.join(BUILT_IN)}, FILE.py:NAME or MODULE:NAME, not '{spec}'."
        )
    marker = _importing.set(where)
    try:
        module = (
            _import_file(Path(where)) if where.endswith(".py") else _import(where, spec, directory)
        )
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{where} could not be imported: {describe(error)}") from None
    finally:
        _importing.reset(marker)
    machine = getattr(module, name, None)
    if not isinstance(machine, Machine):
        others = [key for key, value in vars(module).items() if isinstance(value, Machine)]
        raise UsageError(
            f"{where} has no Agent or Machine called '{name}'. It has: "
            f"{', '.join(others) or 'none'}."
        )
    return machine


def locate(machine: "Machine[Any]") -> str:
    """How the command line can find this machine again, if it is a module's global."""
    if BUILT_IN.get(machine.name, "").startswith(f"{machine.home.get('__name__')}:"):
        return machine.name
    name = next((key for key, value in list(machine.home.items()) if value is machine), None)
    if not name or not machine.home.get("__file__"):
        return ""
    if machine.home.get("__package__"):
        return f"{machine.home['__spec__'].name}:{name}"
    return absolute(f"{machine.home['__file__']}:{name}")


def short(spec: str) -> str:
    """An agent's place without its folder or package, which differ between hosts."""
    where, _, name = spec.rpartition(":")
    return f"{re.split(r'[./]', where.removesuffix('.py'))[-1]}:{name}" if where else spec


def began(machine: "Machine[Any]", spec: str) -> bool | None:
    """Whether this is the machine at a run's `spec`, or None if its place does not tell."""
    from agentrt.runtime.machine import Machine

    module, _, name = short(spec).rpartition(":")
    if module != Path(machine.home.get("__file__") or "").stem:
        return None
    there = machine.home.get(name)
    return there is machine if isinstance(there, Machine) else None


def refuse_while_importing() -> None:
    # Otherwise resuming one run would start another, with all of its side effects.
    if where := _importing.get():
        raise UsageError(
            f'{where} starts a run when it is imported. Put that under: if __name__ == "__main__":'
        )


def optional(module: str, feature: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(feature, extra) from None


def _import(module: str, spec: str, directory: str) -> ModuleType:
    if spec not in BUILT_IN and (directory := directory or os.getcwd()) not in sys.path:
        sys.path.append(directory)
    return importlib.import_module(module)


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"{path} does not exist. If the code has moved, name it with --agent.")
    name = f"agentrt_user_{sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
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
