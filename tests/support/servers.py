"""Real PostgreSQL and Temporal servers on loopback. A missing one fails the test; none is
skipped."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import until

PASSWORD = "made-up-password-71"


def free_port():
    """A closed connection lingers on it for a minute, so that no other test is handed it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(address := probe.getsockname()):
            probe.accept()[0].close()
        return address[1]


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    assert found, f"{name} is not installed. See docs/development.md."
    return found


class Postgres:
    def __enter__(self):
        self._bin = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
        self._folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
            shutil.chown(self._folder / "password", self._user)
        self._run(
            "initdb",
            "-U",
            "agentrt",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
        )
        self._control("start")
        return self

    def __exit__(self, *_):
        self._run("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(self._folder)

    def restart(self):
        self._control("restart", "-m", "immediate")  # as in a crash

    def new_database(self, encoding="UTF8"):
        import psycopg

        url, name = (
            f"postgresql://agentrt:{PASSWORD}@127.0.0.1:{self.port}/",
            f"t{secrets.token_hex(4)}",
        )
        with psycopg.connect(url + "postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' ENCODING {encoding}")
        return url + name

    def _control(self, *command):
        self._run(
            "pg_ctl", *command, "-w", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k '' -N 300"
        )

    def _run(self, name, *arguments):
        subprocess.run(
            [self._bin / name, "-D", self._folder / "data", *arguments],
            cwd=self._folder,
            user=self._user,
            check=True,
            capture_output=True,
        )


class Temporal:
    def __enter__(self):
        self._folder, self.port = tempfile.mkdtemp(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._program = program("temporal", Path(__file__).parents[2] / ".venv-temporal/bin")
        self._start()
        return self

    def __exit__(self, *_):
        self._stop()
        shutil.rmtree(self._folder)

    def restart(self):
        self._stop()
        self._start()

    def command(self, *arguments):
        return subprocess.run(
            [self._program, *arguments, "--address", self.address], capture_output=True, text=True
        )

    def _start(self):
        self._process = subprocess.Popen(
            [
                self._program,
                "server",
                "start-dev",
                "--headless",
                "--ip",
                "127.0.0.1",
                "--port",
                str(self.port),
                "--db-filename",
                f"{self._folder}/temporal.db",
            ],
            env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(lambda: self.command("workflow", "count").returncode == 0)

    def _stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server
