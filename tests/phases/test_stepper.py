import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrt.core.calls import Outcome
from agentrt.core.context import Context
from agentrt.core.errors import Denied
from agentrt.phases.stepper import Stepper

ctx = Context()


async def tree(shape, path=""):
    if not shape:
        return await ctx.ask(f"{path}a") + await ctx.ask(f"{path}b")
    return await ctx.gather(tree(child, f"{path}{n}") for n, child in enumerate(shape))


def drive(phase, pick):
    stepper, pending, ids = Stepper(1, phase), [], {}
    while (asked := stepper.advance()) or not stepper.done:
        pending += asked
        call_id, call = pending.pop(pick(len(pending)))
        ids[call.question] = call_id
        stepper.deliver(call_id, Outcome(call.question.upper()))
    return stepper.take_result(), ids


@given(
    st.recursive(st.just([]), lambda inner: st.lists(inner, max_size=3), max_leaves=12),
    st.randoms(),
)
def test_ids_and_result_do_not_depend_on_completion_order(shape, dice):
    assert drive(tree(shape), dice.randrange) == drive(tree(shape), lambda _: 0)


def test_an_id_is_a_place_in_the_program():
    assert drive(tree([[], []]), lambda _: 0)[1] == {
        "0a": "1.1.1.1",
        "0b": "1.1.1.2",
        "1a": "1.1.2.1",
        "1b": "1.1.2.2",
    }


def test_siblings_settle_and_the_first_error_in_input_order_is_raised():
    stepper = Stepper(1, ctx.gather(ctx.ask(name) for name in "abc"))
    (a, _), (b, _), (c, _) = stepper.advance()
    for call, outcome in {b: Outcome(error="second"), a: Outcome(error="first")}.items():
        stepper.deliver(call, outcome)
        assert stepper.advance() == [] and not stepper.done
    stepper.deliver(c, Outcome("fine"))
    stepper.advance()
    with pytest.raises(Denied, match="first"):
        stepper.take_result()


def test_an_empty_gather_gives_an_empty_tuple():
    assert drive(ctx.gather([]), None) == ((), {})


def test_asyncios_gather_gives_the_same_ids():
    async def phase():
        return tuple(await asyncio.gather(tree([], "0"), tree([], "1")))

    assert drive(phase(), lambda _: 0) == drive(tree([[], []]), lambda _: 0)
