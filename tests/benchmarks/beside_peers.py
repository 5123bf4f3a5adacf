"""The workloads that the peers run too. Contenders take turns, so that noise falls on all alike."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from tests.benchmarks.contenders import CONFIGS
from tests.benchmarks.trial import PAYLOAD

STEPS, PROCESSES, STEPS_EACH, CONCURRENT_STEPS = 1000, 8, 250, 10
PATIENCE = 240  # seconds for one trial


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def command(*arguments):
    return [sys.executable, "-m", "tests.benchmarks.trial", *map(str, arguments)]


def trial(*arguments, prefix=()):
    done = subprocess.run(
        [*prefix, *command(*arguments)], capture_output=True, text=True, timeout=PATIENCE
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1])
    return json.loads(done.stdout.splitlines()[-1])


def size(folder):
    (path,) = folder.glob("*db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.stat().st_size


def steps(name):
    with scratch() as folder:
        found = trial("steps", name, folder, STEPS)
        return {
            "cpu": found["cpu"],
            "file": size(folder) / STEPS / PAYLOAD,
            "curve": found["curve"],
        }


def syncs(name):
    if not shutil.which("strace"):
        return {}
    with scratch() as folder:
        log = folder / "strace"
        trial(
            "steps",
            name,
            folder,
            STEPS,
            prefix=["strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", log],
        )
        return {"syncs": len(re.findall(r"sync\(", log.read_text())) / STEPS}


def resume(name):
    with scratch() as folder:
        trial("crash", name, folder, STEPS)
        return {"resume": trial("resume", name, folder, STEPS)["seconds"]}


def concurrent(name):
    if name in ("agentrt", "Bare SQLite"):  # this work is async
        return {}
    with scratch() as folder:
        try:
            return trial("many", name, folder, CONCURRENT_STEPS)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            print(f"  {name} failed: {str(error)[:200]}", file=sys.stderr)
            return {}


def processes(name):
    with scratch() as folder:
        trial("steps", name, folder, 1, "schema")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started = [
            subprocess.Popen(
                command("together", name, folder, STEPS_EACH, f"p{n}"), text=True, **pipes
            )
            for n in range(PROCESSES)
        ]
        for process in started:
            process.stdout.readline()
        for process in started:
            print(file=process.stdin, flush=True)
        # DBOS's processes sometimes wait for each other for ever. Those count as failed.
        watchdog = threading.Timer(PATIENCE / 2, lambda: [process.kill() for process in started])
        watchdog.start()
        outputs = [process.communicate()[0] for process in started]
        watchdog.cancel()
        ended = [
            json.loads(output.splitlines()[-1])
            for output, p in zip(outputs, started, strict=True)
            if not p.returncode
        ]
        if not ended:
            return {"shared": 0, "errors": PROCESSES}
        seconds = max(one["last"] for one in ended) - min(one["first"] for one in ended)
        return {"shared": len(ended) * STEPS_EACH / seconds, "errors": PROCESSES - len(ended)}


def measure(rounds):
    """The median of each figure, for each contender."""
    samples = {name: {} for name in CONFIGS}
    for work in (steps, syncs, resume, concurrent, processes):
        for turn in range(1 if work in (syncs, concurrent) else rounds):
            print(f"{work.__name__}, round {turn + 1}", file=sys.stderr)
            for name in CONFIGS:
                for figure, value in work(name).items():
                    samples[name].setdefault(figure, []).append(value)
    combine = {"curve": lambda curves: list(map(median, zip(*curves, strict=True))), "errors": sum}
    return {
        name: {figure: combine.get(figure, median)(values) for figure, values in found.items()}
        for name, found in samples.items()
    }
