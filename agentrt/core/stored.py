"""What a reader of stored runs needs from the core, without the slow import of pydantic."""

from typing import Any

MAX_DEPTH = 100
TAG = "$python"


def place(call_id: str) -> list[int]:
    """Sorts call ids into the order of the program."""
    return [int(part) for part in call_id.split(".")]


def untagged(data: Any) -> Any:
    """The plain form of data that may be in the exact form of `values`."""
    if isinstance(data, list):
        return [untagged(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get(TAG):
        case [str(), dict(items), _]:
            data = items
        case [str(), inner, _]:
            return untagged(inner)
    return {key: untagged(item) for key, item in data.items()}
