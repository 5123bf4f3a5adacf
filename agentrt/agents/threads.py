"""Puts what a thread has said so far in front of a new conversation.

Invariant: if the instructions and the tools are the same, the earlier messages go on exactly as
they were, so the provider's cache and Claude's signed thinking both still hold.
"""

from collections.abc import Sequence
from dataclasses import replace

from agentrt.agents.compaction import entries
from agentrt.agents.conversation import Conversation, without_research
from agentrt.agents.loop import CHECKING, SETUP
from agentrt.agents.observations import as_text
from agentrt.core.calls import Earlier
from agentrt.core.messages import Message
from agentrt.core.values import as_declared


def continued(new: Conversation, earlier: Sequence[Earlier]) -> Conversation:
    messages: tuple[Message, ...] = ()
    tokens, openable, window = 0, list(new.openable), new.window
    for run in earlier:
        before = _conversation(run)
        if before.messages:
            messages, tokens = _as_sent_to(new, before), before.tokens
            # The ids of long results are for `read_more`, which reads only this run's.
            openable += (one for one in before.openable if not one.replace(".", "").isdecimal())
            window = window or before.window
        added = _ending(run, before)
        messages, tokens = (*messages, *added), tokens + sum(one.size for one in added) // 3
    return replace(
        new,
        messages=(*messages, *new.messages),
        opening=len(messages),
        tokens=tokens + new.messages[0].size // 3,
        window=window,
        openable=tuple(dict.fromkeys(openable)),
    )


def _conversation(run: Earlier) -> Conversation:
    """Of a run of another kind of machine, only the goal is known."""
    try:
        found: Conversation = as_declared(Conversation, without_research(run.state), extra="forbid")
    except ValueError:
        return Conversation(run.goal)
    return found


def _as_sent_to(new: Conversation, before: Conversation) -> tuple[Message, ...]:
    if (before.system, before.tools) == (new.system, new.tools):
        return before.messages
    if new.tools:  # thinking is signed over the old instructions and tools, so it has to go
        return tuple(replace(m, provider="", raw="", thinking="") for m in before.messages)
    return tuple(_without_calls(message) for message in before.messages)


def _without_calls(message: Message) -> Message:
    """Providers refuse calls and results in a request that has no tools."""
    has_calls = message.calls or message.results
    text = "\n".join(entries(message)) if has_calls else message.text
    return Message(message.role, text, files=message.all_files)


def _ending(run: Earlier, before: Conversation) -> list[Message]:
    """What its checkpoint lacks. A turn that was cut off is told in words, and never half kept."""
    # Files that drew no reply are only named: a provider that refused them would do so for ever.
    goal = Message("user", before.goal, files=before.files).with_files(repr)
    said = [] if before.messages else [goal]
    if run.status == "done":
        return said if before.messages else [goal, Message("assistant", as_text(run.output))]
    heard = filter(str.strip, (*before.heard, *map(as_text, run.unread)))
    said += (Message("user", text) for text in heard)
    if before.finished:
        return said
    since = run.steps if before.messages else 0  # the conversation has the calls before that
    return [*said, Message("user", stopped(run, since))]


def stopped(run: Earlier, since: int = 0) -> str:
    """Tells a model of the calls that a cancelled run made after a step."""
    told = (c for c in run.calls if c["step"] > since and not c["task"].endswith((SETUP, CHECKING)))
    calls = "".join(f"\n- {call['text']}" for call in told) or " No other call was made."
    note = "[Your work on that was stopped before you had answered. Do not go on with it unless "
    return f"{note}you are asked to.{calls}]"
