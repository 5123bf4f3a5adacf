"""Turns a state dataclass into a checkpoint and back.

A field is stored only if it would come back the same, and the run goes on with the value that came
back. So a run that never crashes sees exactly what a resumed one would.
"""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from agentrt.core.errors import AgentrtError, ChangedCode, UsageError
from agentrt.core.structured import adapter, problems
from agentrt.core.text import valid
from agentrt.store.packing import Chain, Packer, Unstorable, identical, immutable, plain

S = TypeVar("S")
Migration = Callable[[dict[str, Any]], dict[str, Any]]


class _Field(NamedTuple):
    adapter: TypeAdapter[Any]
    kind: Any
    tag: str
    required: bool
    init: bool


class Checkpoints(Generic[S]):
    def __init__(self, state: type[S], packer: Packer) -> None:
        self._type = state
        self._packer = packer
        self._fields = _fields(cast(type, state))
        self._chains: dict[str, Chain] = {}
        self._unchanged: dict[str, tuple[Any, str]] = {}

    def save(self, state: S) -> tuple[str, S]:
        """The checkpoint, and the state as a resume would find it."""
        packed, restored = {}, {}
        for name in self._fields:
            value = getattr(state, name)
            if name in self._unchanged and self._unchanged[name][0] is value:
                packed[name] = self._unchanged[name][1]
                continue
            try:
                packed[name], same = self._save_field(name, value)
            except (Unstorable, ValidationError) as error:
                why = problems(error) if isinstance(error, ValidationError) else error
                raise AgentrtError(f"State field '{name}' cannot be stored: {why}.") from None
            if same is not value:
                restored[name] = same
        self._packer.age()
        return self._packer.object(packed), _with(state, restored)

    def load(self, stored: dict[str, Any], migrate: Migration | None = None) -> S:
        stored = migrate(stored) if migrate else stored
        advice = "The run is unchanged. Restore the field, or give the Machine a migrate= function."
        kind = self._type.__name__
        for name in stored.keys() - self._fields.keys():
            raise ChangedCode(f"The stored state has a field '{name}' that {kind} lacks. {advice}")
        values = {}
        for name, field in self._fields.items():
            if name in stored:
                try:
                    values[name] = self._restore(name, stored[name])
                except (Unstorable, ValidationError) as error:
                    why = problems(error) if isinstance(error, ValidationError) else error
                    raise ChangedCode(
                        f"Stored field '{name}' does not fit {kind}: {why}. {advice}"
                    ) from None
            elif field.required:
                raise ChangedCode(f"{kind} has a new field '{name}'. Give it a default.")
        state = self._type(**{name: v for name, v in values.items() if self._fields[name].init})
        return _with(state, values)  # __post_init__ has had its say once already

    def _restore(self, name: str, stored: Any) -> Any:
        # Without "forbid", a renamed field of a nested dataclass would be dropped in silence.
        return self._fields[name].adapter.validate_python(stored, by_name=True, extra="forbid")

    def _save_field(self, name: str, value: Any) -> tuple[str, Any]:
        tag, kind = self._fields[name].tag, self._fields[name].kind
        if not tag or type(value) is not kind:
            value = self._round_trip(name, value)
            text = self._packer.pack(value)
            if immutable(value):
                self._unchanged[name] = value, text
            return text, value
        items = _items(value)
        chain = self._chains.get(name)
        if chain is None or not chain.leads(items):
            chain = Chain()
        kept = chain.length
        added = type(value)(items[kept:])
        if (same := self._round_trip(name, added)) is not added:
            items = items[:kept] + _items(same)
            value = type(value)(items)
        chain = self._chains[name] = self._packer.extend(chain, items)
        text = chain.text(tag) if chain.head or tag == "list" else self._packer.pack(value)
        if type(value) is tuple and (chain.proof is value if chain.head else immutable(value)):
            self._unchanged[name] = value, text
        return text, value

    def _round_trip(self, name: str, value: Any) -> Any:
        back = self._restore(name, plain(value))
        if identical(back, value):
            return value
        if not _alike(value, back):
            raise Unstorable(
                "it would not come back the same. Declare the exact type that it holds, and keep "
                "credentials out of it"
            )
        return back


@lru_cache(maxsize=256)
def _fields(state: type) -> dict[str, _Field]:
    try:
        hints = get_type_hints(state, include_extras=True)
    except NameError as error:
        raise UsageError(f"A type hint of {state.__name__} cannot be resolved: {error}.") from None
    found = {}
    for field in dataclasses.fields(state):
        hint = hints[field.name]
        required = field.default is field.default_factory is dataclasses.MISSING
        try:
            found[field.name] = _Field(
                adapter(hint), get_origin(hint) or hint, _chain_tag(hint), required, field.init
            )
        except PydanticUserError:
            raise UsageError(f"State field '{field.name}' has a type with no JSON form.") from None
    return found


def _chain_tag(hint: Any) -> str:
    """Whether new items of such a field can be checked and stored without the earlier ones."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is list or (origin is tuple and (not arguments or arguments[-1] is ...)):
        return "list"
    return "dict" if origin is dict and arguments[:1] == (str,) else ""


def _items(value: Any) -> tuple[Any, ...]:
    # Pairs as lists: new tuples would pass for frozen items, and then never be recognised again.
    return tuple(map(list, value.items()) if isinstance(value, dict) else value)


def _with(state: S, values: dict[str, Any]) -> S:
    if not values:
        return state
    changed = object.__new__(type(state))
    for field in dataclasses.fields(state):  # type: ignore[arg-type]
        value = values[field.name] if field.name in values else getattr(state, field.name)
        object.__setattr__(changed, field.name, value)
    return changed


def _alike(given: Any, back: Any) -> bool:
    """Equal, but for a list in place of a tuple or text that had to be made valid."""
    if isinstance(given, str):
        return bool(valid(given) == back)
    if isinstance(given, list | tuple) and isinstance(back, list | tuple):
        return len(given) == len(back) and all(map(_alike, given, back))
    if isinstance(given, dict) and isinstance(back, dict):
        return _alike(list(given.items()), list(back.items()))
    if dataclasses.is_dataclass(given) and type(given) is type(back):
        names = [field.name for field in dataclasses.fields(given)]
        return all(_alike(getattr(given, name), getattr(back, name)) for name in names)
    return bool(given == back) or (given != given and back != back)  # NaN equals nothing
