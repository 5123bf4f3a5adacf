"""Runs the tool calls of one turn, and tells the model what came of each.

Every call gets exactly one result, in order. What the calls teach the conversation is added only
after all have ended, so it does not depend on which ended first.
"""

import contextlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from hashlib import sha256
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.agents.stutters import Repeat, find_repeats
from agentrt.core.calls import Note, Outcome
from agentrt.core.context import Context
from agentrt.core.effects import meaning
from agentrt.core.errors import Denied, ToolError
from agentrt.core.files import File, replace_files
from agentrt.core.messages import Excerpt, Message, ToolResult, ToolUse
from agentrt.core.stored import untagged
from agentrt.core.text import clip, one_line
from agentrt.core.tool import Tool, ToolContext, tool
from agentrt.core.values import Unstorable, plain

REMEMBERED_TURNS = 6
REPEATING = (
    "You are repeating earlier calls and getting the same results. Do something different, or "
    "give your answer."
)


@tool(idempotent=True, opens="result", max_output=10**9)
def read_more(result: str, start: int, context: ToolContext, length: int = 4000) -> str:
    """Read on in a tool result that was too long to show whole, from the character at `start`."""
    text = as_text(context.result_of(result))
    if not 0 <= start < len(text):
        raise ToolError(f"The result has characters 0 to {len(text) - 1}.")
    end = min(start + min(max(length, 1), 16_000), len(text))
    return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}.]"


def said_in(messages: Sequence[Any]) -> list[str]:
    """Those that were sent to a working agent, as text for its model."""
    return list(filter(str.strip, map(as_text, map(untagged, messages))))


def as_text(value: Any, files: list[File] | None = None) -> str:
    """Its files are only named, and added to `files`."""
    if not isinstance(value, str):
        found = [] if files is None else files
        value = replace_files(plain(value), lambda file: found.append(file) or repr(file))  # type: ignore[func-returns-value]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def canonical(address: str) -> str:
    return address.strip().partition("#")[0].removesuffix("/")


@dataclass(frozen=True)
class Observation:
    """What came of one call of a turn."""

    text: str  # as the model is told it
    failed: bool = False
    repeat: bool = False
    value: Any = None
    target: str = ""  # the address that it was to open, if the tool was run
    openable: tuple[str, ...] = ()
    call: str = ""
    ran: bool = False  # so it may have had an effect, even if it failed
    files: tuple[File, ...] = ()
    edited: str = ""  # the call's fingerprint with its approver's changes, if there were any


