"""File tools, confined to the run's workspace."""

import difflib
import os
import re
from collections import defaultdict, deque
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agentrt import private
from agentrt.core import secrets
from agentrt.core.errors import ToolError
from agentrt.core.text import one_line
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import folders
from agentrt.sources.limits import LARGEST_FILE
from agentrt.tools.settings import ToolSettings

MOST_ENTRIES = 500
MOST_MATCHES = 100


def _named_workspace(context: ToolContext) -> str:
    return ToolSettings.of(context.settings).workspace


def workspace(context: ToolContext) -> Path:
    """The user's folder if they named one, and otherwise a scratch folder of the run."""
    if not (named := _named_workspace(context)):
        return private.folder(context.runs_dir / context.run_id / "workspace")
    root = Path(named)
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
        and bool(_named_workspace(context))
        and not root.is_relative_to(context.runs_dir / context.run_id)
    )
    if in_runs or any(map(folders.CREDENTIALS.fullmatch, target.relative_to(root).parts)):
        raise ToolError(f"{path} may hold credentials or other runs, so it is closed to tools.")
    return target


def _files(path: str, context: ToolContext) -> dict[str, Path]:
    root, start = workspace(context), _inside(path, context)
    if not start.exists():
        raise ToolError(f"There is no folder {path}. List '.' to see what there is.")
    found = folders.walk(start, context.runs_dir)
    return {str(file.relative_to(root)): file for file in sorted(found)}


def _text(file: Path) -> str:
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


def _unmasked(file: Path, content: str) -> str:
    """The model sees a credential only as a marker. A line with one may stay as it is in the file,
    but may not be changed, copied, or taken to another file."""
    if not secrets.MARKER.search(content):
        return content
    kept: dict[str, deque[str]] = defaultdict(deque)
    for line in secrets.seal(_text(file) if file.is_file() else "", "").split("\n"):
        kept[secrets.masked(line).rstrip("\r")].append(secrets.reveal(line, "").rstrip("\r"))
    lines = content.split("\n")
    for number, line in enumerate(lines):
        if found := secrets.MARKER.search(line):
            if not (originals := kept[line.rstrip("\r")]):
                raise ToolError(
                    f"line {number + 1} holds {found[0]}, which only stands for a credential. "
                    "Leave such a line exactly as the file has it."
                )
            lines[number] = originals.popleft()
    return "\n".join(lines)


def _encoded(file: Path, content: str) -> bytes:
    """In the encoding and line ends that the file already has, which a diff would not show."""
    from agentrt.sources.formats.text import encoding_of

    if folders.kind_of(file) in folders.BINARY or (file.exists() and not file.is_file()):
        raise ToolError(f"{file.name} is not a text file, so it cannot be written.")
    content, old = _unmasked(file, content), file.read_bytes() if file.exists() else b""
    encoding = "utf-8" if old.isascii() and b"\0" not in old else encoding_of(old)
    if "\r\n" in old.decode(encoding, "replace"):
        content = re.sub(r"\r?\n", "\r\n", content)
    try:
        return content.encode(encoding)
    except UnicodeError:
        raise ToolError(
            f"{file.name} is in {encoding}, which lacks some of those characters."
        ) from None


def _diff(path: str, content: str, context: ToolContext) -> str:
    file = _inside(path, context)
    _encoded(file, content)  # so that nobody is shown a diff that cannot be applied
    name = str(file.relative_to(workspace(context)))  # where a symlink really leads
    before = _text(file).splitlines() if file.is_file() else []
    lines = difflib.unified_diff(
        before,
        _unmasked(file, content).splitlines(),
        name if file.exists() else "/dev/null",
        name,
        lineterm="",
    )
    return "\n".join(lines) or f"{name}: no line changes."


def _already_written(path: str, content: str, context: ToolContext) -> str | None:
    file = _inside(path, context)
    done = file.is_file() and file.read_bytes() == _encoded(file, content)
    return _written(path, content) if done else None


def _written(path: str, content: str) -> str:
    return f"Wrote {len(content):,} characters to {path}."


@tool(approval=True, repeats=True, preview=_diff, recover=_already_written, takes_markers=True)
def write_file(path: str, content: str, context: ToolContext) -> str:
    """Create a text file in the workspace, or replace the whole of one."""
    file, theirs = _inside(path, context), bool(_named_workspace(context))
    data, mode, kept = _encoded(file, content), 0o644 if theirs else 0o600, ""
    if file.exists() and theirs:
        mode = file.stat().st_mode & 0o777
        # Not in the run's folder: this is the user's data, and must outlive the run.
        folder = context.runs_dir / ".backups" / context.run_id / context.idempotency_key[:8]
        private.write(private.folder(folder) / file.name, file.read_bytes())
        kept = f" The earlier content is kept in {folder / file.name}."
    if theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
    private.write(private.folder(file.parent) / file.name, data, mode)
    return _written(path, content) + kept


write_scratch_file = replace(write_file, approval=False)
