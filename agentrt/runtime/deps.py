"""Notices a tool's change to a run's deps, which a later process would otherwise lack in silence.

Deps are never stored, so only salted hashes of their fields are.
"""

import json
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from agentrt.core.errors import AgentrtError
from agentrt.core.values import field_names
from agentrt.phases.stack import is_the_users
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord

MOST_PARTS = 2000  # of one field that are looked at, so that a large cache costs a call little
ADVICE = (
    "Have the tool return that, or keep it in your database. If it is only a cache or a counter, "
    "begin its name with _."
)
_SCALARS = (str, bytes, int, float, date, Decimal, UUID, Enum, type(None))


def fingerprints(deps: Any, salt: str = "") -> dict[str, str]:
    """Return a hash of the data in each public field. A library's objects are not looked into."""
    fields = _fields(deps)
    return {
        name: sha256(f"{salt} {list(_parts(value))}".encode(errors="replace")).hexdigest()[:8]
        for name, value in ({"": deps} if fields is None else fields).items()
    }


def changed(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted(
        name for name in before.keys() | after.keys() if before.get(name) != after.get(name)
    )


def named(fields: list[str]) -> str:
    return ", ".join(f"deps.{name}" if name else "deps" for name in fields)


@contextmanager
def noting_changes(deps: Any, journal: Journal, record: CallRecord) -> Iterator[None]:
    """Record which fields change during a call, for its run and for those above that."""
    before = fingerprints(deps, salt := journal.root.run.family)
    try:
        yield
    finally:
        after = fingerprints(deps, salt)
        if fields := changed(before, after):
            changes = {name: [before.get(name), after.get(name)] for name in fields}
            for one in journal.lineage():
                one.note("deps", json.dumps({"tool": record.name, "changes": changes}))


def require_changes(deps: Any, journal: Journal) -> None:
    """Raise if a field that a tool changed is back at what it was before that."""
    first: dict[str, str | None] = {}
    last: dict[str, tuple[str | None, str]] = {}
    for event in journal.store.events(journal.run, ("deps",)):
        noted = json.loads(event.text)
        for name, (before, after) in noted["changes"].items():
            first.setdefault(name, before)
            last[name] = after, noted["tool"]
    now = fingerprints(deps, journal.root.run.family) if first else {}
    for name, (after, tool) in last.items():
        is_renamed = f"_{name}" in (deps if isinstance(deps, Mapping) else dir(deps))
        if now.get(name) == first[name] != after and not is_renamed:
            raise AgentrtError(
                f"{tool} changed {named([name])}, and these deps lack that change, since deps are "
                f"never stored. To go on, resume with `deps=` that have it. {ADVICE}"
            )


def _fields(value: Any) -> dict[str, Any] | None:
    kind: Any = type(value)
    if isinstance(value, dict) and len(value) <= MOST_PARTS:
        found = dict(value)
    elif is_dataclass(type(value)):
        found = {name: getattr(value, name, None) for name in field_names(kind)}
    elif isinstance(value, BaseModel | SimpleNamespace) or _is_users_class(kind):
        found = dict(getattr(value, "__dict__", {}))
    else:
        return None
    return {str(name): item for name, item in found.items() if not str(name).startswith("_")}


def _is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or bool(file and is_the_users(file))


def _parts(field: Any) -> Iterator[str]:
    pending = [field]
    for value in pending:
        if isinstance(value, _SCALARS):
            yield repr((len(value), value[:1000]) if isinstance(value, str | bytes) else value)
            continue
        inner: list[Any] = []
        if (fields := _fields(value)) is not None:
            inner = [part for pair in fields.items() for part in pair]
        elif isinstance(value, dict | list | tuple | set | frozenset | deque):
            yield str(len(value))
            if len(value) <= MOST_PARTS:
                is_set = isinstance(value, set | frozenset)
                inner = sorted(value, key=repr) if is_set else list(value)
        pending += inner[: max(MOST_PARTS - len(pending), 0)]
