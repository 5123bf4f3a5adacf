"""The state of a tool loop. All that its guards remember is here, so they work across a resume."""

from dataclasses import dataclass, replace
from typing import Any

from agentrt.core.files import File
from agentrt.core.messages import Message, ToolSpec
from agentrt.tools.mcp import RemoteTool


@dataclass(frozen=True)
class Conversation:
    goal: str
    files: tuple[File, ...] = ()  # that came with the goal
    heard: tuple[str, ...] = ()  # what the user has said since the last turn
    # Fixed at the first turn: Claude's thinking is signed over them, and rejected if they change.
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    remote: tuple[RemoteTool, ...] = ()
    messages: tuple[Message, ...] = ()  # append-only, until a compaction starts it afresh
    opening: int = 0  # which of them is the goal, after those of its thread's earlier runs
    turns: int = 0
    tokens: int = 0  # about how long the next request will be
    least_tokens: int = 0  # what the goal takes with its files, which no summary can shorten
    window: int = 0

    openable: tuple[str, ...] = ()  # addresses and long results that the model was given

    made: tuple[str, ...] = ()  # fingerprints of successful calls that must not be repeated
    made_results: tuple[str, ...] = ()
    made_calls: tuple[str, ...] = ()  # their ids, counted from the end: old runs have fewer
    last_effects: tuple[str, ...] = ()  # fingerprints from the last turn that had side effects
    failing: tuple[str, ...] = ()  # a tool's name, once for each failure since it last worked
    recent: tuple[str, ...] = ()  # fingerprints of the last turns, calls and results together
    stale: float = 0  # turns in a row that brought nothing new

    answer_now: bool = False  # the next turn has no tools
    cut_short: str = ""  # why the model was told to finish with what it has
    rejections: int = 0
    problem: str = ""  # what was wrong with the last answer
    finished: bool = False
    output: Any = None

    def told(self, text: str, **changes: Any) -> "Conversation":
        message = Message("user", text)
        return replace(
            self,
            messages=(*self.messages, message),
            tokens=self.tokens + message.size // 3,
            **changes,
        )

    def afresh(self, text: str) -> "Conversation":
        """Told something that gives it all of its turns again."""
        counts = {"rejections": 0, "turns": 0, "stale": 0, "cut_short": "", "problem": ""}
        return self.told(text, **counts, finished=False, answer_now=False)


def without_research(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had three more fields, which only research ever read."""
    return {k: v for k, v in stored.items() if k not in ("passages", "failed_links", "last_error")}
