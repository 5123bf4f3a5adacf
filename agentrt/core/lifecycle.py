"""Every way in which a call's state may change. The manual's diagram is drawn from this table.

start: an attempt begins. Its intent is on disk before anything is done.
wait: it needs a person, a message, a time or a child run, or it is in doubt.
release: it is certain that nothing was done, so it is as if it had never been tried.
succeed, fail, deny: it has its outcome, which is all that a resume will see.
cancel: it is no longer wanted, and has had no effect. That is its outcome.
withdraw: its outcome stopped the run, and it had no effect, so a resume makes it again.
doubt: its failure stopped the run, and it may have had an effect, so a person decides.
"""

from typing import Literal

State = Literal["new", "waiting", "started", "done", "failed", "denied", "cancelled"]
Event = Literal[
    "start", "wait", "release", "succeed", "fail", "deny", "cancel", "withdraw", "doubt"
]

_OUTCOMES: dict[Event, State] = {"succeed": "done", "fail": "failed", "cancel": "cancelled"}
TRANSITIONS: dict[State, dict[Event, State]] = {
    "new": {"start": "started", "wait": "waiting", **_OUTCOMES, "deny": "denied"},
    "waiting": {
        "start": "started",
        "wait": "waiting",
        "release": "new",
        **_OUTCOMES,
        "deny": "denied",
    },
    "started": {"start": "started", "wait": "waiting", "release": "new", **_OUTCOMES},
    "done": {"withdraw": "new"},
    "failed": {"withdraw": "new", "doubt": "waiting"},
    "denied": {"withdraw": "new"},
    "cancelled": {"withdraw": "new"},
}
FINISHED = frozenset({"done", "failed", "denied", "cancelled"})


def next_state(state: State, event: Event) -> State:
    if event not in TRANSITIONS[state]:
        raise ValueError(f"A call that is {state} cannot {event}.")
    return TRANSITIONS[state][event]


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    arrows = (
        f"    {state} --> {target}: {event}"
        for state, events in TRANSITIONS.items()
        for event, target in events.items()
    )
    return "\n".join(["stateDiagram-v2", "    [*] --> new", *arrows])
