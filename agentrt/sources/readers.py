"""Reads documents in worker processes.

Parsers meet hostile files, and some are native code. In a process of their own they can be held to
a time and a memory limit, they cannot crash the run, and they use every core.
"""

import atexit
import base64
import gc
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

from agentrt.core.errors import ToolError, describe
from agentrt.core.secrets import mask
from agentrt.sources import limits
from agentrt.sources.passages import Document, Link, Passage

_idle: LifoQueue[subprocess.Popen[bytes]] = LifoQueue()
# A forked child that shared its parent's workers would get the replies to the parent's jobs.
os.register_at_fork(after_in_child=_idle.__init__)  # type: ignore[misc]


def read_document(source: str, name: str, kind: str, data: bytes, charset: str = "") -> Document:
    """Raises a `ToolError` that gives the reason if it cannot be read."""
    job = [source, name, kind, base64.b64encode(data).decode(), charset, limits.READ_SECONDS]
    worker = _worker()
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        worker.stdin.write(json.dumps(job).encode() + b"\n")
        worker.stdin.flush()
    line = worker.stdout.readline()
    if not line.endswith(b"\n"):
        _stop(worker)
        timed_out = worker.returncode == -signal.SIGALRM
        raise ToolError(
            f"it took more than {limits.READ_SECONDS} s to read"
            if timed_out
            else "it crashed the parser"
        )
    _idle.put(worker)
    # Indexes and caches hold what is read here. A source is a path that must still open.
    return from_json(_masked(json.loads(line)))


def _masked(found: Any) -> Any:
    if isinstance(found, dict):
        return {key: item if key == "source" else _masked(item) for key, item in found.items()}
    if isinstance(found, list):
        return list(map(_masked, found))
    return mask(found) if isinstance(found, str) else found


def from_json(found: dict[str, Any]) -> Document:
    if "error" in found:
        raise ToolError(found["error"])
    passages = tuple(map(Passage.load, found["passages"]))
    links = tuple(Link(**link) for link in found["links"])
    ours = found.get("is_our_report", False)  # which a cached page may lack
    return Document(found["source"], found["title"], passages, links, found["warning"], ours)


def to_json(document: Document) -> str:
    return json.dumps(document, default=vars)


def _worker() -> subprocess.Popen[bytes]:
    with suppress(Empty):
        while (worker := _idle.get_nowait()).poll() is not None:
            _stop(worker)
        return worker
    # Not multiprocessing, which would import the user's main script again. -P keeps a stray
    # csv.py in the current folder from being run.
    start = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); from "
        f"{__name__} import serve; serve()"
    )
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-P", "-c", start],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with suppress(BrokenPipeError), worker:
        pass


@atexit.register
def stop_idle() -> None:
    with suppress(Empty):
        while True:
            _stop(_idle.get_nowait())


def serve() -> None:
    """The worker: one JSON line in, one out, until its parent goes away."""
    from agentrt.sources.formats import read

    with suppress(ValueError, OSError):  # macOS does not enforce this limit
        resource.setrlimit(resource.RLIMIT_AS, (limits.READ_MEMORY, limits.READ_MEMORY))
    gc.set_threshold(100_000)  # a parser makes many small objects, and few cycles
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin.buffer:
        source, name, kind, data, charset, seconds = json.loads(line)
        signal.alarm(seconds)  # with no handler, this kills even a stuck native parser
        try:
            reply = to_json(read(source, name, kind, base64.b64decode(data), charset))
        except ToolError as error:
            reply = json.dumps({"error": str(error)})
        except Exception as error:
            reply = json.dumps({"error": f"it could not be parsed ({describe(error)[:200]})"})
        signal.alarm(0)
        print(reply, file=replies, flush=True)
