"""The tools that read files, confined to the run's workspace."""

import difflib
import os
from itertools import islice
from pathlib import Path

from agentrt import private
from agentrt.core.errors import ToolError
from agentrt.core.files import File, media_type_of
from agentrt.core.text import one_line
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import folders
from agentrt.sources.limits import LARGEST_FILE
from agentrt.tools.settings import ToolSettings

MOST_ENTRIES = 500
MOST_MATCHES = 100


def named_workspace(context: ToolContext) -> str:
    return ToolSettings.of(context.settings).workspace


def workspace(context: ToolContext) -> Path:
    """The user's folder if they named one, and otherwise a scratch folder of the run."""
    if not (named := named_workspace(context)):
        return private.folder(context.runs_dir / context.run_id / "workspace")
    root = Path(named)
    if not root.is_dir():
        raise ToolError(f"The workspace {root} does not exist on this machine.")
    return root


def inside(path: str, context: ToolContext) -> Path:
    root = workspace(context)
    target = Path(os.path.realpath(root / path))  # symlinks are followed before the check
    if not target.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace. Use a relative path within it.")
    in_runs = (
        target.is_relative_to(context.runs_dir)
        and bool(named_workspace(context))
        and not root.is_relative_to(context.runs_dir / context.run_id)
    )
    if in_runs or any(map(folders.CREDENTIALS.fullmatch, target.relative_to(root).parts)):
        raise ToolError(f"{path} may hold credentials or other runs, so it is closed to tools.")
    return target


def _files(path: str, context: ToolContext) -> dict[str, Path]:
    root, start = workspace(context), inside(path, context)
    if not start.exists():
        raise ToolError(f"There is no folder {path}. List '.' to see what there is.")
    found = folders.walk(start, context.runs_dir)
    return {str(file.relative_to(root)): file for file in sorted(found)}


def text_of(file: Path) -> str:
    from agentrt.sources.formats.text import decode
    from agentrt.sources.readers import read_document

    if file.stat().st_size > LARGEST_FILE:
        raise ToolError(f"it is larger than {LARGEST_FILE / 1e6:.0f} MB")
    data, kind = file.read_bytes(), folders.kind_of(file)
    if kind in folders.BINARY:
        return read_document(str(file), file.name, kind, data).text()
    return decode(data) if data else ""


@tool(idempotent=True)
def list_files(context: ToolContext, path: str = ".") -> str:
    """List the files under a folder of the workspace, but for hidden and ignored ones."""
    files = _files(path, context)
    lines = [
        f"{name} ({file.stat().st_size:,} bytes)"
        for name, file in islice(files.items(), MOST_ENTRIES)
    ]
    if len(files) > MOST_ENTRIES:
        lines.append(f"… and {len(files) - MOST_ENTRIES:,} more. List a subfolder.")
    return "\n".join(lines) or "There are no files."


@tool(idempotent=True)
def search_files(text: str, context: ToolContext, path: str = ".") -> str:
    """Find the lines that contain some text, in any letter case, in the files under a folder."""
    found: list[str] = []
    for name, file in _files(path, context).items():
        try:
            lines = enumerate(text_of(file).split("\n"), 1)
        except (ToolError, OSError):
            continue
        found += [
            f"{name}:{n}: {one_line(line, 200)}"
            for n, line in lines
            if text.casefold() in line.casefold()
        ]
        if len(found) > MOST_MATCHES:
            return "\n".join([*found[:MOST_MATCHES], "… and more. Search for something narrower."])
    return "\n".join(found) or "No line matches."


@tool(idempotent=True)
def read_file(
    path: str, context: ToolContext, first_line: int = 1, lines: int = 400, look: bool = False
) -> str | File:
    """Read a file in the workspace: a range of lines of text or of any document, or a picture.

    look: see a PDF's pages as they are, for a scan or a chart, and not only their text.
    """
    file = inside(path, context)
    if not file.is_file():
        near = difflib.get_close_matches(path, _files(".", context), cutoff=0.5)
        raise ToolError(
            f"There is no file {path}. "
            + (f"Near names: {', '.join(near)}." if near else "Try list_files.")
        )
    with file.open("rb") as opened:
        kind = media_type_of(start := opened.read(2000))
        if kind.startswith("image/") or (kind and look):
            return File(start + opened.read(LARGEST_FILE), name=file.name)
    try:
        content = text_of(file).removesuffix("\n").split("\n")
    except ToolError as error:
        raise ToolError(f"{path} cannot be read: {error}.") from None
    if not 1 <= first_line <= len(content) or lines < 1:
        raise ToolError(f"{path} has lines 1 to {len(content)}.")
    shown = content[first_line - 1 : first_line - 1 + lines]
    note = f"\n[Lines {first_line} to {first_line + len(shown) - 1} of {len(content)}.]"
    return "\n".join(shown) + (note if len(shown) < len(content) else "")
