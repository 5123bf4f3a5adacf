import os
import time

import pytest
from hypothesis import HealthCheck, settings
from tenacity import wait_none

from agentrt import retries
from agentrt.sources import fetch
from tests.support import library
from tests.support.provider import Provider
from tests.support.servers import postgres, temporal  # noqa: F401
from tests.support.site import Site

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """No test sees this machine's credentials or settings, or waits out a backoff."""
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("live"):
        return
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "OPENAI_", "AGENTRT_", "OTEL_", "TEMPORAL_")
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (tmp_path / ".config").mkdir()
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / ".config"))
    monkeypatch.setattr(retries, "backoff", wait_none())
    monkeypatch.setattr(fetch, "SECONDS_APART", 0)


@pytest.fixture
def skip_time(monkeypatch):
    """Moves the clock ahead, so that a deadline passes when the test says and no sooner."""
    real, skipped = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(skipped))
    return skipped.append


@pytest.fixture
def provider():
    with Provider(library.researcher) as server:
        yield server


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def docs(tmp_path):
    return library.write(tmp_path / "library")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def database(request, monkeypatch):
    """Runs the test once on each store. Its value is the database's address, if it has one."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else ""
    monkeypatch.setenv("AGENTRT_DATABASE_URL", url)
    return url


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI must skip nothing: {report.longrepr}"
    return report
