"""A value reaches a phase whole, live and after a resume, or is refused by name."""

from collections import defaultdict, deque
from dataclasses import dataclass, make_dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, computed_field

from agentrt import DONE, Agent, Context, Machine, ToolContext, open_run, tool
from agentrt.core.errors import UsageError
from agentrt.testing import ScriptedModel, use
from tests.support import shop
from tests.support.machines import one_phase

BERLIN = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


class Strict(BaseModel, strict=True):
    day: date
    pair: tuple[int, int]


class Aliased(BaseModel):
    total: int = Field(validation_alias="amount", serialization_alias="sum")


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    note: str | None = None
    blob: bytes = b""

    @computed_field
    def shout(self) -> str:
        return self.name.upper()


@dataclass(frozen=True)
class Meeting:
    at: datetime


class Doubling(BaseModel):
    cents: Annotated[int, AfterValidator(lambda cents: 2 * cents)]


class Seasonal(tzinfo):
    def utcoffset(self, when):
        return when and timedelta(hours=1 + (3 < when.month < 11))


WHOLE = [
    (datetime, BERLIN),
    (list[Meeting], [Meeting(BERLIN)] * 40),
    (deque[int], deque([1, 2], maxlen=2)),
    (bytes, b"%PDF\n\xe2\xe3\0"),
    (bytes, "hi".encode("utf-16-le")),
    (float | Decimal, Decimal("1.50")),
    (str, "a\0b\udc80"),
    (Strict, Strict(day=date(2027, 1, 1), pair=(1, 2))),
    (Aliased, Aliased(amount=3)),
    (Loose, Loose(name="a", more=1, blob=b"\xff")),
    (dict, {"at": BERLIN, "fee": Decimal("1.10"), "id": uuid4(), 3: {(1, "a")}, "in": Path("a")}),
    (dict[str, Any], {"$python": ["date", "2027-01-01", None]}),
    (Any, [float("inf"), timedelta(days=1), frozenset({date(2027, 1, 1)})]),
]
REFUSED = [
    (Doubling, Doubling(cents=1), "cents"),
    (Any, Meeting(BERLIN), "the Meeting would come back as a dict"),
    (SecretStr, SecretStr("x"), "SecretStr"),
    (datetime, datetime(2027, 1, 1, tzinfo=Seasonal()), "Seasonal"),
    (defaultdict[str, int], defaultdict(lambda: 5), "defaultdict"),
]


def giving(kind, value, **options):
    def give():
        return value

    give.__annotations__["return"] = kind
    return tool(give, **options)


def keeping(kind, value):
    async def first(state, ctx):
        return second, replace(state, output=value)

    async def second(state, ctx):
        await ctx.ask("Go on?")
        return DONE, state

    fields = [("goal", str), ("output", kind, None)]
    state = make_dataclass("State", fields, frozen=True)
    machine = Machine(state, {first: [second], second: [DONE]})
    return machine.run(state("go", value))


@pytest.mark.parametrize(("kind", "value"), WHOLE, ids=lambda one: type(one).__name__)
def test_a_result_comes_back_whole(kind, value):
    seen = []

    async def body(ctx):
        seen.append(await ctx.call(giving(kind, value)))
        await ctx.ask("Go on?")

    one_phase(body).run("go").resolve(result="yes").resume()
    assert list(map(repr, seen)) == [repr(value)] * 2


@pytest.mark.parametrize(("kind", "value"), WHOLE, ids=lambda one: type(one).__name__)
def test_a_state_and_an_output_come_back_whole(kind, value):
    assert repr(keeping(kind, value).resolve(result="yes").resume().output) == repr(value)


def test_a_reader_sees_plain_data():
    run = keeping(datetime, BERLIN).resolve(result="yes").resume()
    assert run.state()["output"] == open_run(run.id).output == "2027-10-31T02:30:00+01:00"


def test_a_model_remembers_which_fields_were_set():
    run = keeping(Loose, Loose(name="a")).resolve(result="yes").resume()
    assert run.output.model_fields_set == {"name"}


