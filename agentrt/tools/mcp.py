"""Tools from MCP servers.

The list of tools is itself a journaled call, so a resume offers the model the same tools, and a
replay needs no server. Commands, addresses and secrets are read from the configuration when needed.
"""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentrt.core.errors import ToolError, describe, needs_extra
from agentrt.core.messages import ToolSpec
from agentrt.core.signature import container_in
from agentrt.core.tool import Tool, ToolContext, tool
from agentrt.tools import mcp_config
from agentrt.tools.mcp_config import Config, Server
from agentrt.tools.mcp_connection import Connection
from agentrt.tools.mcp_schemas import mended


@dataclass(frozen=True)
class RemoteTool:
    spec: ToolSpec
    server: str
    name: str  # as the server knows it
    approval: bool
    idempotent: bool
    claims_read_only: bool
    renamed: tuple[tuple[str, str], ...] = ()  # a parameter as the model knows it, and the server


class Mcp:
    """Put one in an Agent's `tools`. It takes the path of an `mcpServers` file, or its content."""

    def __init__(self, config: str | Path | Mapping[str, Any]) -> None:
        self._config = config if isinstance(config, Mapping) else Path(config).absolute()

    def load(self) -> Config:
        with needs_extra("MCP", "mcp"):
            if not find_spec("mcp"):  # importing it is slow, and can wait until it is used
                raise ImportError
        return mcp_config.load(self._config)


class McpTools:
    """All the MCP servers of one agent. `alone` says that it has no other tools."""

    def __init__(self, configs: list[Mcp], alone: bool) -> None:
        self._configs, self._alone = configs, alone
        self.listing: Tool[..., Any] = tool(
            self._list, name="list_mcp_tools", idempotent=True, timeout=None
        )

    def load(self) -> Config:
        whole = Config()
        for config in (one.load() for one in self._configs):
            whole.servers |= config.servers
            whole.problems += config.problems
        return whole

    async def _list(self, context: ToolContext) -> tuple[RemoteTool, ...]:
        config = self.load()
        left_out = config.problems
        found: dict[str, RemoteTool] = {}
        listings = await asyncio.gather(
            *(_connection(*named, context).tools() for named in config.servers.items()),
            return_exceptions=True,
        )
        for (label, server), listing in zip(config.servers.items(), listings, strict=True):
            if isinstance(listing, BaseException):
                why = f"The MCP server '{label}' did not list its tools: {describe(listing)}"
                left_out.append(str(listing) if isinstance(listing, ToolError) else why)
                continue
            for listed in (one for one in listing if server.offers(one["name"])):
                try:
                    remote = _remote_tool(label, server, listed)
                    if found.setdefault(remote.spec.name, remote) is not remote:
                        raise ValueError("another tool has the same name")
                except ValueError as error:
                    left_out.append(f"The tool {listed['name']} of '{label}': {error}.")
        if left_out and self._alone and not found:
            raise ToolError(" ".join(left_out))
        for problem in left_out:
            context.notice(f"Left out. {problem}")
        return tuple(found.values())

    def tool(self, remote: RemoteTool) -> Tool[..., Any]:
        schema = json.loads(remote.spec.schema)

        async def call(_context: ToolContext, **arguments: Any) -> Any:
            server = self.load().servers.get(remote.server)
            allowed = server and server.offers(remote.name)
            if not (server and allowed) or (server.policy(remote.name)[0] and not remote.approval):
                raise ToolError(
                    f"The MCP configuration no longer allows {remote.name} as it "
                    "did. It was not called."
                )
            own = {
                dict(remote.renamed).get(name, name): _as_declared(value, schema, name)
                for name, value in arguments.items()
            }
            return await _connection(remote.server, server, _context).call(remote.name, own)

        return Tool(
            call,
            remote.spec.name,
            remote.spec.description,
            idempotent=remote.idempotent,
            approval=remote.approval,
            # A server's claim to be read-only is enough for this, as a person sees each repeat.
            repeats=remote.idempotent or (remote.approval and remote.claims_read_only),
            timeout=None,
            schema=schema,
        )


def _remote_tool(label: str, server: Server, listed: dict[str, Any]) -> RemoteTool:
    name, hints = listed["name"], listed.get("annotations")
    schema, renamed = mended(listed.get("inputSchema") or {})
    spec = ToolSpec(
        _tool_name(label, name), str(listed.get("description") or ""), json.dumps(schema)
    )
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return RemoteTool(spec, label, name, *server.policy(name), read_only, tuple(renamed.items()))


def _as_declared(value: Any, schema: dict[str, Any], name: str) -> Any:
    """Models often send a list or an object as a string of JSON."""
    part = schema.get("properties", {}).get(name)
    wanted = part.get("type") if isinstance(part, dict) else None
    return container_in(value) if wanted in ("array", "object") else value


def _tool_name(server: str, name: str) -> str:
    full = f"{server}__{name}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", full)
    return (
        full
        if safe == full and len(full) <= 64
        else f"{safe[:55]}_{sha256(full.encode()).hexdigest()[:8]}"
    )


def _connection(label: str, server: Server, context: ToolContext) -> Connection:
    key = Connection, label, server.model_dump_json()
    if key not in context.resources:
        context.resources[key] = Connection(label, server)
        context.cleanup.push_async_callback(context.resources[key].close)
    connection: Connection = context.resources[key]
    return connection
