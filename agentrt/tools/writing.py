"""The tools that change files in the run's workspace."""

import codecs
import difflib
import re
import threading
from collections import defaultdict, deque
from itertools import takewhile
from pathlib import Path

from agentrt import private
from agentrt.core import secrets
from agentrt.core.errors import InDoubt, ToolError
from agentrt.core.text import count
from agentrt.core.tool import ToolContext, tool
from agentrt.sources import folders
from agentrt.tools.files import inside, named_workspace, text_of, workspace

_LINE_END = re.compile(r"\r\n?|\n")


def _unmasked(file: Path, content: str) -> str:
    """The model sees a credential only as a marker. A line with one may stay as it is in the file,
    but may not be changed, copied, or taken to another file."""
    if not secrets.MARKER.search(content):
        return content
    kept: dict[str, deque[str]] = defaultdict(deque)
    for line in secrets.seal(text_of(file) if file.is_file() else "", "").split("\n"):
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
    if file.exists() and not file.stat().st_mode & 0o222:
        raise ToolError(f"{file.name} is read-only.")
    content, old = _unmasked(file, content), file.read_bytes() if file.exists() else b""
    encoding = "utf-8" if old.isascii() and b"\0" not in old else encoding_of(old)
    before = old.decode(encoding, "replace")
    if "\r" in before:
        content = _with_line_ends(before, content)
    for mark, big_endian in (
        (codecs.BOM_UTF32_BE, "utf-32-be"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ):
        if old.startswith(mark):  # Python would write this machine's byte order
            content, encoding = f"\ufeff{content}", big_endian
    try:
        return content.encode(encoding)
    except UnicodeError:
        raise ToolError(
            f"{file.name} is in {encoding}, which lacks some of those characters."
        ) from None


def _with_line_ends(before: str, content: str) -> str:
    """The lines that have not changed keep their own. Others get the usual."""
    old, new = (re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text) for text in (before, content))
    usual = "\r\n" if "\r\n" in before else "\n" if "\n" in before else "\r"
    if set(_LINE_END.findall(before)) == {usual}:
        return _LINE_END.sub(usual, content)
    lines, as_seen = (
        [_LINE_END.sub(end, x) for x in of] for end, of in ((usual, new), ("\n", old))
    )
    for was, now, size in difflib.SequenceMatcher(None, as_seen, new).get_matching_blocks():
        lines[now : now + size] = old[was : was + size]
    # The matcher passes over a line that is very common, unless it is beside another match.
    shared = min(len(old), len(new))
    for places in (range(shared), range(-1, -shared - 1, -1)):
        for at in takewhile(lambda at: as_seen[at] == new[at], places):
            lines[at] = old[at]
    return "".join(lines)


def _diff(path: str, content: str, context: ToolContext) -> str:
    file = inside(path, context)
    _encoded(file, content)  # so that nobody is shown a diff that cannot be applied
    name = str(file.relative_to(workspace(context)))  # where a symlink really leads
    before = text_of(file).splitlines() if file.is_file() else []
    lines = difflib.unified_diff(
        before,
        _unmasked(file, content).splitlines(),
        name if file.exists() else "/dev/null",
        name,
        lineterm="",
    )
    return "\n".join(lines) or f"{name}: no line changes."


def _already_written(path: str, content: str, context: ToolContext) -> str | None:
    file = inside(path, context)
    done = file.is_file() and file.read_bytes() == _encoded(file, content)
    return _written(path, content) if done else None


def _written(path: str, content: str) -> str:
    return f"Wrote {len(content):,} characters to {path}."


@tool(
    approval=True,
    repeats=True,
    preview=_diff,
    recover=_already_written,
    settles_in=0,
    takes_markers=True,
)
def write_file(path: str, content: str, context: ToolContext) -> str:
    """Create a text file in the workspace, or replace all of one. For a part, use edit_file."""
    file = inside(path, context)
    with _write_lock(context):
        return _written(path, content) + _replace(file, _encoded(file, content), context)


