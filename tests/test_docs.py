"""The manual's examples run, and what it points to exists."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from agentrt.cli import main
from agentrt.testing import use
from tests.support import generated, library
from tests.support.processes import cli, cli_json

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs/examples"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def obliging(request):
    """Answers whatever the manual's snippets ask."""
    if library.role(request):
        return library.researcher(request)
    if '"title": "Value"' in request.system:
        return ["1042", "1077"]
    if '"title": "Invoice"' in request.system:
        return {"total": 39}
    offered = {tool.name for tool in request.tools}
    if len(request.messages) == 1 and "refund" in offered:
        return use("refund", order="1042", amount=39)
    return "Done."


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_snippets_of_a_page_run_in_order(page, provider, monkeypatch):
    provider.script = obliging
    monkeypatch.setenv("AGENTRT_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-for-tests")
    library.write(Path("manuals"))
    Path("snippets.py").write_text("\n".join(blocks(page, "python")))
    names = runpy.run_path("snippets.py", run_name="__main__")
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        test()
    assert "run" not in names or names["run"].status == "done"
    assert provider.refusals == []


def test_the_shop_example(provider, monkeypatch):
    provider.script = [
        use("look_up", order="1042"),
        use("refund", order="1042", amount=39),
        "Refunded.",
    ]
    monkeypatch.setenv("AGENTRT_BASE_URL", provider.url)
    done = subprocess.run(
        [sys.executable, EXAMPLES / "shop.py"],
        input="y\n",
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.endswith("[y/N] Refunded.\n")
    assert (
        cli_json("start", "Refund order 1042", "--agent", EXAMPLES / "shop.py:agent", status=3)[
            "waiting"
        ][0]["tool"]
        == "refund"
    )


def test_the_brief_example(provider):
    provider.script = lambda request: (
        ["1042", "1077"] if request.system else request.messages[0].text
    )
    assert (
        "packing"
        in cli(
            "start",
            "Late orders",
            "--agent",
            EXAMPLES / "brief.py:brief",
            "--base-url",
            provider.url,
        ).stdout
    )


def test_the_team_example(provider):
    def script(request):
        seller, results = "quotes" in request.system, request.messages[-1].results
        if not results:
            return (
                use("accountant", task="12 at 39, less 15%")
                if seller
                else use("calculate", expression="12 * 39 * 0.85")
            )
        return results[0].text if seller else {"amount": results[0].text, "working": ""}

    provider.script = script
    assert (
        "397.8"
        in cli(
            "start", "Quote", "--agent", EXAMPLES / "team.py:seller", "--base-url", provider.url
        ).stdout
    )


def test_the_generated_parts_are_current():
    assert [path.name for path, text in generated.pages() if path.read_text() != text] == [], (
        "Run: make docs"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_named_tests_exist(page):
    text = page.read_text()
    assert [
        link
        for link in re.findall(r"\]\((?!http)([^)#]+)", text)
        if not (page.parent / link).exists()
    ] == []
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
    for line in re.findall(r"(?m)^agentrt (.*)", "\n".join(blocks(page, "sh")).replace("\\\n", "")):
        name, *words = shlex.split(line, comments=True)
        command = main.commands[name]
        if isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        known = {flag for param in command.params for flag in param.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
