"""Runs a sub-agent's loop, and accounts for what it had done if it fails."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from agentrt.agents.conversation import Conversation
from agentrt.agents.loop import Loop
from agentrt.agents.observations import as_text
from agentrt.core.calls import Call, ModelCall, Orphaned, Outcome, ToolCall
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, ToolError
from agentrt.core.stored import place
from agentrt.core.text import one_line

Trail = list[tuple[Call, Outcome]]


async def delegated(
    loop: Loop, begin: Callable[[Context], Awaitable[Conversation]], ctx: Context
) -> Conversation:
    """The conversation, once it has an accepted answer. Otherwise raises `ToolError`."""
    trail: Trail = []
    ctx = replace(ctx, trails=(*ctx.trails, trail))
    try:
        ended = await loop.finish(await begin(ctx), ctx)
        if not ended.problem:
            return ended
        problem, blamed = f"It gave no acceptable answer. {ended.problem}", _last_answer(trail)
    except (ModelError, ToolError) as error:
        problem, blamed = str(error), error.calls
    done = []
    for call, outcome in _in_order(trail):
        if not isinstance(call, ToolCall) or outcome.error is not None:
            continue
        await Orphaned(outcome.call, call.delegation)  # a tool that read its key is one too
        if call.tool.has_effects:
            arguments, result = (one_line(as_text(v), 200) for v in (call.payload, outcome.value))
            done.append(f"\n- {call.name} {arguments} gave: {result}")
    report = f"\nThese calls were completed first, and stay done:{''.join(done)}" if done else ""
    raise ToolError(problem + report, *blamed)


def _in_order(trail: Trail) -> Trail:
    return sorted(trail, key=lambda made: place(made[1].call))


def _last_answer(trail: Trail) -> list[str]:
    """The last reply and its checks. Either may go better at a resume."""
    calls = []
    for call, outcome in reversed(_in_order(trail)):
        calls.append(outcome.call)
        if isinstance(call, ModelCall):
            break
    return calls
