"""What a reader of stored runs needs from the core, without the slow import of pydantic."""

from collections.abc import Mapping
from typing import Any

from agentrt.core.errors import UsageError

MAX_DEPTH = 100
HEARING = "(message)"  # in place of a phase, for a step in which `Definition.hear` took messages
LONGEST_LABEL = 500
MOST_TAGS = 50
OWNER = "user"  # the tag that says whose a run is
TAG = "$python"
_JOINERS = {0x200C: None, 0x200D: None}  # not printable, but part of Persian names and of emoji


def place(call_id: str) -> list[int]:
    """Sorts call ids into the order of the program."""
    return [int(part) for part in call_id.split(".")]


def checked_topic(topic: str) -> str:
    return checked_label("A topic", topic)


def checked_tags(tags: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(tags := tags or {}, Mapping) or len(tags) > MOST_TAGS or "" in tags:
        raise UsageError(f"`tags=` takes up to {MOST_TAGS} names, each with its value.")
    return {checked_label("A tag", k): checked_label("A tag's value", v) for k, v in tags.items()}


def checked_label(what: str, text: str) -> str:
    """A short name that is stored as it is, and looked up."""
    is_short = isinstance(text, str) and len(text) <= LONGEST_LABEL
    if not (is_short and text.translate(_JOINERS).isprintable()):
        raise UsageError(
            f"{what} is text, on one line of at most {LONGEST_LABEL} characters, not {text!r:.60}."
        )
    return text


def untagged(data: Any) -> Any:
    """The plain form of data that may be in the exact form of `values`."""
    if isinstance(data, list):
        return [untagged(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get(TAG):
        case ["classes", inner, _]:
            return untagged(inner)
        case [str(), dict(items), _]:
            data = items
        case [str(), inner, _]:
            return untagged(inner)
    return {key: untagged(item) for key, item in data.items()}
