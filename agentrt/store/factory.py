"""Chooses the store. Runs in one process share it, so that their commits are grouped."""

import os
import threading
import weakref
from pathlib import Path

from agentrt import private
from agentrt.core.errors import StoreError, UsageError, needs_extra
from agentrt.environment import learn_environment
from agentrt.store.base import Store
from agentrt.store.sqlite import FILE, SqliteStore

_guards: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
_open: weakref.WeakValueDictionary[tuple[object, ...], Store] = weakref.WeakValueDictionary()


def runs_folder(given: str | Path | None = None) -> Path:
    return Path(given or os.environ.get("AGENTRT_RUNS_DIR") or "runs").expanduser().resolve()


def has_runs(runs_dir: str | Path | None = None) -> bool:
    return bool(os.environ.get("AGENTRT_DATABASE_URL")) or (runs_folder(runs_dir) / FILE).exists()


def open_store(runs_dir: str | Path | None = None, *, create: bool = True) -> Store:
    learn_environment()
    folder, url = runs_folder(runs_dir), os.environ.get("AGENTRT_DATABASE_URL", "")
    if not create and not has_runs(folder):
        raise UsageError(f"There are no runs in {folder}. Name their folder with `runs_dir=`.")
    identity = os.getpid(), folder, url
    with _guards.setdefault(os.getpid(), threading.Lock()):
        store = _open.get(identity)
        if store is None or store.replaced:
            store = _open[identity] = new_store(folder, url)
        return store


def new_store(folder: Path, url: str = "") -> Store:
    return _postgres(url, folder) if url else SqliteStore(_prepared(folder))


def _prepared(folder: Path) -> Path:
    try:
        if not folder.is_dir():
            private.write(private.folder(folder) / ".gitignore", b"*\n")
    except OSError as error:
        raise StoreError(f"The runs folder {folder} cannot be made: {error.strerror}.") from None
    return folder


def _postgres(url: str, folder: Path) -> Store:
    if not url.startswith(("postgresql://", "postgres://")):
        raise UsageError(
            "AGENTRT_DATABASE_URL must start with postgresql://. Unset it to use SQLite."
        )
    with needs_extra("PostgreSQL", "postgres"):
        from agentrt.store.postgres import PostgresStore
    return PostgresStore(url, folder)
