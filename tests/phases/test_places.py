"""The order of calls, against its definition for each pair of them."""

from itertools import takewhile

from hypothesis import given
from hypothesis import strategies as st

from agentrt.phases.places import Order, Places

PLACE = st.lists(st.sampled_from("123"), min_size=1, max_size=5).filter(lambda way: len(way) % 2)
IDS = st.lists(PLACE.map(lambda way: ".".join(["1", *way])), unique=True, max_size=12)


def shared(one, other):
    pairs = zip(one.split("."), other.split("."), strict=False)
    return [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def check(order, ids, others, follows):
    assert order.after_any(others) == [b for b in ids if any(follows(a, b) for a in others)]
    for call in others:
        assert order.after(call) in ([b for b in ids if follows(call, b)] or [None])


@given(IDS, IDS)
def test_without_tasks_a_call_follows_those_before_it_in_its_branch(ids, others):
    def follows(a, b):
        at = len(shared(a, b))
        return at % 2 and at < min(a.count("."), b.count(".")) + 1 and a < b

    check(Places(ids), ids, others, follows)


@given(IDS, IDS, st.randoms(use_true_random=False))
def test_with_tasks_it_follows_what_had_ended_unless_a_gather_parts_them(every, gathers, random):
    asked = {call: at for at, call in enumerate(every)}
    ids, others = ([call for call in every if random.random() < 0.6] for _ in range(2))
    delivered = {call: random.randint(asked[call] + 1, len(every)) for call in others[1:]}

    def follows(a, b):
        return asked[b] >= delivered.get(a, len(every)) and ".".join(shared(a, b)) not in gathers

    check(Order({b: asked[b] for b in ids}, delivered, set(gathers)), ids, others, follows)