@pytest.mark.parametrize(("kind", "value", "named"), REFUSED, ids=[row[2] for row in REFUSED])
def test_what_cannot_come_back_is_refused_by_name(kind, value, named):
    assert (
        named
        in one_phase(lambda ctx: ctx.call(giving(kind, value, idempotent=True))).run("go").error
    )
    assert named in one_phase(lambda ctx: ctx.call(giving(kind, value))).run("go").waiting[0].detail
    with pytest.raises(Exception, match=f"State field 'output'.*{named}"):
        keeping(kind, value)


def test_text_that_becomes_a_date_in_place_is_stored_as_one():
    async def parsing(state, ctx):
        state.rows[0]["day"] = date.fromisoformat(state.rows[0]["day"])
        return asking, state

    async def idling(state, ctx):
        return parsing, state

    async def asking(state, ctx):
        await ctx.ask("Go on?")
        return DONE, state

    rows = make_dataclass("Rows", [("rows", list[dict])])
    machine = Machine(rows, {idling: [parsing], parsing: [asking], asking: [DONE]})
    run = machine.run(rows([{"day": "2027-01-01"} for _ in range(60)]))
    assert run.resolve(result="yes").resume().output.rows[0] == {"day": date(2027, 1, 1)}


def test_a_tool_cannot_change_the_phases_data():
    spoil = tool(lambda order: order["items"].clear(), name="spoil")

    async def body(ctx):
        order = {"items": [1]}
        await ctx.call(spoil, order=order)
        return order

    assert one_phase(body).run("go").output == {"items": [1]}


@pytest.mark.parametrize(
    ("kind", "reply"), [(Strict, {"day": "2027-01-01", "pair": [1, 2]}), (Aliased, {"amount": 3})]
)
def test_an_agents_answer_has_its_type(kind, reply):
    agent, seen = Agent(output=kind, name="clerk", model=ScriptedModel([reply])), []

    async def body(ctx):
        seen.append(await ctx.call(agent.as_tool(), task="Go."))

    one_phase(body).run("go")
    assert [type(answer) for answer in (agent.run("go").output, *seen)] == [kind, kind]


def told(function, **arguments):
    chosen = tool(function)
    return Agent([chosen], model=shop.scripted(use(chosen, **arguments))).run("go").output


def test_a_field_as_a_default_validates_and_fills_in():
    def book(seats: int = Field(gt=0), rows: list[int] = Field(default_factory=list)) -> list:  # noqa: B008
        return [seats, rows]

    assert told(book, seats=3) == "[3, []]"
    assert "greater than 0" in told(book, seats=-3)
    assert "Field required" in told(book)


def test_any_name_is_a_legal_parameter():
    def find(_id, schema, model_config):
        return [_id, schema, model_config]

    assert told(find, _id=1, schema=2, model_config=3) == "[1, 2, 3]"


def test_json_in_a_string_is_decoded_only_where_text_cannot_be_meant():
    def pack(boxes: list[Strict | dict], label: str | list[str], days: list[date] | None) -> str:
        return repr([boxes, label, days])

    got = told(pack, boxes='["{\\"a\\": 1}"]', label='["x"]', days='["2027-01-01"]')
    assert got == repr([[{"a": 1}], '["x"]', [date(2027, 1, 1)]])


def test_a_partial_hides_what_it_has_bound():
    def pay(bank, account: str, amount: float, context: ToolContext | None = None) -> str:
        """Pay."""
        return f"{bank} {account} {amount} {bool(context)}"

    bound = partial(pay, "north", account="ours")
    assert (tool(bound).name, tool(bound).description) == ("pay", "Pay.")
    assert told(bound, amount=1) == "north ours 1.0 True"
    assert "Extra inputs" in told(bound, amount=1, account="theirs")


def test_a_bound_method_and_a_callable_object_work():
    class Till:
        def __call__(self, at: datetime) -> int:
            return at.year

    assert told(Till(), at=datetime(2027, 1, 1, tzinfo=UTC).isoformat()) == "2027"
    assert told(Till().__call__, at="2028-01-01") == "2028"


def test_what_cannot_work_is_refused_where_it_is_defined():
    def method(self, order: str): ...
    def phased(ctx: Context): ...

    with pytest.raises(UsageError, match=r"tool\(instance.method\)"):
        tool(method)
    with pytest.raises(UsageError, match="ToolContext"):
        tool(phased)
    with pytest.raises(UsageError, match="instructions are text"):
        Agent(instructions=["Be brief."])
