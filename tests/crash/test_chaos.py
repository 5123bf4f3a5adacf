import json
import subprocess
import sys
from pathlib import Path

import pytest


def chaos(module, times=30):
    done = subprocess.run(
        [sys.executable, "-m", f"tests.crash.{module}", str(times)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_short_chaos_run():
    verdict = chaos("chaos")
    assert verdict["kills"] >= 30
    assert min(verdict[what] for what in ("folder reads", "forked children", "outside reads")) > 0


def test_killed_workers_lose_no_run_or_message():
    assert chaos("chaos_workers")["takeovers after a crash"] >= 20


@pytest.mark.servers
def test_restarts_of_postgresql_repeat_no_payment():
    verdict = chaos("chaos_postgres", 3)
    assert min(verdict["payments in flight at a restart"], verdict["found by recover"]) > 0
