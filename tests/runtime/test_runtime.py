"""What a process keeps between runs: agents by name, model clients and one event loop."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agentrt import (
    Agent,
    Runtime,
    ToolContext,
    assistant,
    list_runs,
    open_run,
    research,
    tool,
    unrecorded,
    workflow,
)
from agentrt.core.errors import UsageError
from agentrt.models import clients
from agentrt.runtime import sync
from agentrt.testing import ScriptedModel, use
from agentrt.threads import stop_signals
from tests.support.machines import one_phase
from tests.support.processes import cli, cli_json, until
from tests.support.shop import scripted

FACTORY = """
from agentrt import Agent, tool
from agentrt.testing import ScriptedModel, use

def make():
    pay = tool(lambda: "paid", name="pay", approval=True)
    return Agent([pay], model=ScriptedModel([use(pay), "Done."]), name="clerk")
"""


def test_a_connection_of_an_async_tool_works_in_a_second_run():
    kept = []

    @tool(idempotent=True)
    async def echo(text: str) -> str:
        async def serve(reader, writer):
            while line := await reader.readline():
                writer.write(line)

        if not kept:
            server = await asyncio.start_server(serve, "127.0.0.1", 0)
            kept.extend([*await asyncio.open_connection(*server.sockets[0].getsockname()), server])
        kept[1].write(f"{text}\n".encode())
        return (await kept[0].readline()).decode().strip()

    machine = one_phase(lambda ctx: ctx.call(echo, text=ctx.goal))
    assert [machine.run(word).output for word in ("one", "two")] == ["one", "two"]


def test_an_async_tool_may_run_another_agent_and_wait_for_it():
    inner = one_phase(lambda ctx: ctx.call(tool(lambda: "inner", name="say")))

    @tool
    async def delegate() -> str:
        return inner.run("go").output

    assert one_phase(lambda ctx: ctx.call(delegate)).run("go").output == "inner"


def test_a_loop_that_waits_for_a_thread_does_not_hold_up_that_threads_run(monkeypatch):
    monkeypatch.setattr(sync, "STUCK_SECONDS", 0.1)
    inner, outputs = one_phase(lambda ctx: ctx.call(tool(lambda: "inner", name="say"))), []

    @tool
    async def delegate() -> None:
        thread = threading.Thread(target=lambda: outputs.append(inner.run("go").output))
        thread.start()
        thread.join()

    assert one_phase(lambda ctx: ctx.call(delegate)).run("go").status == "done"
    assert outputs == ["inner"]


def test_the_loop_outlives_a_run_that_exits():
    async def leave(ctx):
        raise SystemExit(3)

    assert one_phase(leave).run("go").status == "failed"
    assert one_phase(lambda ctx: ctx.sleep(0)).run("go").status == "done"


@pytest.fixture
def connected(provider, monkeypatch):
    """Each model client that is made."""
    made, connect = [], clients.connect
    monkeypatch.setattr(clients, "connect", lambda target: made.append(connect(target)) or made[-1])
    provider.script = lambda request: "Hello."
    return made


def test_runs_share_a_model_client_until_the_environment_changes(provider, connected, monkeypatch):
    for _ in range(3):
        assert Agent().run("Hi", **provider.options).output == "Hello."
    assert len(connected) == 1
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-0123456789")
    Agent().run("Hi", **provider.options)
    assert [model._client.api_key for model in connected] == ["none", "made-up-key-0123456789"]


def test_each_event_loop_has_its_own_client_and_closes_it(provider, connected):
    async def several():
        return await asyncio.gather(*(Agent().arun("Hi", **provider.options) for _ in range(5)))

    outputs = [run.output for _ in range(2) for run in asyncio.run(several())]
    assert outputs == ["Hello."] * 10
    assert [model._client.is_closed() for model in connected] == [True, True]


def test_a_forked_child_leaves_its_parents_client_working(provider, connected):
    assert Agent().run("Hi", **provider.options).output == "Hello."
    if not (child := os.fork()):
        worked = Agent().run("Hi", **provider.options).output == "Hello."
        os._exit(0 if worked and len(connected) == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert Agent().run("Hi", **provider.options).output == "Hello."
    assert len(connected) == 1


def test_a_runtime_resumes_the_agents_that_it_was_given():
    def make():
        pay = tool(lambda: "paid", name="pay", approval=True)
        return Agent([pay], model=scripted(use(pay)), name="clerk")

    Runtime([make()], runs_dir="elsewhere").run("clerk", "Pay", id="r").approve()
    with pytest.raises(UsageError, match="where the code of its agent, clerk, is"):
        open_run("r", runs_dir="elsewhere").resume()
    assert Runtime([make()], runs_dir="elsewhere").resume("r").status == "done"
    with pytest.raises(UsageError, match="both called clerk"):
        Runtime([make(), make()])


def test_the_command_line_takes_a_function_that_makes_the_agent():
    Path("app.py").write_text(FACTORY)
    cli("start", "Pay", "--id", "r", "--agent", "app.py:make", status=3)
    cli("approve", "r")
    assert cli_json("resume", "r")["output"] == "Done."


def test_an_agent_from_another_modules_factory_is_found_by_its_variable(monkeypatch):
    Path("factories.py").write_text(FACTORY)
    Path("app.py").write_text("from factories import make\nclerk = make()")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(__import__("sys").modules, "app", raising=False)
    __import__("app").clerk.run("Pay", id="r").approve()
    assert cli_json("resume", "r")["output"] == "Done."


def test_a_setting_of_another_agent_is_refused_unless_it_is_off():
    with pytest.raises(UsageError, match="`review_plan=` has no effect on assistant"):
        assistant.run("Hi", review_plan=True)
    with pytest.raises(UsageError, match="no option called wbe"):
        research.run("Hi", wbe=False)
    assert one_phase(lambda ctx: ctx.sleep(0)).run("Hi", shell=False).status == "done"


def test_help_groups_the_options_by_agent():
    groups = {part.partition("\n")[0]: part for part in cli("start", "--help").stdout.split("\n\n")}
    assert "--max-tasks" in groups["For research:"]
    assert "--shell" in groups["For the assistant:"]
    assert "--budget" in groups["For every agent:"]


def test_what_a_server_refuses_one_run_is_still_asked_for_by_the_next(provider):
    provider.script = lambda request: "Hello."
    refusals = iter([(400, "invalid_request_error", "thinking.type: Input should be 'adaptive'")])
    provider.fault = lambda request: next(refusals, None)
    for _ in range(2):
        assert Agent().run("Hi", **provider.options).output == "Hello."
    assert ["thinking" in body for body in provider.bodies[-2:]] == [False, True]


def test_runs_inside_threads_inside_runs_do_not_run_out_of_threads():
    @tool(idempotent=True)
    async def leaf() -> int:
        return await asyncio.to_thread(lambda: 1)

    everyone, inner = threading.Barrier(40), one_phase(lambda ctx: ctx.call(leaf))

    @tool(idempotent=True, timeout=60)
    async def branch() -> int:
        return await asyncio.to_thread(lambda: (everyone.wait(30), inner.run("go").output)[1])

    outer = one_phase(lambda ctx: ctx.gather(ctx.call(branch) for _ in range(40)))
    assert sum(outer.run("go", max_parallel=40).output) == 40


def test_a_side_effect_on_a_connection_of_another_loop_is_in_doubt():
    async def pending():
        return asyncio.get_running_loop().create_future()

    reply = asyncio.run(pending())

    @tool
    async def pay() -> None:
        await reply

    run = one_phase(lambda ctx: ctx.attempt(pay, {})).run("go")
    assert [waiting.reason for waiting in run.waiting] == ["in_doubt"]


def test_ctrl_c_stops_a_run_that_blocks_a_running_loop():
    paid = []

    async def payments(ctx):
        with unrecorded():
            os.kill(os.getpid(), signal.SIGINT)
            until(stop_signals.get)
        await ctx.call(tool(lambda: paid.append(1), name="pay"))

    async def main():
        one_phase(payments).run("go", id="r")

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    assert (paid, open_run("r").status) == ([], "interrupted")


def test_a_factory_may_be_cached_and_run_a_loop_and_its_spec_is_stored():
    cached = "import asyncio, functools\n@functools.cache\ndef lazy():\n"
    Path("app.py").write_text(f"{FACTORY}{cached}    return asyncio.run(asyncio.sleep(0, make()))")
    Runtime().run("app.py:lazy", "Pay", id="r").approve()
    assert cli_json("resume", "r")["output"] == "Done."


def test_a_stored_setting_is_not_dropped_by_an_agent_that_lacks_it():
    pay = tool(lambda: "paid", name="pay", approval=True)
    Agent([pay], model=scripted(use(pay))).run("Pay", id="r", check="true")
    with pytest.raises(UsageError, match="`check=` has no effect on research"):
        open_run("r").resume(agent="research")


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("AGENTRT_BUDGET", "plenty")
    with pytest.raises(UsageError, match=r"^AGENTRT_BUDGET: "):
        Agent().run("Hi")


def test_all_runs_are_listed_unless_a_limit_is_given():
    machine = one_phase(lambda ctx: ctx.now())
    for _ in range(51):
        machine.run("go")
    assert (len(list_runs()), len(list_runs(2))) == (51, 2)


def test_a_typed_goal_has_the_limits_of_text():
    @workflow
    async def count(words: list[str], ctx) -> int:
        return len(words)

    assert count.run(["word"] * 25_000).output == 25_000
    with pytest.raises(UsageError, match="100,004 characters"):
        count.run(["word"] * 25_001)


def test_a_script_with_no_suffix_resumes_its_own_run():
    Path("shop").write_text(
        "from agentrt import open_run, workflow\n"
        "@workflow\n"
        "async def ask(goal, ctx): return await ctx.ask('Well?', proposal='Yes.')\n"
        "if __name__ == '__main__': print(open_run(ask.run('go').id).approve().resume().output)"
    )
    assert subprocess.check_output([sys.executable, "shop"], text=True) == "Yes.\n"


@pytest.mark.parametrize("holder", ["agent", "runtime"])
def test_a_run_that_was_given_deps_never_takes_default_ones(holder):
    @tool(approval=True)
    def whose(context: ToolContext[str]) -> str:
        return context.deps

    deps = {holder: "the house"}
    agent = Agent(
        [whose],
        name="a",
        deps=deps.get("agent"),
        model=ScriptedModel(
            lambda request: r[0].text if (r := request.messages[-1].results) else use(whose)
        ),
    )
    runtime = Runtime([agent], deps=deps.get("runtime"))
    run = runtime.run(agent, "go", deps="Ann").approve()
    with pytest.raises(UsageError, match="was given its own deps="):
        runtime.resume(run.id)
    assert runtime.resume(run.id, deps="Ann").output == "Ann"
