"""One MCP server: starting or reaching it, calling a tool, and reading all of the result."""

import asyncio
import base64
import json
import logging
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

from agentrt.core.errors import InDoubt, ToolError, UsageError, describe
from agentrt.core.files import File
from agentrt.core.secrets import scrub
from agentrt.core.text import one_line
from agentrt.tools.mcp_config import Server

# The SDK makes these errors up when it cannot read a reply. -32001 is also how a proxy says that
# the server behind it timed out.
_UNREADABLE = -32700
_NO_ANSWER = ("Server returned an error response", "Unexpected content type")
_LOST = (-32000, -32001)
# Or Python would print the SDK's traceback for each stray line that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """The SDK's client must be entered and left by one task, so each connection has its own."""

    def __init__(self, label: str, server: Server) -> None:
        self._label, self._server = label, server
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._client: Any = None
        self._listed: dict[str, dict[str, Any]] = {}
        self._statuses: dict[str, list[int]] = {}  # of the HTTP replies to calls in flight

    async def tools(self) -> list[dict[str, Any]]:
        """As the server lists them, however odd."""
        client, cursors = await self._working(), [None]
        while cursor := (await client.session.list_tools(params=_page(cursors[-1]))).next_cursor:
            if cursor in cursors:
                break
            cursors.append(cursor)
        return list(self._listed.values())

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        client = await self._working()
        statuses = self._statuses.setdefault(key := _key(name, arguments), [])
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            # Two equal calls share their statuses, so all must agree that nothing was done.
            refused = bool(statuses) and all(400 <= s < 500 and s != 408 for s in statuses)
            status = f" (HTTP {max(statuses)})" if statuses and max(statuses) >= 400 else ""
            if not refused and (status or not _is_answer(error)):
                raise InDoubt(
                    f"The MCP server '{self._label}' gave no result{status}: "
                    f"{scrub(describe(error))}"
                ) from None
            data = getattr(getattr(error, "error", None), "data", None)
            problem = (
                f"{error}{status} {json.dumps(data, ensure_ascii=False) if data else ''}".strip()
            )
        else:
            if not result.is_error:
                files = list(filter(None, map(_file, result.content)))
                return [as_text(result), *files] if files else as_text(result)
            problem = as_text(result)
        finally:
            self._statuses.pop(key, None)
        raise ToolError(problem)  # out here, so that nothing in its cause can pass for a doubt

    async def _note_status(self, response: Any) -> None:
        """The SDK reports an expired token in the same words as a gateway that gave up."""
        with suppress(ValueError, LookupError, RuntimeError):
            call = json.loads(response.request.content)["params"]
            self._statuses[_key(call["name"], call["arguments"])].append(response.status_code)

    async def close(self) -> None:
        self._client = None
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _working(self) -> Any:
        """A client that has just been seen to work, so that a dead server leaves no doubt."""
        async with self._lock:
            if self._client:
                try:
                    await self._client.session.list_tools()
                    return self._client
                except Exception:
                    await self.close()
            failures = []
            for transport in self._server.transports:
                try:
                    return await self._start(transport)
                except ToolError as error:
                    failures.append(error)
            raise failures[0]

    async def _start(self, transport: str) -> Any:
        ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold(transport, ready))
        self._client = await ready
        return self._client

    async def _hold(self, kind: str, ready: asyncio.Future[Any]) -> None:
        import mcp

        timeout = self._server.timeout
        # A server's log could hold its secrets or control codes, so it stays off the terminal.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with asyncio.timeout(max(timeout, 20)) as deadline, AsyncExitStack() as stack:
                    client = mcp.Client(
                        await self._transport(kind, stack, log),
                        read_timeout_seconds=timeout,
                        validate_tool_results=False,  # the tool has run, so its words must arrive
                        middleware=[self._intercept],
                    )
                    await stack.enter_async_context(client)
                    deadline.reschedule(None)
                    ready.set_result(client)
                    await asyncio.Event().wait()
            except Exception as error:
                if not ready.done():
                    log.seek(0)
                    said = one_line(scrub(log.read())[-300:], 300)
                    why = f"{scrub(describe(error))}. {said}".strip()
                    ready.set_exception(
                        ToolError(
                            f"The MCP server '{self._label}' could not be started or reached: {why}"
                        )
                    )

    async def _transport(self, kind: str, stack: AsyncExitStack, log: IO[str]) -> Any:
        import httpx2
        import mcp
        from mcp.client.sse import sse_client
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if kind == "sse":
            return sse_client(server.url, headers=server.headers)
        if kind == "http":
            http = httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None))
            http.event_hooks["response"].append(self._note_status)
            await stack.enter_async_context(http)
            return streamable_http_client(server.url, http_client=http)
        parameters = mcp.StdioServerParameters(
            command=server.command, args=server.args, env=server.env, cwd=server.cwd
        )
        return stdio_client(parameters, errlog=log)  # type: ignore[arg-type]

    async def _intercept(self, message: Any, call_next: Any) -> Any:
        """Keeps a listing as it came. The SDK would refuse all of it for one odd tool."""
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        named = [
            t for t in result["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)
        ]
        self._listed |= {tool["name"]: tool for tool in named}
        return result | {"tools": [_acceptable(tool) for tool in named]}


def _key(name: str, arguments: dict[str, Any]) -> str:
    return json.dumps([name, arguments], sort_keys=True)


def _acceptable(tool: dict[str, Any]) -> dict[str, Any]:
    schema = tool.get("inputSchema")
    parts = schema.get("properties") if isinstance(schema, dict) else None
    # The SDK needs to see only the parameters that it must copy into headers.
    headed = {
        name: part
        for name, part in (parts.items() if isinstance(parts, dict) else ())
        if isinstance(part, dict) and "x-mcp-header" in part
    }
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": headed}}


def _page(cursor: str | None) -> Any:
    from mcp.types import PaginatedRequestParams

    return PaginatedRequestParams(cursor=cursor) if cursor else None


def _is_answer(error: Exception) -> bool:
    """Whether the server itself said that the call failed."""
    from mcp.shared import exceptions

    if isinstance(error, exceptions.RequestTimeoutError | exceptions.ConnectionClosedError):
        return False
    if not isinstance(error, exceptions.MCPError) or str(error).startswith(_NO_ANSWER):
        return False
    words = str(error).lower()
    lost = error.code in _LOST and any(
        w in words for w in ("timed out", "closed", "request failed")
    )
    return not (lost or error.code == _UNREADABLE)


def as_text(result: Any) -> str:
    texts = [_block(block) for block in result.content]
    data = result.structured_content
    if data is not None and not _is_said(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _is_said(data: Any, texts: list[str]) -> bool:
    """Most servers give their data twice, once as text."""
    said: list[Any] = ["\n".join(texts), texts]
    for text in texts:
        with suppress(ValueError, RecursionError):
            said.append(json.loads(text))
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return (
        data in said
        or any(isinstance(one, str) and one in said for one in wrapped)
        or any(data == {"result": one} for one in said)
    )


def _file(block: Any) -> File | None:
    resource = getattr(block, "resource", None)
    with suppress(AttributeError, ValueError, UsageError):
        return File(base64.b64decode(resource.blob if resource else block.data))
    return None


def _block(block: Any) -> str:
    if file := _file(block):
        return f"{file!r} {block.resource.uri}" if block.type == "resource" else repr(file)
    if block.type == "text":
        return str(block.text)
    if block.type == "resource_link":
        about = (block.title or block.name, block.mime_type, block.description)
        return f"[Link: {block.uri} ({'; '.join(filter(None, about))})]"
    if block.type != "resource":
        return f"[{block.type} content ({getattr(block, 'mime_type', 'no type')}), not shown]"
    resource = block.resource
    if (text := getattr(resource, "text", None)) is None:
        try:
            text = base64.b64decode(resource.blob).decode()
        except ValueError:
            text = "(binary content, not shown)"
    return f"[Resource: {resource.uri} ({resource.mime_type or 'no type'})]\n{text}"
