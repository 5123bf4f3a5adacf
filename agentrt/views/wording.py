"""Messages name settings and next actions in Python. This words them for the command line."""

import re
import shlex
from collections.abc import Iterator

from agentrt.core.settings import Option, Settings

_SETTING = re.compile(r"`(\w+)=(?:'([^`]*)')?`")
_ACTION = re.compile(r"`open_run\('([\w.:-]+)'\)\.(\w+)\(([\w.=', ]*)\)`")
_OF_COMMANDS = ("agent", "fail", "id", "result", "retry", "runs_dir")


def flag(name: str, option: Option | None = None) -> str:
    return "--" + ((option and option.item) or name).replace("_", "-")


def for_terminal(message: str) -> str:
    options = {name: one for kind in _kinds(Settings) for name, one in kind.options().items()}

    def setting(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in options and name not in _OF_COMMANDS:
            return found[0]
        return flag(name, options.get(name)) + ("" if value is None else f" {shlex.quote(value)}")

    def action(found: re.Match[str]) -> str:
        words = re.sub(r"(\w+)=", r"--\1 ", found[3]).replace("'", "").replace(",", "")
        return f"agentrt {found[2]} {found[1]} {words}".strip()

    message = message.replace("`list_runs()`", "agentrt list")
    return _ACTION.sub(action, _SETTING.sub(setting, message))


def _kinds(kind: type[Settings]) -> Iterator[type[Settings]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _kinds(subclass)
