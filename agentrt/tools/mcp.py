"""Tools from MCP servers.

The list of tools is itself a journaled call, so a resume offers the model the same tools, and a
replay needs no server. Commands, addresses and secrets are read from the configuration when needed.
"""

import asyncio
import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentrt.core.errors import InDoubt, ToolError, describe, missing_extra
from agentrt.core.messages import ToolSpec
from agentrt.core.text import one_line
from agentrt.core.tool import Tool, ToolContext, tool
from agentrt.tools import mcp_config
from agentrt.tools.mcp_config import Server


@dataclass(frozen=True)
class RemoteTool:
    spec: ToolSpec
    server: str
    name: str  # as the server knows it
    approval: bool
    idempotent: bool
    claims_read_only: bool


class Mcp:
    """Put one in an Agent's `tools`. It takes the path of an `mcpServers` file, or its content."""

    def __init__(self, config: str | Path | Mapping[str, Any]) -> None:
        self._config = config if isinstance(config, Mapping) else Path(config).absolute()

    def servers(self) -> dict[str, Server]:
        if not find_spec("mcp"):
            raise missing_extra("MCP", "mcp")
        return mcp_config.load(self._config)


class McpTools:
    """All the MCP servers of one agent."""

    def __init__(self, configs: list[Mcp]) -> None:
        self._configs = configs
        self.listing: Tool[..., Any] = tool(
            self._list, name="list_mcp_tools", idempotent=True, timeout=None
        )

    def servers(self) -> dict[str, Server]:
        return {
            name: server for config in self._configs for name, server in config.servers().items()
        }

    async def _list(self, context: ToolContext) -> tuple[RemoteTool, ...]:
        found = []
        for label, server in self.servers().items():
            client, cursor = await _connection(label, server, context).client(), None
            while page := await client.list_tools(cursor=cursor):
                for listed in page.tools:
                    spec = ToolSpec(
                        _tool_name(label, listed.name),
                        listed.description or "",
                        json.dumps(listed.input_schema),
                    )
                    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
                    found.append(
                        RemoteTool(spec, label, listed.name, *server.policy(listed.name), read_only)
                    )
                if not (cursor := page.next_cursor):
                    break
        return tuple(found)

    def tool(self, remote: RemoteTool) -> Tool[..., Any]:
        async def call(_context: ToolContext, **arguments: Any) -> str:
            server = self.servers().get(remote.server)
            if server is None or (server.policy(remote.name)[0] and not remote.approval):
                raise ToolError(
                    f"The MCP configuration no longer allows {remote.name} as it "
                    "did. It was not called."
                )
            return await _connection(remote.server, server, _context).call(remote, arguments)

        return Tool(
            call,
            remote.spec.name,
            remote.spec.description,
            idempotent=remote.idempotent,
            approval=remote.approval,
            # A server's claim to be read-only is enough for this, as a person sees each repeat.
            repeats=remote.idempotent or (remote.approval and remote.claims_read_only),
            timeout=None,
            schema=json.loads(remote.spec.schema),
        )


def _tool_name(server: str, name: str) -> str:
    full = f"{server}__{name}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", full)
    return (
        full
        if safe == full and len(full) <= 64
        else f"{safe[:55]}_{sha256(full.encode()).hexdigest()[:8]}"
    )


def _connection(label: str, server: Server, context: ToolContext) -> "_Connection":
    key = _Connection, label, server.model_dump_json()
    if key not in context.resources:
        context.resources[key] = _Connection(label, server)
        context.cleanup.push_async_callback(context.resources[key].close)
    connection: _Connection = context.resources[key]
    return connection


class _Connection:
    """The SDK's client must be entered and left by one task, so each connection has its own."""

    def __init__(self, label: str, server: Server) -> None:
        self._label, self._server = label, server
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._client: Any = None

    async def client(self) -> Any:
        """A client that has just been seen to work, so that a dead server leaves no doubt."""
        async with self._lock:
            if self._client:
                try:
                    await self._client.session.list_tools()
                    return self._client
                except Exception:
                    await self.close()
            ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._hold(ready))
            self._client = await ready
            return self._client

    async def call(self, remote: RemoteTool, arguments: dict[str, Any]) -> str:
        import mcp

        client = await self.client()
        try:
            result = await client.call_tool(remote.name, arguments)
        except Exception as error:
            # Unknown method or bad parameters: the server has answered, and did nothing.
            if isinstance(error, mcp.MCPError) and error.code in (-32601, -32602):
                raise ToolError(str(error)) from None
            raise InDoubt(
                f"The MCP server '{self._label}' gave no result: {describe(error)}"
            ) from None
        texts = [
            getattr(getattr(b, "resource", b), "text", None) or f"[{b.type} content, not shown]"
            for b in result.content
        ]
        text = "\n".join(texts) or json.dumps(result.structured_content)
        if result.is_error:
            raise ToolError(text)
        return text

    async def close(self) -> None:
        self._client = None
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _hold(self, ready: asyncio.Future[Any]) -> None:
        import httpx2
        import mcp
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        # A server's log could hold its secrets or control codes, so it stays off the terminal.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with (
                    asyncio.timeout(max(server.timeout, 20)) as deadline,
                    AsyncExitStack() as stack,
                ):
                    transport: Any
                    if server.url:
                        http = httpx2.AsyncClient(
                            headers=server.headers, timeout=httpx2.Timeout(30, read=None)
                        )
                        transport = streamable_http_client(
                            server.url, http_client=await stack.enter_async_context(http)
                        )
                    else:
                        parameters = mcp.StdioServerParameters(
                            command=server.command, args=server.args, env=server.env, cwd=server.cwd
                        )
                        transport = stdio_client(parameters, errlog=log)
                    client = await stack.enter_async_context(
                        mcp.Client(transport, read_timeout_seconds=server.timeout)
                    )
                    deadline.reschedule(None)
                    ready.set_result(client)
                    await asyncio.Event().wait()
            except Exception as error:
                if not ready.done():
                    log.seek(0)
                    said = one_line(log.read()[-300:], 300)
                    ready.set_exception(
                        ToolError(
                            (
                                f"The MCP server '{self._label}' could not be started or "
                                f"reached: {describe(error)}. {said}"
                            ).strip()
                        )
                    )
