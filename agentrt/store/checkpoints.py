"""Turns a state dataclass into a checkpoint and back.

A field is stored only if it would come back the same, and the run goes on with the value that came
back. So a run that never crashes sees exactly what a resumed one would.
"""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from operator import is_
from typing import Any, Generic, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, ValidationError

from agentrt.core.errors import AgentrtError, ChangedCode, UsageError
from agentrt.core.stored import TAG
from agentrt.core.structured import adapter, problems
from agentrt.core.values import Unstorable, as_declared, plain, rebuild, round_trip
from agentrt.store.packing import Chain, Packer, immutable

S = TypeVar("S")
Migration = Callable[[dict[str, Any]], dict[str, Any]]


class _Field(NamedTuple):
    hint: Any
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
            except Unstorable as error:
                raise AgentrtError(f"State field '{name}' cannot be stored: {error}.") from None
            if same is not value:
                restored[name] = same
        self._packer.age()
        return self._packer.object(packed), _with(state, restored)

    def load(self, stored: dict[str, Any], migrate: Migration | None = None) -> S:
        stored = {name: rebuild(value) for name, value in stored.items()}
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
                except ValidationError as error:
                    why = problems(error)
                    raise ChangedCode(
                        f"Stored field '{name}' does not fit {kind}: {why}. {advice}"
                    ) from None
            elif field.required:
                raise ChangedCode(f"{kind} has a new field '{name}'. Give it a default.")
        state = self._type(**{name: v for name, v in values.items() if self._fields[name].init})
        return _with(state, values)  # the stored values have been through __post_init__ already

    def _restore(self, name: str, stored: Any) -> Any:
        hint = self._fields[name].hint
        try:  # without "forbid", a renamed field of a nested dataclass would be dropped in silence
            return as_declared(hint, stored, extra="forbid")
        except ValidationError:  # a model may allow extra fields, or have computed ones
            if _covers(plain(value := as_declared(hint, stored)), plain(stored)):
                return value
            raise

    def _save_field(self, name: str, value: Any) -> tuple[str, Any]:
        tag, kind = self._fields[name].tag, self._fields[name].kind
        if _is_plain(value, self._fields[name]):
            self._unchanged[name] = value, (text := self._packer.pack(value))
            return text, value
        restore = partial(self._restore, name)
        if not tag or type(value) is not kind:
            form, back = round_trip(value, restore, value)
            text = self._packer.pack(form)
            if immutable(back):
                self._unchanged[name] = back, text
            return text, back
        items = _items(value)
        chain = self._chains.get(name)
        if chain is None or not chain.is_prefix_of(items):
            chain = Chain()
        added = kind(items[chain.length :])
        form, back = round_trip(added, restore, added)
        if tag == "dict" and TAG in form:  # such a dict is wrapped as a whole
            form, back = round_trip(value, restore, value)
            return self._packer.pack(form), back
        # Copying a long sequence is slow, and needless if the very same items came back.
        if tag == "dict" or not all(map(is_, added, back)):
            items = items[: chain.length] + _items(back)
        value = kind(items)
        chain = self._chains[name] = self._packer.extend(chain, items, forms=_items(form))
        text = chain.text(tag) if chain.head or tag == "list" else self._packer.pack(form)
        if kind is tuple and (chain.proof is value if chain.head else immutable(value)):
            self._unchanged[name] = value, text
        return text, value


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
            adapter(hint)
            found[field.name] = _Field(
                hint, get_origin(hint) or hint, _chain_tag(hint), required, field.init
            )
        except PydanticUserError:
            raise UsageError(f"State field '{field.name}' has a type with no JSON form.") from None
    return found


def _is_plain(value: Any, field: _Field) -> bool:
    """Whether it is sure to come back the same, so that there is no need to try."""
    if type(value) is tuple:
        return not value and field.kind is tuple and bool(field.tag)
    return type(value) is field.hint and type(value) in (str, int, bool)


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


def _covers(loaded: Any, stored: Any) -> bool:
    """Whether every key of the stored data is still there."""
    if isinstance(stored, dict) and isinstance(loaded, dict):
        return all(key in loaded and _covers(loaded[key], item) for key, item in stored.items())
    if isinstance(stored, list) and isinstance(loaded, list):
        return all(map(_covers, loaded, stored))
    return True