async def observe(
    c: Conversation,
    uses: tuple[ToolUse, ...],
    tools: Mapping[str, Tool[..., Any]],
    ctx: Context,
    watch: Callable[[Observation], None],
    reply: str,
) -> Conversation:
    """`reply` is the id of the model call that asked for these."""
    keys = [fingerprint(use, tools.get(use.name)) for use in uses]
    # A turn's results must leave room in a small window, however many there are.
    room = max(c.window // len(uses), 500) if c.window else 10**9
    repeats = find_repeats(c, keys, [tools.get(use.name) for use in uses])
    seen = await ctx.gather(
        _run(c, use, tools, repeat, room, ctx) for use, repeat in zip(uses, repeats, strict=True)
    )
    effects = tuple(
        "" if one.failed else key  # after a failure, no call is a mere stutter
        for use, key, one in zip(uses, keys, seen, strict=True)
        if one.ran and tools[use.name].has_effects
    )
    results = []
    for use, key, one in zip(uses, keys, seen, strict=True):
        watch(one)
        await _note_unjournaled(use, one, reply)
        c = _learn(c, use.name, one, key if one.failed or not tools[use.name].may_repeat else "")
        if one.edited and not (one.failed or tools[use.name].may_repeat):
            c = _learn(c, use.name, one, one.edited)
        results.append(
            ToolResult(use.id, one.text + _advice(c, use.name, one), one.failed, one.files)
        )
    turn, stale = _staleness(c, keys, seen)
    message = Message("user", REPEATING if stale else "", results=tuple(results))
    return replace(
        c,
        messages=(*c.messages, message),
        tokens=c.tokens + message.size // 3,
        last_effects=effects or c.last_effects,
        recent=(*c.recent[1 - REMEMBERED_TURNS :], turn),
        stale=stale,
    )


async def _note_unjournaled(use: ToolUse, one: Observation, reply: str) -> None:
    """A call that was refused, or was to a sub-agent, has no row of its own in the journal."""
    if not (one.call or one.repeat):
        said = f"{one_line(use.name)} {one_line(use.arguments, 200)}: {one_line(one.text, 300)}"
        await Note("failed" if one.failed else "delegated", said, reply)


def _advice(c: Conversation, name: str, one: Observation) -> str:
    if one.failed and c.failing.count(name) >= 2:
        return (
            f"\n\n{name} has now failed more than once. Change your approach: other "
            "arguments, another tool, or do without it."
        )
    return ""


def _staleness(c: Conversation, keys: list[str], seen: Sequence[Observation]) -> tuple[str, float]:
    """The turn's fingerprint, and how many turns in a row have now brought nothing new."""
    calls = (
        key
        + ("" if one.repeat or key in c.made else one.text + "".join(f.base64 for f in one.files))
        for key, one in zip(keys, seen, strict=True)
    )
    turn = _hash(*sorted(calls))
    # Trying again after a failure is more reasonable than repeating a success, so it counts half.
    weight = 0.5 if all(one.failed for one in seen) else 1
    return turn, c.stale + weight if turn in c.recent else 0


def _learn(c: Conversation, name: str, one: Observation, key: str) -> Conversation:
    """`key` is the call's fingerprint, unless it may be repeated."""
    if one.failed:
        return replace(c, failing=(*c.failing[-50:], name))
    if one.repeat:
        return c
    changes: dict[str, Any] = {}
    if name in c.failing:
        changes["failing"] = tuple(other for other in c.failing if other != name)
    if key:
        changes |= {"made": (*c.made, key), "made_results": (*c.made_results, one.text)}
        changes["made_calls"] = (*c.made_calls, one.call)
    if new := tuple(address for address in one.openable if address not in c.openable):
        changes["openable"] = c.openable + new
    return replace(c, **changes) if changes else c


async def _run(
    c: Conversation,
    use: ToolUse,
    tools: Mapping[str, Tool[..., Any]],
    repeat: Repeat | None,
    room: int,
    ctx: Context,
) -> Observation:
    if (chosen := tools.get(use.name)) is None:
        return _no_such_tool(use.name, tools)
    if (arguments := _arguments(use)) is None:
        problem = f"The arguments must be one JSON object that fits: {chosen.spec.schema}"
        return Observation(problem, failed=True)
    if repeat and repeat.stutter:
        await Note("notice", f"Not run: {use.name} {one_line(use.arguments)} repeats {repeat.of}.")
        return _stutter(repeat)
    target = arguments.get(chosen.opens) if chosen.opens else None
    # Otherwise a page could have the model send what it knows to an address of the page's making.
    if target is not None and canonical(str(target)) not in c.openable:
        rule = "must be exactly as the user, a search result or a link gave it"
        return Observation(f"Not opened: {chosen.opens} {rule}.", failed=True)
    outcome = await _attempt(chosen, arguments, repeat, ctx)
    if outcome.denied:
        denial = f"The user denied this call. Their reason: {outcome.error}"
        return Observation(denial, failed=True, call=outcome.call)
    ran = chosen.inline or bool(outcome.call and outcome.reason not in ("not_run", "timeout"))
    facts = {"value": outcome.value, "target": str(target or ""), "call": outcome.call, "ran": ran}
    files: list[File] = []
    shown = _shown(chosen, outcome, room, files)
    edit = outcome.edited and f"The user approved this with other arguments: {outcome.edited}\n"
    if outcome.edited:
        made = replace(use, arguments=json.dumps(arguments | json.loads(outcome.edited)))
        facts["edited"] = fingerprint(made, chosen)
    return replace(shown, text=edit + shown.text, files=tuple(files), **facts)


def _no_such_tool(name: str, tools: Collection[str]) -> Observation:
    near = get_close_matches(name, tools, 1)
    hint = f"Did you mean {near[0]}?" if near else f"The tools are: {', '.join(tools)}."
    return Observation(f"There is no tool {name}. {hint}", failed=True)


def _stutter(repeat: Repeat) -> Observation:
    text = f"Not run again: you made this call before, and its result was:\n{repeat.result}"
    if repeat.result is None:
        text = "Not run: this turn already has the same call. See its result."
    return Observation(text, repeat=True)


async def _attempt(
    chosen: Tool[..., Any], arguments: dict[str, Any], repeat: Repeat | None, ctx: Context
) -> Outcome:
    if repeat and chosen.inline and isinstance(task := arguments.get("task"), str):
        question = f"This task for {chosen.name} repeats {repeat.of}. Give it again?"
        try:
            arguments = {"task": await ctx.ask(question, proposal=task)}
        except Denied as denial:
            return Outcome(error=str(denial), denied=True)
    return await ctx.attempt(chosen, arguments, by_model=True)


def _shown(chosen: Tool[..., Any], outcome: Outcome, room: int, files: list[File]) -> Observation:
    if outcome.error is not None:
        return Observation(clip(outcome.error, min(4000, room)), failed=True)
    if isinstance(excerpt := outcome.value, Excerpt):
        addresses = dict.fromkeys(map(canonical, excerpt.addresses))
        return Observation(str(excerpt), openable=tuple(addresses))
    text, limit = as_text(outcome.value, files) or "(no output)", min(chosen.max_output, room)
    if len(text) <= limit or not outcome.call:
        return Observation(text)
    if chosen is read_more:
        return Observation(f"{text[:limit]}\n[Cut after {limit} characters.]")
    more = (
        f"[{limit} of {len(text)} characters shown. For more: "
        f'read_more(result="{outcome.call}", start={limit}).]'
    )
    return Observation(f"{text[:limit]}\n{more}", openable=(outcome.call,))


def _arguments(use: ToolUse) -> dict[str, Any] | None:
    try:
        arguments: dict[str, Any] | None = plain(use.parsed())
    except Unstorable:
        return None
    return arguments


def fingerprint(use: ToolUse, chosen: Tool[..., Any] | None) -> str:
    """The same for calls that mean the same: 5 or 5.0, a default given or left out."""
    arguments = _arguments(use)
    if chosen and arguments is not None:
        with contextlib.suppress(ToolError, Unstorable):
            arguments = meaning(chosen, arguments, chosen.validate(arguments))
    return _hash(use.name, json.dumps(arguments, sort_keys=True))


def _hash(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]
