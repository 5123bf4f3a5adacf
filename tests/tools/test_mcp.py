import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentrt import Agent, Mcp
from agentrt.core.errors import UsageError
from agentrt.testing import use
from tests.support.machines import stored_bytes
from tests.support.processes import cli, cli_json, kill, spawn, until
from tests.support.servers import free_port
from tests.support.shop import scripted

ODD = str(Path(__file__).parents[1] / "support/mcp_server.py")


def agent(*turns, **server):
    config = {"command": sys.executable, "args": [ODD]} if "url" not in server else {}
    return Agent([Mcp({"mcpServers": {"odd": config | server}})], model=scripted(*turns))


def test_the_real_time_server():
    call = use(
        "odd__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"
    )
    run = agent(call, args=["-m", "mcp_server_time"], autoApprove=True).run("go")
    assert "21:00" in run.output and run.replay() is None


def test_a_commit_made_before_a_kill_is_not_made_twice(provider, tmp_path):
    def git(*arguments):
        return subprocess.run(
            ["git", "-C", "repo", *arguments], check=True, capture_output=True, text=True
        ).stdout

    (repo := tmp_path / "repo").mkdir()
    for command in (
        "init",
        "config user.name T",
        "config user.email t@example.org",
        "commit --allow-empty -m first",
    ):
        git(*command.split())
    (repo / "a").write_text("a")
    # The hook holds the server between making the commit and answering.
    (hook := repo / ".git/hooks/post-commit").write_text(
        "#!/bin/sh\ntouch ../committed\nwhile [ ! -e ../go ]; do sleep 0.05; done\n"
    )
    hook.chmod(0o755)
    server = {
        "command": sys.executable,
        "args": ["-m", "mcp_server_git"],
        "autoApprove": ["git_add", "git_commit"],
    }
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"git": server}}))
    provider.script = [
        use("git__git_add", repo_path=str(repo), files=["a"]),
        use("git__git_commit", repo_path=str(repo), message="second"),
        "Done.",
    ]
    process = spawn(
        "start", "Commit.", "--agent", "assistant", "--mcp", "mcp.json", "--base-url", provider.url
    )
    until(Path("committed").exists)
    kill(process)
    Path("go").touch()
    (waiting,) = cli_json("resume", "last", status=3)["waiting"]
    assert (waiting["reason"], waiting["tool"]) == ("in_doubt", "git__git_commit")
    cli("resolve", "last", waiting["call"], "--result", "Committed.")
    assert (cli("resume", "last").stdout, git("log", "--format=%s")) == (
        "Done.\n",
        "second\nfirst\n",
    )


def test_hints_are_only_claims_and_secrets_are_not_stored():
    run = agent(use("odd__reveal"), env={"ODD_TOKEN": "odd-7f3a9c1e55"}).run("go")
    assert (run.waiting[0].reason, run.calls[-1].idempotent) == ("approval", 0)
    assert run.approve().resume().output == "The token is [redacted:$ODD_TOKEN]"
    assert b"odd-7f3a9c1e55" not in stored_bytes()


@pytest.mark.parametrize("name", ["die", "hang"])
def test_a_dead_or_silent_server_gives_a_clear_result(name):
    options = {"autoApprove": True, "timeout": 5 if name == "hang" else 60}
    run = agent(use(f"odd__{name}"), **options).run("go")
    assert run.waiting[0].reason == "in_doubt" and "'odd' gave no result" in run.waiting[0].detail
    failed, next_call = (
        agent(use(f"odd__{name}"), use("odd__reveal"), idempotent=True, **options)
        .run("go")
        .output.split(" | ")
    )
    assert "gave no result" in failed and next_call == "The token is None"


def test_a_server_that_cannot_start_stops_the_run_with_its_last_words():
    run = agent(args=["-c", "raise SystemExit('no such repository')"]).run("go")
    assert run.status == "failed" and "no such repository" in run.error


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_over_http(transport, path):
    port = free_port()
    server = subprocess.Popen(
        [sys.executable, ODD, str(port), transport],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listening)
        assert (
            agent(use("odd__reveal"), url=f"http://127.0.0.1:{port}/{path}", autoApprove=True)
            .run("go")
            .output
            == "The token is None"
        )
    finally:
        kill(server)


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"mcpServers": {"a": {}}}', '{"mcpServers": {"a": {"command": "${UNSET_NAME}"}}}'],
)
def test_a_bad_configuration_is_refused_at_once(text):
    Path("mcp.json").write_text(text)
    with pytest.raises(UsageError):
        Agent(model=scripted()).run("go", mcp="mcp.json")
