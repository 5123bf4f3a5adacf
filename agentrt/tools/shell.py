"""Running commands. Those that a model asks for each need approval."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from agentrt.core.tool import ToolContext, tool
from agentrt.tools.files import workspace

LONGEST_OUTPUT = 10_000_000  # bytes kept; the rest is read and dropped


async def run_command(command: str, folder: Path, given: str = "") -> tuple[int, str]:
    with tempfile.TemporaryFile() as stdin:
        stdin.write(given.encode(errors="replace"))
        stdin.seek(0)
        process = await asyncio.create_subprocess_shell(
            command,
            cwd=folder,
            stdin=stdin,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
    assert process.stdout
    output = bytearray()
    try:
        while chunk := await process.stdout.read(65536):
            output += chunk[: LONGEST_OUTPUT - len(output)]
        return await process.wait(), output.decode(errors="replace")
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise


def _show(command: str) -> str:
    return f"$ {command}"


@tool(approval=True, repeats=True, preview=_show, timeout=600)
async def run_shell(command: str, context: ToolContext) -> str:
    """Run a shell command in the workspace. The user must approve it, so keep it plain."""
    status, output = await run_command(command, workspace(context))
    return f"{output}\n[Exit status {status}.]".strip()