def _write_lock(context: ToolContext) -> threading.Lock:
    """The calls of one turn run together, and two may change the same file."""
    lock: threading.Lock = context.resources.setdefault(_write_lock, threading.Lock())
    return lock


def _backup(file: Path, context: ToolContext) -> Path:
    """The user's own data is kept outside the run's folder, since it must outlive the run."""
    theirs = context.runs_dir / ".backups" / context.run_id
    folder = theirs if named_workspace(context) else context.runs_dir / context.run_id / "earlier"
    return folder / context.idempotency_key[:8] / file.name


def _replace(file: Path, data: bytes, context: ToolContext) -> str:
    """Gives what to say of the earlier content."""
    theirs, backup = bool(named_workspace(context)), _backup(file, context)
    mode, kept = 0o644 if theirs else 0o600, ""
    if file.exists():
        mode, kept = file.stat().st_mode & 0o777, f" The earlier content is kept in {backup}."
        private.write(private.folder(backup.parent) / backup.name, file.read_bytes())
    if theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
    private.write(private.folder(file.parent) / file.name, data, mode)
    return kept if theirs else ""


def _edited(file: Path, old: str, new: str, everywhere: bool) -> str:
    """The whole content as a model would write it, with credentials masked."""
    if not file.is_file():
        raise ToolError(f"There is no file {file.name}. Create it with write_file.")
    before, old, new = (t.replace("\r\n", "\n") for t in (secrets.mask(text_of(file)), old, new))
    if not old or old == new:
        raise ToolError("`old` must be some of the file's text, and differ from `new`.")
    if not (found := before.count(old)):
        wanted, lines = max(old.split("\n"), key=len).strip(), before.split("\n")
        near = (f"{n}: {line!r:.200}" for n, line in enumerate(lines, 1) if wanted in line)
        hint = f" Line {first} is close." if wanted and (first := next(near, "")) else ""
        raise ToolError(f"That text is not in {file.name}. It must match exactly.{hint}")
    if not everywhere and before.find(old, before.find(old) + 1) >= 0:
        raise ToolError(
            f"That text is in {file.name} {count(max(found, 2), 'time')}. Give more of what is "
            "around it, or set `everywhere`."
        )
    return before.replace(old, new)


def _edit_diff(
    path: str, old: str, new: str, context: ToolContext, everywhere: bool = False
) -> str:
    diff = _diff(path, _edited(inside(path, context), old, new, everywhere), context)
    return re.sub(r"(?m)^@@ .*", "@@", diff)  # or an edit further up would make this one stale


def _already_edited(
    path: str, old: str, new: str, context: ToolContext, everywhere: bool = False
) -> str | None:
    backup = _backup(file := inside(path, context), context)
    if not backup.exists() or backup.read_bytes() == file.read_bytes():
        return None
    if _encoded(backup, _edited(backup, old, new, everywhere)) != file.read_bytes():
        raise InDoubt(f"{path} has been changed in other ways too.")
    return f"Edited {path}."


def _needs_approval(path: str, old: str, new: str, everywhere: bool, context: ToolContext) -> bool:
    """Only a change is worth a person's time. The tool itself says what is wrong with the rest."""
    try:
        return bool(_edit_diff(path, old, new, context, everywhere))
    except ToolError as error:
        # It is told the same, even if the file changes meanwhile: nobody has approved it.
        context.resources[context.idempotency_key] = error
        return False


@tool(
    approval=_needs_approval,
    repeats=True,
    settles_in=0,
    preview=_edit_diff,
    recover=_already_edited,
    takes_markers=True,
)
def edit_file(path: str, old: str, new: str, context: ToolContext, everywhere: bool = False) -> str:
    """Replace some text of a file in the workspace, and leave the rest as it is.

    old: exactly as the file has it, spaces included, and long enough to be there only once.
    everywhere: replace it wherever it is.
    """
    if refusal := context.resources.pop(context.idempotency_key, None):
        raise refusal
    file = inside(path, context)
    with _write_lock(context):
        data = _encoded(file, _edited(file, old, new, everywhere))
        return f"Edited {path}.{_replace(file, data, context)}"
