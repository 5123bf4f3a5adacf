import json
import subprocess
import sys
from pathlib import Path


def test_a_short_chaos_run():
    done = subprocess.run(
        [sys.executable, "-m", "tests.crash.chaos", "30"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    verdict = json.loads(done.stdout)
    assert verdict["kills"] >= 30
    assert min(verdict[what] for what in ("folder reads", "forked children", "outside reads")) > 0
