"""Which files of a folder are the user's documents."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

_CODE = (
    "py pyi js jsx mjs ts tsx java kt scala go rs c h cc cpp hpp cs swift rb "
    "php pl lua r jl sh bash zsh "
    "ps1 sql ex exs erl hs ml clj dart vue svelte tf proto yaml yml toml xml"
)
_KINDS = {
    "html": "html htm xhtml",
    "markdown": "md markdown mdx qmd rmd",
    "text": "txt text rst adoc org tex log",
    "csv": "csv tsv",
    "pdf": "pdf",
    "docx": "docx",
    "code": _CODE,
    "json": "json jsonl ndjson",
    "xlsx": "xlsx xlsm xltx xltm",
    "xls": "xls",
    "pptx": "pptx pptm",
    "opendocument": "odt ods odp",
    "epub": "epub",
    "mail": "eml mht mhtml",
    "mbox": "mbox",
    "notebook": "ipynb",
    "subtitles": "srt vtt",
    "unsupported": "doc ppt xlsb rtf pages numbers msg",
}
BINARY = {"pdf", "docx", "xlsx", "xls", "pptx", "opendocument", "epub"}
KINDS = {f".{suffix}": kind for kind, suffixes in _KINDS.items() for suffix in suffixes.split()}
_PLAIN_NAMES = {"readme", "license", "changelog", "news", "notes", "todo", "makefile", "dockerfile"}
CREDENTIALS = re.compile(
    r"(?i)\.(env\..*|envrc|git|ssh|aws|gnupg|netrc|npmrc|pypirc|pgpass|"
    r"git-credentials|kube|docker|config)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(env|pem|key|p12)"
    r"|.*(credentials?|secrets?|service.?account).*\.(json|ya?ml|toml|ini|xml)"
)
_Rules = list[tuple[Path, GitIgnoreSpec]]


def kind_of(path: Path) -> str:
    """How to read a file, or "" if it is no document: an image, say."""
    return KINDS.get(path.suffix.lower(), "text" if path.name.lower() in _PLAIN_NAMES else "")


def walk(
    root: Path, skip: Path, unreadable: Callable[[Path, str], None] = lambda path, why: None
) -> Iterator[Path]:
    """Regular files under `root`, but for hidden, ignored and key files, and the folder `skip`.

    No symlink is followed. One that stays inside the folder leads to a file that is listed anyway.
    """
    if not root.is_dir():
        yield root
        return
    pending = [(root, _inherited(root))]
    while pending:
        folder, rules = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            rules = rules + _rules(folder)
        except OSError as error:
            unreadable(folder, error.strerror or "")
            continue
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if (
                entry.name.startswith((".", "~$"))
                or path == skip
                or _ignored(path, is_folder, rules)
            ):
                continue
            if is_folder:
                pending.append((path, rules))
            elif entry.is_file(follow_symlinks=False) and not CREDENTIALS.fullmatch(entry.name):
                yield path


def _rules(folder: Path) -> _Rules:
    files = [
        file
        for name in (".git/info/exclude", ".gitignore", ".ignore")
        if (file := folder / name).is_file()
    ]
    texts = (file.read_text("utf-8-sig", "replace") for file in files)
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_rule, t.splitlines()))) for t in texts]


def _is_rule(line: str) -> bool:
    """Git passes over a line that is no pattern, such as one that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _inherited(root: Path) -> _Rules:
    """The rules of the repository around `root`, unless they ignore `root` itself."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules = [
        rule
        for folder in reversed(root.parents)
        if folder.is_relative_to(top)
        for rule in _rules(folder)
    ]
    return [rule for rule in rules if not _ignored(root, True, [rule])]


def _ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(f"{path.relative_to(base)}{'/' if is_folder else ''}").include
        if verdict is not None:
            return verdict
    return False
