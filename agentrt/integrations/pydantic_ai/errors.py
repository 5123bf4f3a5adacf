"""A model's error as the text that is recorded, and as an error of its own type again.

A fallback chooses by that type, and has to choose the same at a resume.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError

_RECORDED = re.compile(r" (?:answered (\d{3})|failed) \(([^\s()]+)\): (.*)", re.DOTALL)


def recorded(model: str, error: Exception, detail: str) -> str:
    outcome = f"answered {error.status_code}" if isinstance(error, ModelHTTPError) else "failed"
    return f"{model} {outcome} ({_name(type(error))}): {detail}"


def rebuilt(text: str, model: str) -> Exception:
    """Only from the classes that are loaded, so that stored text can have nothing imported."""
    found = _RECORDED.search(text)
    status, name, detail = found.groups() if found else (None, "", text)
    arguments = (int(status), model, detail) if status else (model, detail)
    for kind in _subclasses(Exception):
        if _name(kind) == name and issubclass(kind, ModelHTTPError) == bool(status):
            own = arguments if issubclass(kind, ModelAPIError) else (detail,)
            for make in (kind, partial(kind.__new__, kind)):
                with suppress(Exception):  # it takes other arguments, or cannot be shown without
                    str(error := make(*own))
                    return error
    return ModelHTTPError(int(status), model, detail) if status else ModelAPIError(model, detail)


def _name(kind: type) -> str:
    return re.sub(
        r"^(builtins|pydantic_ai\.exceptions)\.", "", f"{kind.__module__}.{kind.__name__}"
    )


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)
