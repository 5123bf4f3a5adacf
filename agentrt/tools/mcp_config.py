"""The usual `mcpServers` JSON file, with three settings of ours."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from agentrt.core.errors import UsageError
from agentrt.core.structured import adapter, problems
from agentrt.environment import learn_environment


class Server(BaseModel, coerce_numbers_to_str=True):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    # Tool names, or true for all. The user's word counts; the server's own hints do not.
    auto_approve: list[str] | bool = Field(False, alias="autoApprove")
    idempotent: list[str] | bool = False
    timeout: float = Field(60, gt=0)

    @model_validator(mode="after")
    def _has_one_transport(self) -> "Server":
        if bool(self.command) == bool(self.url) or self.type == "sse":
            raise ValueError('it needs either a "command" or the "url" of a streamable HTTP server')
        return self

    def policy(self, tool: str) -> tuple[bool, bool]:
        """Whether the tool needs approval, and whether it is idempotent."""
        approved, idempotent = (
            s if isinstance(s, bool) else tool in s for s in (self.auto_approve, self.idempotent)
        )
        return not approved, idempotent


def load(config: str | Path | Mapping[str, Any]) -> dict[str, Server]:
    name = "The MCP configuration" if isinstance(config, Mapping) else str(config)
    try:
        found = config if isinstance(config, Mapping) else json.loads(Path(config).read_bytes())
        listed = (
            found.get("mcpServers", found.get("servers")) if isinstance(found, Mapping) else None
        )
        if not isinstance(listed, Mapping):
            raise UsageError(f'{name} has no "mcpServers" object.')
        enabled = {
            k: v for k, v in listed.items() if not (isinstance(v, Mapping) and v.get("disabled"))
        }
        servers: dict[str, Server] = adapter(dict[str, Server]).validate_python(_expanded(enabled))
    except ValidationError as error:
        raise UsageError(f"{name}: {problems(error)}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from None
    for server in servers.values():
        after_flags = dict(zip(server.args, server.args[1:], strict=False))
        joined = dict(argument.partition("=")[::2] for argument in server.args)
        addresses = {str(n): text for n, text in enumerate([server.url, *server.args])}
        for values in (server.env, server.headers, after_flags, joined, addresses):
            learn_environment(values)
    return servers


def _expanded(value: Any) -> Any:
    """Replace ${NAME} and ${NAME:-default}, so that the file need hold no secret."""
    if isinstance(value, Mapping):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return (
        re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", _variable, value)
        if isinstance(value, str)
        else value
    )


def _variable(found: re.Match[str]) -> str:
    value = os.environ.get(found[1], found[2])
    if value is None:
        raise UsageError(f"The MCP configuration uses ${{{found[1]}}}, which is not set.")
    return value
