import json
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import Field

from agentrt import DONE, Machine, ToolContext, ToolError, tool
from agentrt.core.errors import UsageError
from agentrt.core.structured import shape
from agentrt.core.text import printable
from tests.support.machines import Box


@tool
def book(
    day: date,
    schema: Literal["a", "b"],
    context: ToolContext,
    seats: Annotated[int, Field(gt=0, description="How many")] = 1,
) -> date:
    """Book seats."""
    return day


def test_a_schema_comes_from_hints_and_docstring():
    schema = json.loads(book.spec.schema)
    assert (book.spec.description, book.idempotent) == ("Book seats.", False)
    assert schema["required"] == ["day", "schema"]
    assert schema["properties"]["seats"] == {
        "default": 1,
        "description": "How many",
        "exclusiveMinimum": 0,
        "type": "integer",
    }


def test_arguments_are_converted_or_refused_by_name():
    assert book.validate({"day": "2027-01-02", "schema": "a"}) == {
        "day": date(2027, 1, 2),
        "schema": "a",
    }
    with pytest.raises(ToolError, match=r"seats: .*greater than 0.*context: Extra"):
        book.validate({"day": "2027-01-02", "schema": "a", "seats": 0, "context": 1})


def test_bad_tools_fail_where_they_are_defined():
    def locks(lock: threading.Thread): ...
    def spreads(*values: int): ...

    for make in (
        lambda: tool(locks),
        lambda: tool(spreads),
        lambda: tool(lambda: 1),
        lambda: tool(book.function, retries=2),
    ):
        with pytest.raises(UsageError):
            make()


async def first(state, ctx): ...
async def second(state, ctx): ...


@pytest.mark.parametrize(
    ("state", "table", "message"),
    [
        (dict, {first: [DONE]}, "dataclass"),
        (Box, {first: [second]}, "no row"),
        (Box, {print: [DONE]}, "async def"),
        (Box, {}, "needs phases"),
    ],
)
def test_bad_machines_fail_where_they_are_defined(state, table, message):
    with pytest.raises(UsageError, match=message):
        Machine(state, table)


@pytest.mark.parametrize(
    "text", ['{"value": ["a"]}', '["a"]', 'Here:\n```json\n{"value": ["a"]}\n```']
)
def test_structured_replies_are_read_however_they_are_wrapped(text):
    assert shape(list[str]).parse(text) == ["a"]


def test_control_codes_are_shown_not_sent():
    assert printable("a\x1b[2Jb\rc\x9b\u202e\n\té") == "a\\x1b[2Jb\\rc\\x9b\\u202e\n\té"
