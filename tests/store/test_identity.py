"""Digests that stored runs hold. If one of these changes, every waiting run is stranded."""

from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agentrt.core.calls import (
    ChildCall,
    Draw,
    Halt,
    ModelCall,
    Now,
    Question,
    Receive,
    Sleep,
    ToolCall,
    Winner,
)
from agentrt.core.messages import Message, Request, ToolResult, ToolSpec, ToolUse
from agentrt.sources.memory import Lead
from agentrt.store.matching import Codec
from tests.support import shop

REQUEST = Request(
    (
        Message("user", "Où? " * 3000),
        Message("assistant", "Look.", (ToolUse("a", "look", '{"at": 1}'),), (), "anthropic", "[]"),
        Message("user", results=(ToolResult("a", "x" * 300, True),)),
    ),
    "Be brief.",
    (ToolSpec("look", "Look.", "{}"),),
    '{"type": "object"}',
    True,
    900,
)
ARGUMENTS = {
    "when": datetime(2027, 1, 1, tzinfo=UTC),
    "fee": Decimal("1.10"),
    "tags": {"b", "a"},
    "$odd": [1.0, True, None, b"hi", "a\0\udc80"],
    "wide": {str(n): n for n in range(90)},
    "leads": (Lead("a", "b", "c"),),
}
GOLDEN = [
    (ModelCall(REQUEST), "042a2d4f863acacf"),
    (ModelCall(Request((Message("user", "Hi"),))), "395ea1aae322ab9f"),
    (ToolCall(shop.email, ARGUMENTS), "38aa99988ffda022"),
    (ToolCall(shop.email, {}), "039257217fb87c35"),
    (Question("Ship it?", "Yes."), "20eb86e4b279500e"),
    (Now(), "8059bcbf829efec4"),
    (Draw(), "873fe022ca1f406c"),
    (Sleep(1.5), "1d7384cd55ff0b91"),
    (Question("Ship it?", "Yes.", timeout=9), "20eb86e4b279500e"),
    (Receive("paid", int, 9), "b6a1b0fe3f56b7e4"),
    (ChildCall(shop.ponderer, "go", {}), "eb42e98366fe6791"),
    (Winner(1), "9f5a754d6c3b1c33"),
    (Halt("Stop."), "6aed2e9c52f80a6a"),
]


def digest(call):
    return Codec("family", None).intent("1.1", call).digest


@pytest.mark.parametrize(("call", "golden"), GOLDEN, ids=[call.kind for call, _ in GOLDEN])
def test_a_call_has_its_released_digest(call, golden):
    assert digest(call) == golden


def with_a_new_field(value):
    @dataclass(frozen=True)
    class Later(type(value)):
        added: str = ""

    return Later(**{field.name: getattr(value, field.name) for field in fields(value)})


@pytest.mark.parametrize(("call", "golden"), GOLDEN, ids=[call.kind for call, _ in GOLDEN])
def test_a_field_added_to_a_call_changes_no_digest(call, golden):
    assert digest(with_a_new_field(call)) == golden


def test_a_field_added_to_a_message_changes_no_digest():
    request = replace(REQUEST, messages=tuple(map(with_a_new_field, REQUEST.messages)))
    assert digest(ModelCall(with_a_new_field(request))) == digest(ModelCall(REQUEST))
