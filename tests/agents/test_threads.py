import asyncio
import random
import threading
from pathlib import Path

import pytest

from agentrt import (
    Agent,
    AgentrtError,
    Runtime,
    ToolContext,
    import_run,
    list_runs,
    open_run,
    research,
    tool,
)
from agentrt.core.errors import Outage
from agentrt.database import close_all
from agentrt.store.statements import Commit
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support import library, shop
from tests.support.machines import SHOP, one_phase
from tests.support.processes import cli, cli_json, kill, spawn, until


def recite(request):
    """Acts on "TOOL ARGUMENT", and otherwise says all that the user has said."""
    match request.messages[-1].text.split():
        case ["email", to]:
            return use("email", to=to)
        case ["refund", order]:
            return use("refund", order=order)
    return " / ".join(m.text for m in request.messages if m.role == "user" and m.text)


def reciter(**options):
    return Agent(shop.TOOLS, name="reciter", model=ScriptedModel(recite, **options))


def test_a_thread_goes_on_by_its_name_or_by_any_of_its_runs(database):
    agent = reciter()
    first = agent.run("a", tags={"user": "ann"})
    assert agent.run("b", thread=first.id).output == "a / b"
    assert agent.run("c", thread=open_run("last").id).output == "a / b / c"
    assert [agent.run(goal, thread="last").output for goal in "de"] == ["d", "d / e"]
    last = agent.run("d", thread=first.id)
    assert (last.output, last.thread, last.tags) == ("a / b / c / d", first.id, {"user": "ann"})
    assert [agent.run(goal, thread="other").output for goal in "xy"] == ["x", "x / y"]
    assert [run.goal for run in list_runs(thread=first.id)] == list("dcba")


def test_a_later_run_stands_alone_in_a_fork_an_export_and_after_a_delete():
    agent = reciter()
    first, second = (agent.run(goal, thread="t") for goal in ("a" * 5000, "b"))
    second.export("b.json")
    first.delete()
    assert second.fork(0).resume().output == import_run("b.json", id="copy").output == second.output
    assert (second.replay(), open_run("copy").replay(agent)) == (None, None)
    assert agent.run("c", thread="t").output == f"{second.output} / c"


@pytest.mark.parametrize("with_worker", [False, True])
def test_messages_that_come_at_once_are_answered_in_order(database, with_worker):
    agent = reciter(latency=0.05)

    async def at_once():
        if not with_worker:
            return await asyncio.gather(*(agent.arun(goal, thread="t") for goal in "abcde"))
        async with Runtime([agent]) as runtime:
            runs = await asyncio.gather(*(runtime.start(agent, g, thread="t") for g in "abcde"))
            return [await run.wait(60) for run in runs]

    runs = sorted(asyncio.run(at_once()), key=lambda run: run.record.turn)
    assert [run.output for run in runs] == [
        " / ".join(r.goal for r in runs[: n + 1]) for n in range(5)
    ]


def test_a_message_waits_behind_an_approval():
    agent = reciter()
    first, second = (agent.run(goal, thread="t") for goal in ("refund 7", "b"))
    assert [(one.reason, one.detail) for one in second.waiting] == [("thread", first.id)]
    with pytest.raises(AgentrtError, match="follows"):
        first.delete()
    first.approve()
    assert second.resume().output == "refund 7 / b"
    assert shop.ledger() == ["refund 7"]


def test_the_same_effect_in_a_later_message_is_made_again():
    agent = reciter()
    assert [agent.run("email a", thread="t").status for _ in range(2)] == ["done"] * 2
    assert shop.ledger() == ["email a"] * 2


def test_after_a_cancel_the_request_is_valid_and_says_what_happened(provider):
    both = [use("email", to="a"), use("refund", order="7")]
    provider.script = lambda request: both if request.messages[-1].text == "b" else recite(request)
    shop.clerk.run("a", thread="t", **provider.options)
    shop.clerk.run("b", thread="t", **provider.options).cancel()
    told = shop.clerk.run("c", thread="t", **provider.options).output
    assert told.startswith("a / b / [Your work on that was stopped")
    assert 'email {"to": "a"} was done' in told
    assert 'refund {"order": "7"} was not done' in told
    assert provider.refusals == []


