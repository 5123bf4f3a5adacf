import json
import threading
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentrt import AgentrtError
from agentrt.core.secrets import reveal
from agentrt.core.values import plain
from agentrt.store.checkpoints import Checkpoints
from agentrt.store.packing import Packer, sealing_packer
from agentrt.store.unpacking import Measure, Unpacker

keys = st.sampled_from(["$", "$list", "$dict", "$text", "a"]) | st.text(max_size=3)
texts = st.text(st.characters()) | st.builds(
    lambda text, n: text * n, st.text(max_size=9), st.integers(20, 3000)
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | texts
    | st.just('{"$":"' + "a" * 32 + '"}')
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(keys, inner, max_size=30),
    max_leaves=60,
)


def read(packer, text):
    return Unpacker(lambda _: packer.rows).unpack(text, partial(reveal, salt=""))


@given(values)
def test_any_value_comes_back_exactly(value):
    packer, measure = sealing_packer(""), Measure()
    text = packer.pack(value)
    assert json.dumps(read(packer, text)) == json.dumps(plain(value))
    for row in packer.rows:
        measure.add(row)
    assert measure.size(text) > 0


@given(st.lists(st.lists(texts | st.lists(texts, max_size=2), max_size=8), max_size=6))
def test_a_sequence_packs_the_same_however_it_grew(additions):
    packer, items = Packer(), []
    for added in additions:
        items += added
        assert packer.pack(items) == Packer().pack(items)


@dataclass
class Growing:
    frozen: tuple[str, ...] = ()
    rows: list[dict] = field(default_factory=list)
    named: dict[str, str] = field(default_factory=dict)
    text: str = ""


@pytest.mark.parametrize("name", ["frozen", "rows", "named", "text"])
def test_storage_grows_with_what_changed(name):
    packer, state, size = Packer(), Growing(), 0
    checkpoints = Checkpoints(Growing, packer)
    for n in range(300):
        new = f"{n:04} " * 400
        more = {"frozen": (new,), "rows": [{"text": new}], "text": new}
        grown = (
            state.named | {str(n): new} if name == "named" else getattr(state, name) + more[name]
        )
        text, state = checkpoints.save(replace(state, **{name: grown}))
        size += len(text)
    assert (
        size + sum(len(row.json) for row in packer.rows)
        < (2.3 if name == "text" else 1.3) * 300 * 2000
    )
    assert checkpoints.load(read(packer, text)) == state


def test_a_change_in_place_is_seen():
    packer, state = Packer(), Growing(rows=[{"n": [n]} for n in range(100)])
    checkpoints = Checkpoints(Growing, packer)
    checkpoints.save(state)
    state.rows[3]["n"].append("new")
    assert read(packer, checkpoints.save(state)[0])["rows"][3] == {"n": [3, "new"]}


class Colour(Enum):
    RED = "red"


class Person(BaseModel):
    name: str


@dataclass(frozen=True)
class Rich:
    when: datetime = datetime(2027, 1, 1, tzinfo=UTC)
    price: Decimal = Decimal("1.10")
    colour: Colour = Colour.RED
    people: tuple[Person, ...] = (Person(name="A"),)
    counts: dict[int, frozenset[str]] = field(default_factory=lambda: {1: frozenset("xyz")})
    ratio: float = float("inf")
    anything: Any = None


def test_declared_types_come_back():
    packer = Packer()
    checkpoints = Checkpoints(Rich, packer)
    assert checkpoints.load(read(packer, checkpoints.save(Rich())[0])) == Rich()


def test_the_run_goes_on_with_what_a_resume_would_see():
    _, state = Checkpoints(Rich, Packer()).save(
        Rich(people=[Person(name="B")], anything=("a\0\ud83d",))
    )
    assert (state.people, state.anything) == ((Person(name="B"),), ["a\0\ud83d"])


loop = []
loop.append(loop)


@pytest.mark.parametrize(
    "value",
    [threading.Lock(), Person(name="A"), {(1, 2): 3}, loop, iter([1])],
    ids=lambda v: type(v).__name__,
)
def test_what_would_not_come_back_is_refused_by_name(value):
    with pytest.raises(AgentrtError, match="State field 'anything'"):
        Checkpoints(Rich, Packer()).save(Rich(anything=value))


@pytest.mark.parametrize("name", ["rows", "anything"])
@pytest.mark.parametrize(
    "equal", [{"a": 1.0, "b": 2}, {"a": True, "b": 2}, {"b": 2, "a": 1}], ids=str
)
def test_a_change_to_an_equal_value_is_seen(name, equal):
    kind, packer = Growing if name == "rows" else Rich, Packer()
    checkpoints, rows = Checkpoints(kind, packer), [{"a": 1, "b": 2} for _ in range(100)]
    checkpoints.save(kind(**{name: rows}))
    rows[50] = equal
    assert repr(read(packer, checkpoints.save(kind(**{name: rows}))[0])[name][50]) == repr(equal)


def test_a_number_goes_on_in_its_declared_type():
    assert repr(Checkpoints(Rich, Packer()).save(Rich(ratio=5))[1].ratio) == "5.0"
