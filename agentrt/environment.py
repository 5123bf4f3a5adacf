"""The credentials in this process's environment, or in one that it gives to another."""

import os
from collections.abc import Mapping

from agentrt.core import secrets


def learn_environment(variables: Mapping[str, str] = os.environ) -> None:
    # A key may start with a slash, and SSH_KEY may be only the path of one.
    secrets.learn_from(variables, _is_path)


def _is_path(value: str) -> bool:
    return value.startswith(("~/", "./")) or (
        value.startswith("/") and (os.path.exists(value) or _has_folder(value))
    )


def _has_folder(path: str) -> bool:
    folder = os.path.dirname(path)
    return folder.strip("/") != "" and os.path.isdir(folder)