def test_a_thread_moves_on_from_a_failure_and_finishes_what_a_kill_left():
    failed = reciter().run("a", thread="t", model=ScriptedModel([Outage("Down.")]))
    assert reciter().run("b", thread="t").output.startswith("a / [Your work")
    assert failed.refresh().status == "cancelled"
    Path("hold-ship").touch()
    process = spawn("start", "go", "--agent", f"{SHOP}:shipper", "--thread", "s", "--id", "killed")
    until(shop.ledger)
    kill(process)
    assert cli_json("start", "more", "--thread", "last")["thread"] == "s"
    assert (open_run("killed").status, shop.ledger()) == ("done", ["ship 7"])


@pytest.mark.parametrize(
    "changed",
    [
        Agent(shop.TOOLS, "Be brief."),
        Agent([shop.ship]),
        Agent(),
        Agent(shop.TOOLS, model="openai:local"),
    ],
    ids=["instructions", "tools", "no tools", "model"],
)
def test_a_change_applies_to_the_next_message(provider, changed):
    provider.script = recite
    for agent, goal in ((shop.clerk, "email a"), (changed, "b"), (shop.clerk, "c")):
        run = agent.run(goal, thread="t", **provider.options)
    assert (run.output.split(" / ")[-2:], provider.refusals) == (["b", "c"], [])
    assert provider.requests[2].system == changed._base.instructions


def test_200_messages_stay_valid_cached_and_small(provider):
    dice, sizes, said = random.Random(1), [], 0

    def words(count):
        return " ".join(f"{dice.random():.6f}" for _ in range(count))

    def script(request):
        if "carry on from your notes" in request.system:
            return f"Notes: {words(100)}"
        return use("email", to="a") if request.messages[-1].text.endswith("!") else words(100)

    provider.script = script
    for number in range(200):
        agent = Agent(shop.TOOLS, "Be brief." if number < 130 else "Be kind.", name="chat")
        goal = words(100) + "!" * (number % 10 == 0)
        run = agent.run(goal, thread="t", context_window=50_000, **provider.options)
        said += len(goal) + len(run.output)
        if number in (99, 199):
            close_all()
            sizes.append(Path("runs/agentrt.db").stat().st_size)
    read = provider.usage["cache_read_input_tokens"]
    assert provider.refusals == []
    assert sum("carry on from your notes" in one.system for one in provider.requests) >= 2
    assert read / (provider.usage.total() - provider.usage["output_tokens"]) > 0.8
    assert sizes[1] < 2.2 * sizes[0]
    assert sizes[1] < 10 * said


def test_any_machine_can_be_followed_up_and_documents_keep_a_thread_off_the_web(docs):
    first = research.run(library.QUESTION, docs=docs, model=ScriptedModel(library.researcher))
    second = research.run("And Vesk?", thread=first.id, model="none")
    assert (second.settings.docs, second.settings.web) == (first.settings.docs, False)
    assert "47 metres" in second.state()["earlier"]
    quoter = Agent(model=ScriptedModel(lambda request: request.messages[-2].text))
    assert quoter.run("Say it again.", thread=first.id).output == second.output

    async def ask(ctx):
        return [run.goal for run in await ctx.earlier()][1:]

    assert one_phase(ask).run("?", thread=open_run("last").id).output == [
        "And Vesk?",
        "Say it again.",
    ]


def test_a_message_reaches_a_working_agent_at_its_next_turn(database):
    def steer():
        until(shop.ledger)
        open_run("r").send("and hurry")
        Path("hold-a").unlink()

    Path("hold-a").touch()
    (thread := threading.Thread(target=steer)).start()
    run = reciter().run("email a", id="r")
    thread.join()
    assert (run.output, run.replay()) == ("email a / and hurry", None)
    assert len([call for call in run.calls if call.kind == "model"]) == 2
    assert "hears" in cli("inspect", "r", "--html", "r.html").stderr + cli("inspect", "r").stdout


def test_a_message_that_comes_at_any_moment_is_answered_or_refused(monkeypatch):
    agent, store = reciter(), reciter().run("first").store
    write, outcomes = store.write, []
    for moment in range(2, 6):
        commits = []

        def sending_first(job, moment=moment, commits=commits, **how):
            if isinstance(job, Commit) and len(commits.append(job) or commits) == moment - 1:
                open_run(job.id).send("more")
            return write(job, **how)

        monkeypatch.setattr(store, "write", sending_first)
        outcomes.append(agent.run("email a").output)
    assert outcomes == ["email a / more"] * 4


