"""A picture or a PDF, as a value that can be stored and shown to a model."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agentrt.core.errors import UsageError

LARGEST_FILE = 20_000_000  # bytes, and also for all the files of one message
PDF = "application/pdf"
_MARKS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb".{0,1024}%PDF-",
}


def media_type_of(data: bytes) -> str:
    """Empty if it is of no kind that models take."""
    return next((kind for kind, mark in _MARKS.items() if re.match(mark, data, re.DOTALL)), "")


@dataclass(frozen=True, init=False, repr=False)
class File:
    """Its content decides the media type, since providers refuse one that is wrongly named."""

    base64: str
    media_type: str
    name: str
    tokens: int = field(default=0, compare=False)  # the most it can cost, once that is measured

    def __init__(self, data: bytes, media_type: str = "", name: str = "") -> None:
        what = name or "The file"
        if not isinstance(data, bytes | bytearray):
            raise UsageError(f"File takes bytes, not {data!r:.60}. Use Path(...).read_bytes().")
        if len(data) > LARGEST_FILE:
            raise UsageError(f"{what} is larger than the limit of {LARGEST_FILE // 10**6} MB.")
        if not (found := media_type_of(bytes(data[:2000]))):
            raise UsageError(
                f"{what}{media_type and f' ({media_type})'} is not a PNG, JPEG, GIF or WebP "
                "picture, nor a PDF. Convert it to one of those."
            )
        vars(self).update(base64=b64encode(data).decode(), media_type=found, name=name, tokens=0)

    @property
    def data(self) -> bytes:
        return b64decode(self.base64)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def stored_form(self) -> dict[str, Any]:
        return {"base64": self.base64, "media_type": self.media_type, "name": self.name}

    def __repr__(self) -> str:
        kind = "PDF" if self.media_type == PDF else "picture"
        size = f"{len(self.base64) * 3 / 4000:,.0f} kB"
        return f"[{' '.join(filter(None, (kind, self.name)))}, {size}]"


def replace_files(data: Any, by: Callable[[File], Any] = repr) -> Any:
    """Plain data, with something else in the place of each stored file."""
    if isinstance(data, list):
        return [replace_files(item, by) for item in data]
    if not isinstance(data, dict):
        return data
    match data:
        case {"base64": str(), "media_type": str(kind), "name": str(), **rest} if (
            kind in _MARKS and not rest.keys() - {"tokens"}
        ):
            vars(file := object.__new__(File)).update(data, tokens=0)
            return by(file)
    return {key: replace_files(item, by) for key, item in data.items()}
