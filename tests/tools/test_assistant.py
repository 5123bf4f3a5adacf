import os
from dataclasses import replace
from pathlib import Path

import pytest

from agentrt import Agent, ToolError, assistant
from agentrt.testing import ScriptedModel, flaky, use
from agentrt.tools import compute, files, writing
from tests.support.processes import cli, cli_json
from tests.support.shop import scripted

TABLE = "| Tower | Height |\n|---|---|\n| Orla | 47 |\n"


def results(*turns, **options):
    return assistant.run("go", model=scripted(*turns), **options).output.split(" | ")


def persistent(*calls):
    """Makes each call until it works, and answers with the last result."""

    def script(request):
        good = [r.text for m in request.messages for r in m.results if not r.failed]
        return calls[len(good)] if len(good) < len(calls) else good[-1]

    return script


def test_compound_interest_through_the_cli(provider):
    provider.script = persistent(
        use("calculate", expression="round(10000 * (1 + 0.05 / 12) ^ (12 * 10), 2)")
    )
    assert (
        cli("start", "Interest?", "--agent", "assistant", "--base-url", provider.url).stdout
        == "16470.09\n"
    )


def test_search_save_and_read_back_through_the_cli_while_search_fails(provider, site):
    url, working = site.article("/orla", "Orla", "Orla is 47 metres tall."), site.pages["/search"]
    site.pages["/search"] = lambda request: (
        request.send(status=500) if site.visits("/search") == 1 else working(request)
    )
    provider.script = persistent(
        use("search_web", query="orla"),
        use("read_page", url=url),
        use("write_file", path="out/table.md", content=TABLE),
        use("read_file", path="out/table.md"),
    )
    run = cli_json(
        "start",
        "Compare.",
        "--agent",
        "assistant",
        "--base-url",
        provider.url,
        "--searxng",
        site.url,
        "--allow-host",
        site.host,
    )
    assert (
        run["output"] == TABLE.strip()
        and Path("runs", run["run_id"], "workspace/out/table.md").read_text() == TABLE
    )


@pytest.mark.parametrize("seed", range(5))
def test_it_finishes_when_tools_fail_30_percent_of_the_time(seed):
    tools = [
        flaky(tool, 0.3, seed=seed)
        for tool in (
            compute.calculate,
            replace(writing.write_file, approval=False),
            files.read_file,
        )
    ]
    calls = [use("calculate", expression=f"{n} * 2") for n in range(8)] + [
        use("write_file", path="a", content="42"),
        use("read_file", path="a"),
    ]
    run = Agent(tools, model=ScriptedModel(persistent(*calls)), max_turns=50).run("go")
    assert run.output == "42" and any(call.status == "failed" for call in run.calls)


@pytest.mark.parametrize(
    "expression",
    [
        "__import__('os')",
        "().__class__",
        "9**9**9",
        "1/0",
        "'a'*9",
        "1,000",
        "(" * 900,
        "10**2000*10**2000",
    ],
)
def test_the_calculator_refuses(expression):
    with pytest.raises(ToolError):
        compute.calculate(expression)


def test_the_time_in_any_zone():
    assert "+09:00" in compute.current_time("tokyo")
    with pytest.raises(ToolError, match="Europe/Paris"):
        compute.current_time("Europe/Pariss")


def test_python_runs_in_a_sandbox(monkeypatch):
    monkeypatch.setattr(compute, "PYTHON_SECONDS", 0.3)
    assert compute.run_python("print('hi')\nsum(range(5))") == "hi\n10"
    for code in (
        "open('/etc/hostname').read()",
        "import os\nos.environ['PATH']",
        "import socket",
        "while True: pass",
        "x = 'a' * 10**9",
    ):
        with pytest.raises(ToolError):
            compute.run_python(code)


