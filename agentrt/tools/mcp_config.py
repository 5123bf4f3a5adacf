"""MCP configuration files, as Claude Desktop, Cursor, VS Code and Gemini CLI write them."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from agentrt.core.errors import UsageError
from agentrt.core.structured import problems
from agentrt.environment import learn_variables

_VARIABLE = re.compile(r"\$\{(?:(\w+):(?!-))?([\w./-]+?)(?::-([^}]*))?\}")
_GEMINI_KEYS = {"httpUrl", "trust", "includeTools", "excludeTools"}


class Server(BaseModel, coerce_numbers_to_str=True):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("httpUrl", "url", "serverUrl"))
    headers: dict[str, str] = {}
    type: str = ""
    include: list[str] | None = Field(None, alias="includeTools")
    exclude: list[str] = Field([], validation_alias=AliasChoices("excludeTools", "disabledTools"))
    # Tool names, or true for all. The user's word counts; the server's own hints do not.
    auto_approve: list[str] | bool = Field(False, alias="autoApprove")
    idempotent: list[str] | bool = False
    timeout: float = Field(60, gt=0)

    @model_validator(mode="after")
    def _has_one_transport(self) -> "Server":
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs either a "command" or a "url"')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError('its "url" must start with http:// or https://')
        return self

    @property
    def transports(self) -> tuple[str, ...]:
        """In the order to try them. A bare "url" is SSE in some files, and HTTP in others."""
        if self.command:
            return ("stdio",)
        if self.type:
            return ("sse",) if self.type == "sse" else ("http",)
        return ("http", "sse")

    def offers(self, tool: str) -> bool:
        included = [name.partition("(")[0] for name in self.include or ()]  # Gemini's "name(...)"
        return tool not in self.exclude and (self.include is None or tool in included)

    def policy(self, tool: str) -> tuple[bool, bool]:
        """Whether the tool needs approval, and whether it is idempotent."""
        approved, idempotent = (
            s if isinstance(s, bool) else tool in s for s in (self.auto_approve, self.idempotent)
        )
        return not approved, idempotent


@dataclass
class Config:
    servers: dict[str, Server] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # entries that cannot be used, and why


def load(source: str | Path | Mapping[str, Any]) -> Config:
    """Raises `UsageError` if the file cannot be read, or if none of its servers can be used."""
    path = None if isinstance(source, Mapping) else Path(source)
    name, config = str(path or "The MCP configuration"), Config()
    found = source if isinstance(source, Mapping) else _read(Path(source))
    for label, entry in _enabled(found, name).items():
        try:
            config.servers[label] = _server(entry, path)
        except (ValueError, OSError) as error:
            why = problems(error) if isinstance(error, ValidationError) else error
            config.problems.append(f"{name}: the server '{label}' cannot be used: {why}.")
    if config.problems and not config.servers:
        raise UsageError(" ".join(config.problems))
    return config


def _read(path: Path) -> Any:
    import json5  # editors allow comments and trailing commas

    try:
        text = path.read_bytes()
        try:
            return json.loads(text)
        except ValueError:
            return json5.loads(text.decode(json.detect_encoding(text)))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _enabled(found: Any, name: str) -> dict[str, Any]:
    found = found if isinstance(found, Mapping) else {}
    section = found["mcp"] if isinstance(found.get("mcp"), Mapping) else {}
    listed = found.get("mcpServers", found.get("servers", section.get("servers")))
    if not isinstance(listed, Mapping):
        raise UsageError(f'{name} has no "mcpServers" object.')
    allowed = section.get("allowed") or found.get("allowMCPServers") or listed
    excluded = section.get("excluded") or found.get("excludeMCPServers") or ()
    return {
        label: entry
        for label, entry in listed.items()
        if label in allowed and label not in excluded and not _is_off(entry)
    }


def _is_off(entry: Any) -> bool:
    said = entry if isinstance(entry, Mapping) else {}
    disabled, enabled = (str(said.get(key)).lower() for key in ("disabled", "enabled"))
    return disabled in ("true", "1") or enabled in ("false", "0")


def _server(entry: Any, path: Path | None) -> Server:
    if not isinstance(entry, Mapping):
        raise ValueError("it is not an object")
    folder = path.parent if path else Path.cwd()
    gemini = bool(folder.name == ".gemini" or _GEMINI_KEYS & entry.keys())
    project = folder.parent if folder.name in (".vscode", ".cursor", ".gemini") else folder
    entry = {key: value for key, value in entry.items() if value is not None}
    for key in entry.keys() & ("env", "headers"):
        if isinstance(entry[key], Mapping):
            entry[key] = {n: _value(v, gemini) for n, v in entry[key].items() if v is not None}
    entry = _expanded(entry, project)
    if "httpUrl" in entry:
        entry["type"] = "http"
    server = Server.model_validate(entry)
    # Other files have Gemini's keys too, and nobody means a call to have under a second.
    if gemini and server.timeout >= 1000:
        server.timeout /= 1000
    if env_file := entry.get("envFile"):
        from dotenv import dotenv_values

        with (project / str(env_file)).open(encoding="utf-8-sig") as file:
            server.env = {n: v for n, v in dotenv_values(stream=file).items() if v} | server.env
    after_flags = dict(zip(server.args, server.args[1:], strict=False))
    joined = dict(argument.partition("=")[::2] for argument in server.args)
    addresses = {f"url{n}": text for n, text in enumerate([server.url, *server.args])}
    for values in (server.env, server.headers, after_flags, joined, addresses):
        learn_variables(values)
    return server


def _value(value: Any, gemini: bool) -> Any:
    """Gemini CLI also expands $NAME. Elsewhere a password may well hold a dollar sign."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (gemini or re.fullmatch(r"(Bearer )?\$[A-Z_][A-Z0-9_]*", value)):
        return re.sub(r"\$([A-Za-z_]\w*)", r"${env:\1}", value)
    return value


def _expanded(value: Any, project: Path) -> Any:
    """Replace ${NAME}, ${NAME:-default} and the editors' own, so that a file needs no secret."""
    if isinstance(value, Mapping):
        return {key: _expanded(item, project) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, project) for item in value]
    editors = {
        "workspaceFolder": str(project),
        "workspaceFolderBasename": project.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }

    def replaced(found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if kind == "input":  # an editor would ask for it
            return _variable(re.sub(r"\W", "_", name).upper(), None, f"for {found[0]} ")
        if kind not in (None, "env"):
            raise ValueError(f"only its editor can fill in {found[0]}")
        return editors.get(name) or _variable(name, default)

    return _VARIABLE.sub(replaced, value) if isinstance(value, str) else value


def _variable(name: str, default: str | None, purpose: str = "") -> str:
    if (value := os.environ.get(name, default)) is None:
        raise ValueError(f"{purpose}it needs the variable {name}, which is not set")
    return value
