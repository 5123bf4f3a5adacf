"""Made-up programs, stopped at each of their commits. EXAMPLES in the environment asks for more."""

import os
from collections import deque
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from agentrt import DONE, Agent, Denied, Machine, ToolError, tool
from agentrt.models import Message, Reply
from agentrt.testing import ScriptedModel, crash_everywhere, use

TOKEN = "made-up-token-3e9a42"
QUICK = settings(
    max_examples=int(os.environ.get("EXAMPLES", 10)), phases=[Phase.generate]
)  # shrinking would take hours
world = []


class Order(BaseModel, strict=True):
    due: date = Field(alias="dueDate")
    note: str = ""


VALUES = [
    (str, f"key={TOKEN}"),
    (str, "a\0b\udc80 " + "long " * 2000),
    (bytes, b"\xff\0" + TOKEN.encode()),
    (datetime, datetime(2027, 3, 25, 9, tzinfo=ZoneInfo("Europe/Berlin"))),
    (deque[int], deque([1, 2], maxlen=2)),
    (Order, Order(dueDate=date(2027, 1, 1))),
    (dict, {"$": Decimal("1.10"), TOKEN: {date(2027, 1, 1)}, 7: float("-inf")}),
]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)


def fetcher(number, idempotent):
    kind, value = VALUES[number]

    async def fetch():
        if not idempotent:
            world.append(f"fetched {number}")
        return value

    fetch.__annotations__["return"] = kind
    return tool(fetch, name=f"fetch_{number}", idempotent=idempotent)


@tool
async def send(text: str) -> str:
    world.append(text)
    return text


@tool(approval=True, preview=lambda text: text[-40:])
async def pay(text: str) -> str:
    world.append(f"paid {text}")
    return text


@tool
async def bounce(text: str) -> str:
    world.append(f"bounced {text}")
    raise ToolError(text)


def decide(run, waiting):
    refused = "deny" in str(waiting.arguments)
    run.deny(waiting.call, "No.") if refused else run.approve(waiting.call)


def assert_no_crash_matters(subject):
    report = crash_everywhere(
        subject, "go", answer=decide, reset=world.clear, effects=lambda: sorted(world)
    )
    assert report.problems == []


steps = st.recursive(
    st.tuples(st.just("fetch"), st.integers(0, len(VALUES) - 1), st.booleans())
    | st.tuples(st.sampled_from(["send", "pay", "deny", "bounce", "ask", "model"])),
    lambda inner: st.tuples(
        st.just("gather"), st.lists(st.lists(inner, min_size=1, max_size=2), min_size=2, max_size=2)
    ),
    max_leaves=4,
)


async def perform(program, value, ctx):
    """Each step hands its value on, so whatever changed one would show in a later effect."""
    for kind, *details in program:
        text = ascii(value)
        try:
            match kind:
                case "fetch":
                    value = await ctx.call(fetcher(*details))
                    assert repr(value) == repr(VALUES[details[0]][1])
                case "gather":
                    value = list(await ctx.gather(perform(one, value, ctx) for one in details[0]))
                case "ask":
                    value = await ctx.ask("Fine?", proposal=text)
                case "model":
                    value = await ctx.model(text)
                case _:
                    chosen = {"send": send, "bounce": bounce}.get(kind, pay)
                    value = await ctx.call(chosen, text=f"{kind} {text}")
        except (ToolError, Denied) as error:
            value = str(error)[-200:]
    return value


@dataclass(frozen=True)
class State:
    goal: str
    done: int = 0
    order: Order | None = None
    values: tuple[Any, ...] = ()


def storable(value):
    """A model needs a field of its own type."""
    return (
        list(map(storable, value))
        if isinstance(value, list)
        else (repr(value) if isinstance(value, Order) else value)
    )


@QUICK
@given(st.lists(st.lists(steps, min_size=1, max_size=3), min_size=2, max_size=3))
def test_a_machine_has_the_same_effects_and_output_wherever_it_is_stopped(programs):
    async def working(state, ctx):
        value = await perform(programs[state.done], [state.order, *state.values[-1:]], ctx)
        order = value if isinstance(value, Order) else state.order
        state = State(state.goal, state.done + 1, order, (*state.values, storable(value)))
        return working if state.done < len(programs) else DONE, state

    model = ScriptedModel(lambda request: f"{len(request.messages[0].text)} characters")
    assert_no_crash_matters(Machine(State, {working: [working, DONE]}, output=ascii, model=model))


calls = st.sampled_from(
    [use(name, text=text) for name in ("send", "pay", "bounce") for text in ("a", "b")]
    + [use("pay", text="deny"), use("send", text="[redacted:$SHOP_TOKEN]"), use("send", wrong=1)]
    + [use(f"fetch_{number}") for number in range(len(VALUES))]
)
errands = st.sampled_from([use("helper", task=task) for task in ("Fail.", "Finish.")])


def turns(of):
    return st.lists(st.lists(of, min_size=1, max_size=2), min_size=1, max_size=3)


def following(script):
    def reply(request):
        turn = len(request.messages) // 2
        if turn < len(script):
            return script[turn]
        if request.messages[0].text == "Fail.":
            return Reply(Message("assistant"), "refusal")
        return ascii([result.text[:300] for m in request.messages for result in m.results])

    return ScriptedModel(reply)


@QUICK
@given(turns(calls | errands), turns(calls))
def test_an_agent_has_the_same_effects_and_output_wherever_it_is_stopped(own, helpers):
    tools = [send, pay, bounce, *(fetcher(n, n % 2 == 0) for n in range(len(VALUES)))]
    helper = Agent(tools, name="helper", model=following(helpers))
    assert_no_crash_matters(Agent([*tools, helper], model=following(own)))