def test_files_are_confined(docs, tmp_path):
    (tmp_path / "secret.txt").write_text("outside")
    (docs / ".env").write_text("outside")
    (docs / "link.txt").symlink_to(tmp_path / "secret.txt")
    (docs / "up").symlink_to(tmp_path)
    paths = [
        "../secret.txt",
        str(tmp_path / "secret.txt"),
        "link.txt",
        "up/secret.txt",
        ".env",
        "prod.env",
        "runs/agentrt.db",
    ]
    *refused, search = results(
        [*(use("read_file", path=path) for path in paths), use("search_files", text="outside")],
        workspace=docs,
        runs_dir=docs / "runs",
    )
    assert (
        all("outside the workspace" in text or "closed to tools" in text for text in refused)
        and search == "No line matches."
    )
    run = assistant.run(
        "go", model=scripted(use("write_file", path="up/new.txt", content="x")), workspace=docs
    )
    assert (
        "outside the workspace" in run.approve().resume().output
        and not (tmp_path / "new.txt").exists()
    )


def test_listing_searching_ranges_and_near_names(docs):
    calls = [
        use("list_files"),
        use("search_files", text="METRES"),
        use("read_file", path="orla.md", first_line=3, lines=1),
        use("read_file", path="orla.txt"),
    ]
    listing, search, part, miss = results(calls, workspace=docs)
    assert (
        "vesk.html" in listing
        and search.startswith("orla.md:5:")
        and part == "## Height\n[Lines 3 to 3 of 5.]"
        and "Near names: orla.md" in miss
    )


def test_a_file_can_be_read_again_after_writing_it():
    turns = [
        call
        for text in "aba"
        for call in (use("write_file", path="f", content=text), use("read_file", path="f"))
    ]
    assert [text for text in results(*turns) if len(text) == 1] == ["a", "b", "a"]


def test_writing_in_a_workspace_shows_the_diff_and_keeps_the_old_content(docs):
    before = (docs / "ferries.txt").read_text()
    os.chmod(docs / "ferries.txt", 0o750)
    run = assistant.run(
        "go",
        model=scripted(use("write_file", path="ferries.txt", content="None today.\n")),
        workspace=docs,
    )
    assert "-Ferries leave" in run.waiting[0].detail and "+None today." in run.waiting[0].detail
    assert (docs / "ferries.txt").read_text() == before
    run.approve().resume()
    assert ((docs / "ferries.txt").read_text(), (docs / "ferries.txt").stat().st_mode & 0o777) == (
        "None today.\n",
        0o750,
    )
    run.delete()
    assert [file.read_text() for file in Path("runs").rglob("ferries.txt")] == [before]


def test_which_tools_are_offered(docs):
    def offered(**options):
        return {
            tool["name"]
            for tool in assistant.run("go", model=ScriptedModel(["Hi."]), **options).state()[
                "tools"
            ]
        } & {"read_page", "search_web", "run_shell"}

    assert offered() == offered(workspace=docs, web=True) == {"read_page", "search_web"}
    assert (offered(workspace=docs), offered(workspace=docs, shell=True)) == (set(), {"run_shell"})


def test_the_shell_always_needs_approval():
    run = assistant.run(
        "go", model=scripted(*[use("run_shell", command="echo hi; exit 3")] * 2), shell=True
    )
    assert run.waiting[0].detail == "$ echo hi; exit 3"
    assert (
        run.approve()
        .resume()
        .deny()
        .resume()
        .output.startswith("hi\n\n[Exit status 3.] | The user denied")
    )


def write(docs, path, content):
    return assistant.run(
        "go", model=scripted(use("write_file", path=path, content=content)), workspace=docs
    ).approve()


def test_an_approval_does_not_cover_edits_made_since(docs):
    run = write(docs, "ferries.txt", "None today.")
    (docs / "ferries.txt").write_text("My own edit.")
    assert "has changed since it was approved" in run.resume().waiting[0].detail
    assert "-My own edit." in run.waiting[0].detail
    assert (docs / "ferries.txt").read_text() == "My own edit."


def test_a_write_keeps_the_encoding_and_line_ends_and_spares_documents(docs):
    old = "Le café est fermé à côté de l'église.\r\n"
    (docs / "a.txt").write_bytes(old.encode("cp1252"))
    (docs / "a.docx").write_bytes(b"PK")
    write(docs, "a.txt", old.strip() + "\nÉté.\n").resume()
    assert (docs / "a.txt").read_bytes() == f"{old}Été.\r\n".encode("cp1252")
    assert "not a text file" in write(docs, "a.docx", "Text.").resume().output
