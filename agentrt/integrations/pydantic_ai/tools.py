"""Pydantic AI's tool calls, approvals and other operations as our tool calls."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import ToolApproved, ToolDenied
from pydantic_ai.durable_exec import record_durable_unit
from pydantic_ai.messages import ToolCallPart

from agentrt.agents.loop import CHECKING
from agentrt.core.calls import Outcome, ToolCall
from agentrt.core.errors import ToolError
from agentrt.core.tool import Tool, ToolContext
from agentrt.integrations.pydantic_ai.units import Unit

_WHOLE = "pydantic_ai"  # the one key of a result that is more than the value which the tool gave
Body = Callable[[ToolContext], Awaitable[Any]]


async def perform(
    name: str,
    arguments: dict[str, Any],
    body: Body,
    *,
    idempotent: bool,
    repeats: bool | None = True,
    label: str = "",
    **of_call: Any,
) -> Outcome:
    """`arguments` identify the call, and are shown. A call with no label is a model's. For
    `of_call`, see `ToolCall`."""
    unit, ran = Unit(), []

    async def function(_context: ToolContext, **_: Any) -> Any:
        ran.append(True)
        return await unit.run(
            lambda: body(_context), None if label else _context, has_effects=not idempotent
        )

    tool = Tool(
        function,
        _name(name),
        idempotent=idempotent,
        repeats=repeats,
        timeout=None,
        schema={},
    )
    outcome = await ToolCall(tool, arguments, task=label, by_model=not label, **of_call)
    record_durable_unit(executed=bool(ran))
    return outcome


def value_of(outcome: Outcome, name: str) -> Any:
    if outcome.error is not None:
        raise ToolError(f"{name} failed: {outcome.error}", outcome.call)
    return outcome.value


def as_result(payload: Any) -> Any:
    """Mostly just the tool's value, which is what people read, and give for a call in doubt."""
    is_plain = payload["kind"] == "tool_return" and not any(
        value for key, value in payload.items() if key not in ("kind", "result")
    )
    return payload["result"] if is_plain and not _is_whole(payload["result"]) else {_WHOLE: payload}


def as_payload(outcome: Outcome, name: str) -> Any:
    if outcome.denied or outcome.reason in ("given_up", "not_run"):
        return {"kind": "tool_failed", "message": outcome.error}
    result = value_of(outcome, name)
    return dict(result[_WHOLE]) if _is_whole(result) else {"kind": "tool_return", "result": result}


def _is_whole(result: Any) -> bool:
    return isinstance(result, dict) and list(result) == [_WHOLE]


async def approval(call: ToolCallPart, schema: Any) -> tuple[ToolApproved | ToolDenied, Any]:
    """Return a person's verdict, and the arguments if they edited them.

    It is a call of its own, since Pydantic AI wants the verdict before it begins on the tool.
    """

    async def approved(**given: Any) -> Any:
        """The defaults are recorded, so that the tool gets those that its approver saw."""
        whole = tool.with_defaults(given)
        return {k: v for k, v in whole.items() if v != arguments.get(k)} or "Approved."

    tool: Tool[..., Any] = Tool(
        approved,
        _name(call.tool_name),
        idempotent=True,
        repeats=True,
        approval=True,
        schema=schema,
    )
    arguments = call.args_as_dict()
    outcome = await ToolCall(tool, arguments, task=CHECKING, by_model=True)
    if outcome.error is not None:
        return ToolDenied(f"The call was denied: {outcome.error}"), None
    defaults = outcome.value if isinstance(outcome.value, dict) else {}
    changes = defaults | json.loads(outcome.edited or "{}")
    verdict = ToolApproved(override_args=arguments | changes if changes else None)
    return verdict, arguments | json.loads(outcome.edited) if outcome.edited else None


def _name(theirs: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", theirs)[-64:]
