"""File tools, confined to the run's workspace."""

import difflib
import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agentrt import private
from agentrt.core.errors import ToolError
from agentrt.core.text import one_line
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import folders
from agentrt.sources.limits import LARGEST_FILE

MOST_ENTRIES = 500
MOST_MATCHES = 100
_CREDENTIALS = re.compile(
    r"(?i)\.(env(\..*)?|envrc|git|ssh|aws|gnupg|netrc|npmrc|pypirc|pgpass|git-credentials|kube|docker|config)|id_(rsa|dsa|ecdsa|ed25519)|.*\.(pem|key|p12)"
)


def workspace(context: ToolContext) -> Path:
    """The user's folder if they named one, and otherwise a scratch folder of the run."""
    if not context.settings.workspace:
        return private.folder(context.runs_dir / context.run_id / "workspace")
    root = Path(context.settings.workspace)
    if not root.is_dir():
        raise ToolError(f"The workspace {root} does not exist on this machine.")
    return root


def _inside(path: str, context: ToolContext) -> Path:
    root = workspace(context)
    target = Path(os.path.realpath(root / path))  # symlinks are followed before the check
    if not target.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace. Use a relative path within it.")
    in_runs = (
        target.is_relative_to(context.runs_dir)
        and bool(context.settings.workspace)
        and not root.is_relative_to(context.runs_dir / context.run_id)
    )
    if in_runs or any(map(_CREDENTIALS.fullmatch, target.relative_to(root).parts)):
        raise ToolError(f"{path} may hold credentials or other runs, so it is closed to tools.")
    return target


def _files(path: str, context: ToolContext) -> dict[str, Path]:
    root, start = workspace(context), _inside(path, context)
    if not start.exists():
        raise ToolError(f"There is no folder {path}. List '.' to see what there is.")
    found = (
        file
        for file in folders.walk(start, context.runs_dir)
        if not _CREDENTIALS.fullmatch(file.name)
    )
    return {str(file.relative_to(root)): file for file in sorted(found)}


def _text(file: Path) -> str:
    from agentrt.sources.formats import decode
    from agentrt.sources.readers import read_document

    if file.stat().st_size > LARGEST_FILE:
        raise ToolError(f"it is larger than {LARGEST_FILE / 1e6:.0f} MB")
    data, kind = file.read_bytes(), folders.kind_of(file)
    if kind in ("pdf", "docx"):
        return "\n".join(p.text for p in read_document(str(file), file.name, kind, data).passages)
    return decode(data) if data else ""


@tool(idempotent=True)
def list_files(context: ToolContext, path: str = ".") -> str:
    """List the files under a folder of the workspace, with their sizes. Hidden and ignored files are left out."""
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
            lines = enumerate(_text(file).split("\n"), 1)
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
def read_file(path: str, context: ToolContext, first_line: int = 1, lines: int = 400) -> str:
    """Read a range of lines from a text, PDF or Word file in the workspace."""
    file = _inside(path, context)
    if not file.is_file():
        near = difflib.get_close_matches(path, _files(".", context), cutoff=0.5)
        raise ToolError(
            f"There is no file {path}. "
            + (f"Near names: {', '.join(near)}." if near else "Try list_files.")
        )
    try:
        content = _text(file).removesuffix("\n").split("\n")
    except ToolError as error:
        raise ToolError(f"{path} cannot be read: {error}.") from None
    if not 1 <= first_line <= len(content) or lines < 1:
        raise ToolError(f"{path} has lines 1 to {len(content)}.")
    shown = content[first_line - 1 : first_line - 1 + lines]
    note = f"\n[Lines {first_line} to {first_line + len(shown) - 1} of {len(content)}.]"
    return "\n".join(shown) + (note if len(shown) < len(content) else "")


def _diff(path: str, content: str, context: ToolContext) -> str:
    file = _inside(path, context)
    name = str(file.relative_to(workspace(context)))  # where a symlink really leads
    before = _text(file).splitlines() if file.is_file() else []
    lines = difflib.unified_diff(
        before, content.splitlines(), name if file.exists() else "/dev/null", name, lineterm=""
    )
    return "\n".join(lines) or f"{name}: no line changes."


def _already_written(path: str, content: str, context: ToolContext) -> str | None:
    file = _inside(path, context)
    return (
        _written(path, content)
        if file.is_file() and file.read_bytes() == content.encode()
        else None
    )


def _written(path: str, content: str) -> str:
    return f"Wrote {len(content):,} characters to {path}."


@tool(approval=True, repeats=True, preview=_diff, recover=_already_written)
def write_file(path: str, content: str, context: ToolContext) -> str:
    """Create a text file in the workspace, or replace the whole of one."""
    file = _inside(path, context)
    if file.exists() and not file.is_file():
        raise ToolError(f"{path} is not a file.")
    mode, kept = 0o644 if context.settings.workspace else 0o600, ""
    if file.exists():
        mode = file.stat().st_mode & 0o777
        backup = (
            context.runs_dir / context.run_id / "backups" / context.idempotency_key[:8] / file.name
        )
        private.write(private.folder(backup.parent) / backup.name, file.read_bytes())
        kept = f" The earlier content is kept in {backup}." if context.settings.workspace else ""
    file.parent.mkdir(parents=True, exist_ok=True)
    private.write(file, content.encode(), mode)
    return _written(path, content) + kept


write_scratch_file = replace(write_file, approval=False)
