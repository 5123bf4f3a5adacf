import json
import subprocess
import sys
import time

AGENTRT = [sys.executable, "-m", "agentrt"]


def cli(*arguments, status=0, **options):
    """Run the real command, and check how it exits."""
    done = subprocess.run(
        [*AGENTRT, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=180,
        stdin=subprocess.DEVNULL,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def spawn(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*AGENTRT, *map(str, arguments)], text=True, **pipes | options)


def kill(process):
    process.kill()
    process.communicate()


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
