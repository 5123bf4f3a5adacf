import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import kill, spawn

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        opened, errors = (
            playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(),
            [],
        )
        opened.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=30_000)
        yield opened
        assert errors == []


@pytest.fixture
def ui(database):
    server = spawn("ui")
    yield server.stdout.readline().split()[1]
    kill(server)
