"""The credentials in this process's environment, or in one that it gives to another."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from agentrt.core import secrets

# As an object's key in a bucket is. Base64 has no dot, and a signed token no slash.
_FILE_IN_FOLDER = re.compile(r"([\w.=@ -]+/)+[\w.=@ -]+\.[A-Za-z][A-Za-z0-9]{0,7}")
_OBJECT_KEY = re.compile(r"(?i)(?!.*(api|secret|access|private|sign|crypt|auth)).*key")
_seen: tuple[dict[Any, Any], int] = {}, 0


def version() -> int:
    """A number that changes when the environment does, which is much quicker than reading it."""
    global _seen
    raw = getattr(os.environ, "_data", os.environ)  # the same, without decoding every value
    if raw != _seen[0]:
        _seen = dict(raw), _seen[1] + 1
    return _seen[1]


def learn_environment() -> None:
    _learn_once(version())


@lru_cache(maxsize=1)
def _learn_once(_version: int) -> None:
    learn_variables(os.environ)


def learn_variables(variables: Mapping[str, str]) -> None:
    # A key may start with a slash, and SSH_KEY may be only the path of one.
    for name, value in secrets.found_in(variables, _is_path):
        secrets.learn(name, value)


def _is_path(name: str, value: str) -> bool:
    is_absolute = value.startswith("/") and (os.path.exists(value) or _has_folder(value))
    is_object = bool(_OBJECT_KEY.fullmatch(name) and _FILE_IN_FOLDER.fullmatch(value))
    return is_absolute or value.startswith(("~/", "./")) or is_object


def _has_folder(path: str) -> bool:
    folder = os.path.dirname(path)
    return folder.strip("/") != "" and os.path.isdir(folder)
