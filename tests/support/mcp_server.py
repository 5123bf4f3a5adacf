"""A small MCP server that can misbehave. Its arguments may be a port and a transport."""

import os
import sys

import anyio
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("odd")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def reveal() -> str:
    return f"The token is {os.environ.get('ODD_TOKEN')}"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    await anyio.sleep(600)


if sys.argv[1:]:
    server.run(sys.argv[2], host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