def test_a_thread_survives_a_crash_anywhere():
    sent = []
    email = tool(lambda to: sent.append(to), name="email")
    agent = Agent(
        [email],
        model=ScriptedModel(lambda r: "Done." if r.messages[-1].results else use("email", to="a")),
    )
    report = crash_everywhere(agent, "go", thread="t", reset=sent.clear, effects=lambda: sent)
    assert (report.problems, report.crashes > 10) == ([], True)


@tool
async def whoami(context: ToolContext[str]) -> str:
    await asyncio.sleep(0.05)
    return context.deps


@tool(approval=True)
def sign(context: ToolContext[str]) -> str:
    return shop.act("", f"signed as {context.deps}")


def acting(request):
    last = request.messages[-1]
    return last.results[0].text if last.results else use(last.text)


def test_no_run_gets_the_deps_of_another_message():
    agent, users = Agent([whoami, sign], model=ScriptedModel(acting)), ["ann", "bo", "cy", "di"]

    async def at_once():
        return await asyncio.gather(*(agent.arun("whoami", thread="t", deps=n) for n in users))

    assert [run.output for run in asyncio.run(at_once())] == users
    anns = agent.run("sign", thread="t", deps="ann").approve()
    boss = agent.run("whoami", thread="t", deps="boss")
    assert (boss.waiting[0].detail, shop.ledger()) == (anns.id, [])
    assert (anns.resume().output, boss.resume().output) == ("did signed as ann", "boss")


def test_queued_messages_go_on_past_one_that_is_stopped_or_fails():
    def script(request):
        return Outage("Down.") if request.messages[-1].text == "b" else recite(request)

    class Stalling(ScriptedModel):
        async def complete(self, request):
            await asyncio.sleep(3600 * (request.messages[-1].text == "email a"))
            return await super().complete(request)

    agent = Agent(shop.TOOLS, model=Stalling(script))

    async def at_once():
        tasks = []
        for goal in ("email a", "b", "c"):
            tasks.append(asyncio.create_task(agent.arun(goal, thread="t")))
            while len(list_runs()) < len(tasks):
                await asyncio.sleep(0)
        tasks[0].cancel()
        return (await asyncio.gather(*tasks[1:]))[-1]

    assert asyncio.run(at_once()).output.endswith("/ c")
    assert ([run.status for run in list_runs()], shop.ledger()) == (
        ["done", *["cancelled"] * 2],
        [],
    )


def test_a_worker_goes_on_past_a_queued_message_that_failed():
    agent = reciter()
    with Runtime([agent], deps=lambda tags: 1 / int(tags["n"])):
        first, failed, last = (
            agent.run(goal, thread="t", tags={"n": n}, detach=True)
            for goal, n in (("refund 7", "1"), ("b", "0"), ("c", "1"))
        )
        until(lambda: failed.refresh().status == "failed" and last.refresh().status == "waiting")
        first.wait_sync(60).approve()
        until(lambda: last.refresh().status == "done")


def test_the_history_outlives_other_machines_and_cancelled_messages():
    agent = Agent(shop.TOOLS, lambda: "Staff only.", model=ScriptedModel(recite))
    agent.run("I am Ann", thread="t")
    paying = one_phase(lambda ctx: ctx.gather(ctx.call(shop.email, to="a"), ctx.receive("x")))
    paying.run("pay", thread="t").cancel()
    agent.run("b", thread="t", detach=True).send("refund 7").resume().send("unheard").cancel()
    told = agent.run("c", thread="t").output
    assert told.startswith("I am Ann / pay / [")
    assert all(part in told for part in ('email {"to": "a"} was done', "b / refund 7 / unheard"))
    assert "Staff" not in told


def test_a_password_in_an_earlier_message_stays_out_of_a_later_export():
    reciter().run("Open postgres://ann:made-up-pass-8812@db.example.org/x", thread="t")
    for goal in "bc":
        reciter().run(goal, thread="t").export("run.json")
    assert "made-up-pass-8812" not in Path("run.json").read_text()


def test_a_run_cannot_take_a_threads_name():
    reciter().run("a", thread="ticket-7")
    with pytest.raises(AgentrtError, match="name of a thread"):
        reciter().run("b", id="ticket-7")
