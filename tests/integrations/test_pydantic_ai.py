"""A Pydantic AI agent, through the real SDK and the strict fake."""

import asyncio
import io
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from PIL import Image
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolCallPart,
    ToolFailed,
)
from pydantic_ai.capabilities import Hooks, ModelFallback, ProcessHistory, ResolveModelId
from pydantic_ai.exceptions import (
    ModelAuthenticationError,
    ModelHTTPError,
    ModelTimeoutError,
    UnexpectedModelBehavior,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models import infer_model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.concurrency import ConcurrencyLimitedModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from agentrt import AgentrtError, File, import_run, open_run, tool, workflow
from agentrt.integrations.pydantic_ai import Durability, durable, tool_context
from agentrt.testing import crash_everywhere, use
from tests.support import pydantic_shop, served, shop
from tests.support.processes import cli, cli_json, kill, spawn, until
from tests.support.pydantic_shop import MODEL, make, support
from tests.support.served import REFUND, calling

EMAIL = calling(["email", {"to": "a"}])


@pytest.fixture(autouse=True)
def provider(provider, monkeypatch):
    provider.script, provider.rare_blocks = served.script, False
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-for-tests")
    yield provider
    assert provider.refusals == []


def test_a_kill_during_a_payment_leaves_it_in_doubt_and_repeats_no_request(provider):
    Path("hold-a").touch()
    environment = os.environ | {"PYTHONPATH": str(served.ROOT)}
    agent = f"{pydantic_shop.__file__}:support"
    process = spawn("start", EMAIL, "--agent", agent, "--id", "r", env=environment)
    until(shop.ledger)
    kill(process)
    assert [one.reason for one in open_run("r").waiting] == ["in_doubt"]
    open_run("r").resolve(result="It was sent.")
    assert cli_json("resume", "r", env=environment)["output"] == "It was sent."
    assert (shop.ledger(), len(provider.requests)) == (["email a"], 2)
    assert open_run("r").usage["cost_usd"] == pytest.approx(provider.bill)
    shown = cli("inspect", "r", "--call", open_run("r").calls[-1].id).stdout
    assert "It was sent." in shown and "It is Monday" in shown


def test_its_approvals_are_ours_and_may_be_edited_or_denied(provider):
    both = calling(*(["refund", {"order": order, "amount": 39}] for order in "ab"))
    run = support().run(both)
    first, second = run.waiting
    assert (first.tool, first.arguments) == ("refund", {"order": "a", "amount": 39})
    run.approve(first.call, arguments={"amount": 5}).deny(second.call, "Too old.").resume()
    assert run.output == "did refund a 5 The call was denied: Too old."
    assert "The approver changed" in provider.requests[-1].messages[-1].text
    assert (shop.ledger(), len(provider.requests), run.replay()) == (["refund a 5"], 2, None)
    run.export("run.json")
    assert import_run("run.json", id="copy").replay(support()) is None


def test_a_tool_may_ask_for_approval_or_leave_its_result_to_a_person():
    @(agent := make()).tool
    def pay(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return tool_context().idempotency_key

    @agent.tool_plain
    def outside() -> str:
        raise CallDeferred

    run = durable(agent).run(calling(["pay", {}], ["outside", {}]))
    approval, question = run.waiting
    run.approve(approval.call).resolve(question.call, result="Forty.").resume()
    assert [len(word) for word in run.output.split()] == [32, 6]


def test_a_request_that_might_pass_the_ceiling_is_not_sent(provider):
    run = support().run("Hi.", budget=0.001)
    assert ([one.reason for one in run.waiting], provider.requests) == (["budget"], [])
    assert run.resume(budget=0.05).output == "You said: Hi."
    assert provider.bodies[0]["max_tokens"] < 5000


def test_a_hosted_model_needs_a_price_and_a_local_one_does_not(provider):
    def at(url):
        model = OpenAIChatModel("own", provider=OpenAIProvider(base_url=url, api_key="made-up"))
        return durable(make(model))

    provider.dialect.limit = "max_completion_tokens"
    assert "price of openai:own is not known" in at("https://models.invalid/v1").run("Hi.").error
    assert at(f"{provider.url}/v1").run("Hi.").usage["cost_usd"] is None
    assert at(f"{provider.url}/v1").run("Hi.", price="1,1").usage["cost_usd"] > 0


def test_a_providers_error_stops_the_run_until_a_resume_or_goes_to_a_fallback(provider):
    provider.fault = lambda request: 401
    run = support().run("Hi.")
    assert "401" in run.error and run.usage["reserved_usd"] == 0
    spare = FunctionModel(lambda messages, info: ModelResponse([TextPart("Spare.")]))
    agent = make(MODEL, Durability(models={"spare": spare}), capabilities=[ModelFallback(spare)])
    assert durable(agent).run("Hi.").output == "Spare."
    provider.fault = lambda request: None
    assert run.resume().output == "You said: Hi."


def test_each_attempt_of_a_fallback_model_is_charged_and_within_the_ceiling(provider):
    def is_poor(response: ModelResponse) -> bool:
        return response.text == "Poor."

    provider.script = lambda request: "Good." if len(provider.bodies) > 1 else "Poor."
    agent = make(FallbackModel(MODEL, MODEL, fallback_on=is_poor))
    run = durable(agent).run("Hi.")
    assert (run.output, len(run.calls), run.replay(durable(agent))) == ("Good.", 2, None)
    assert run.usage["cost_usd"] == pytest.approx(provider.bill)
    assert not Durability.from_agent(agent)._extra_models

    agent = make(FallbackModel("anthropic:claude-haiku-5-5", MODEL))
    provider.fault = lambda request: 401
    run = durable(agent).run("Hi.", budget=0.008)
    assert [one.reason for one in run.waiting] == ["budget"]
    assert "haiku" in provider.bodies[-1]["model"]


def test_a_fallback_model_moves_on_after_an_error_and_tries_again_at_a_resume(provider):
    agent = durable(make(FallbackModel(MODEL, "anthropic:claude-haiku-5-5")))
    provider.fault = lambda request: 401
    run = agent.run("Hi.")
    assert ("401" in run.error, len(provider.bodies)) == (True, 2)
    faults = [401]
    provider.fault = lambda request: faults and faults.pop()
    assert run.resume().output == "You said: Hi."
    assert "haiku" in provider.bodies[-1]["model"]


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        (ConnectionError, ConnectionResetError("down")),
        (UnexpectedModelBehavior, UnexpectedModelBehavior("down")),
        (LookupError, KeyError("down")),
        (ModelTimeoutError, ModelTimeoutError("first", "down")),
    ],
)
def test_a_fallback_chooses_by_the_errors_own_type(kind, error):
    def down(messages, info):
        raise error

    def chain(*kinds):
        spare = FunctionModel(lambda messages, info: ModelResponse([TextPart("Spare.")]))
        return durable(make(FallbackModel(FunctionModel(down), spare, fallback_on=kinds)))

    run = chain(kind).run("Hi.")
    assert (run.output, run.replay()) == ("Spare.", None)
    assert "down" in chain(ZeroDivisionError).run("Hi.").error


def test_a_fallback_is_told_the_category_of_a_refusal(provider):
    faults = [401]
    provider.fault = lambda request: faults and faults.pop()
    model = FallbackModel(MODEL, MODEL, fallback_on=(ModelAuthenticationError,))
    assert durable(make(model)).run("Hi.").output == "You said: Hi."


def test_a_limit_on_requests_holds_across_runs(provider):
    agent = durable(make(ConcurrencyLimitedModel(MODEL, limiter=1)))
    provider.pace = 0.01

    async def three():
        return await asyncio.gather(*(agent.arun(goal) for goal in "abc"))

    assert [run.output for run in asyncio.run(three())] == [f"You said: {g}" for g in "abc"]


def test_the_sdks_retries_are_made_by_us_and_one_that_may_be_billed_stays_reserved(provider):
    faults, agent = [504, 429], make(infer_model(MODEL))
    provider.fault = lambda request: faults and faults.pop()
    run = durable(agent).run("Hi.")
    assert (run.output, [call.attempts for call in run.calls]) == ("You said: Hi.", [3])
    assert run.usage["reserved_usd"] > 0 and agent.model.client.max_retries == 2


@pytest.mark.parametrize(
    "refusal",
    [(429, "rate_limit_error", "insufficient_quota"), (400, "error", "Low credit balance")],
)
def test_an_empty_account_is_neither_retried_nor_raised_in_a_workflow(provider, refusal):
    provider.fault, agent = (lambda request: refusal), make()

    @workflow
    async def forgiving(goal, ctx):
        with suppress(ModelHTTPError):
            return (await agent.run(goal)).output

    assert (forgiving.run("Hi.").status, len(provider.bodies)) == ("failed", 1)


def test_a_name_is_resolved_once_and_a_resolver_of_the_users_comes_first(provider):
    seen = []

    @(agent := make()).tool
    def which(ctx: RunContext) -> None:
        seen.append(ctx.model)

    for _ in range(2):
        durable(agent).run(calling(["which", {}]))
    assert seen[0] is seen[1]
    own = FunctionModel(lambda messages, info: ModelResponse([TextPart("Own.")]))
    agent = make(capabilities=[ResolveModelId(lambda ctx, model_id: own)])
    assert durable(agent).run("Hi.").output == "Own."


def test_a_cancel_starts_no_more_tools(provider):
    @(agent := make()).tool_plain(sequential=True)
    def first() -> None:
        open_run("r").cancel()

    assert durable(agent).run(calling(["first", {}], ["email", {"to": "a"}]), id="r").status == (
        "cancelled"
    )
    assert (shop.ledger(), len(provider.requests)) == ([], 1)


def test_the_same_side_effect_again_is_put_to_a_person_unless_it_may_repeat(provider):
    provider.script = [use("pay", amount=39), use("pay", amount="39.0", to="a"), "Sent."]

    def paying(**options):
        @(agent := make(durability=Durability(**options))).tool_plain
        def pay(amount: float, to: str = "a") -> str:
            return shop.act(to, f"email {to}")

        return durable(agent)

    run = paying().run("Go.")
    assert "This repeats call 1." in run.waiting[0].detail
    assert (run.deny().resume().output, shop.ledger()) == ("Sent.", ["email a"])
    assert paying(repeats=["pay"]).run("Go.").output == "Sent."


def test_a_side_effect_that_times_out_is_in_doubt_and_giving_up_tells_the_model():
    @(agent := make()).tool_plain(timeout=0.05)
    def slow() -> None:
        time.sleep(0.5)

    run = durable(agent).run(calling(["slow", {}]))
    assert run.waiting[0].reason == "in_doubt"
    assert "It bounced." in run.resolve(fail="It bounced.").resume().output


def test_a_thread_goes_on_with_its_files_and_after_a_cancelled_turn(provider):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    agent = support()
    agent.run("One.", thread="t", files=[File(picture.getvalue())])
    agent.run(REFUND, thread="t").cancel()
    provider.script = lambda request: "Three."
    assert agent.run("Two.", thread="t").output == "Three."
    sent = str(provider.bodies[-1]["messages"])
    assert all(part in sent for part in ("image/png", "You said: One.", "was stopped", "Two."))


def test_a_reply_is_streamed_as_it_is_written(provider):
    stream = support().stream(calling(["look", {"order": "7"}]))
    events = provider.caught_after('"text_delta"', stream)
    pieces = [event.text for event in events if event.type == "text"]
    assert len(pieces) > 1 and "".join(pieces) == events[-1].text == '{"order":"7"}'
    assert [e.text for e in events if e.type == "result"] == ['{"order": "7"}']


class Verdict(BaseModel):
    refund: bool


@dataclass
class Shop:
    name: str


def test_deps_and_a_typed_output(provider):
    @(agent := make(output_type=Verdict, deps_type=Shop)).instructions
    def named(ctx: RunContext[Shop]) -> str:
        return f"You work for {ctx.deps.name}."

    provider.script = lambda request: use("final_result", refund=True)
    machine = durable(agent, deps=lambda tags: Shop(tags["shop"]))
    assert machine.run("Well?", tags={"shop": "North"}).output == Verdict(refund=True)
    assert "You work for North." in str(provider.bodies[0]["system"])
    with pytest.raises(AgentrtError, match="deps="):
        durable(agent).run("Well?")


def test_it_is_served_with_a_worker_a_console_and_ag_ui(provider):
    with served.mounted(provider, also=[support()], identify=lambda request: "ann") as url:
        http = served.client(url)
        ending = served.agui(http, "t", ("1", REFUND), agent="pydantic")[-1]
        (interrupt,) = ending["outcome"]["interrupts"]
        resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
        served.agui(http, "t", ("1", REFUND), agent="pydantic", resume=resume)
        for page in ("runs", "threads"):
            assert "did refund 7 39" in http.get(f"/{page}/{open_run('last').id}").text
    assert shop.ledger() == ["refund 7 39"]


def test_a_crash_at_any_commit_changes_nothing():
    calls = (
        ["email", {"to": "a"}],
        ["look", {"order": "7"}],
        ["refund", {"order": "7", "amount": 1}],
    )
    report = crash_everywhere(
        support(),
        calling(*calls),
        reset=lambda: Path("ledger").unlink(missing_ok=True),
        effects=lambda: sorted(shop.ledger()),
    )
    assert (report.problems, report.crashes > 15) == ([], True)


def test_agents_share_a_workflows_journal_but_not_from_inside_a_recorded_tool(provider):
    inner, outer = Agent(MODEL, name="inner", capabilities=[Durability()]), make()

    @outer.tool_plain
    async def recorded() -> str:
        return (await Agent(MODEL).run("Inner.")).output

    @outer.tool_plain(name="open", durable=False)
    async def delegate() -> str:
        return (await inner.run("Inner.")).output

    @workflow
    async def both(goal, ctx):
        return await ctx.ask("Send?", proposal=(await outer.run(calling([goal, {}]))).output)

    run = both.run("open").approve().resume()
    assert (run.output, len(provider.requests)) == ("You said: Inner.", 3)
    assert run.usage["cost_usd"] == pytest.approx(provider.bill)
    assert "durable=False" in both.run("recorded").error
    assert outer.run_sync("Plain.").output == "You said: Plain."


def test_an_agent_that_the_journal_would_not_see_is_refused(provider):
    @tool
    async def hidden() -> str:
        return (await make().run("Hi.")).output

    @workflow
    async def careless(goal, ctx):
        return await (ctx.call(hidden) if goal == "tool" else Agent("test").run("Hi."))

    assert "inside a tool" in careless.run("tool").error
    assert "no Durability()" in careless.run("plain").error
    assert provider.requests == []


def test_a_sub_agent_that_is_given_its_task_again_repeats_no_effect_unasked(provider):
    inner, outer = make(), make()

    @outer.tool_plain(durable=False)
    async def delegate() -> str:
        return (await inner.run(EMAIL)).output

    def script(request):
        is_outer = request.messages[0].text == "Twice."
        return use("delegate") if is_outer and len(request.messages) < 4 else served.script(request)

    provider.script = script
    run = durable(outer).run("Twice.")
    assert ([one.tool for one in run.waiting], shop.ledger()) == (["email"], ["email a"])
    assert (run.approve().resume().status, shop.ledger()) == ("done", ["email a"] * 2)


@pytest.mark.parametrize("told", [ModelRetry, ToolFailed])
@pytest.mark.parametrize(("cause", "status"), [(TimeoutError, "waiting"), (KeyError, "done")])
def test_a_lost_reply_is_in_doubt_though_the_tool_words_it_for_the_model(
    provider, told, cause, status
):
    @(agent := make()).tool_plain
    def pay() -> str:
        raise told("Try again.") from cause()

    provider.script = [use("pay"), "It failed."]
    assert durable(agent).run("Pay.").status == status


def test_the_ids_and_times_of_messages_are_the_same_after_a_resume():
    seen, began = [], time.time()

    @workflow
    async def keeping(goal, ctx):
        first, second = [await agent.run(calling(["look", {"order": "7"}])) for _ in range(2)]
        assert first.run_id != second.run_id
        assert began < second.all_messages()[0].timestamp.timestamp() < began + 600
        seen.append(first.all_messages_json() + second.all_messages_json())
        return await ctx.ask("Well?", proposal="Yes.")

    agent = make()
    run = keeping.run("go").approve().resume()
    assert (run.output, run.replay()) == ("Yes.", None)
    assert seen == [seen[0]] * 3


def test_an_output_function_runs_only_if_it_is_said_to_be_harmless(provider):
    def book(to: str) -> str:
        return shop.act(to, "booked")

    provider.script = lambda request: use("final_result", to="a")
    run = durable(make(output_type=book)).run("Go.")
    assert ("idempotent=['book']" in run.error, shop.ledger()) == (True, [])
    agent = durable(make(output_type=book, durability=Durability(idempotent=["book"])))
    assert (agent.resume(run.id).output, len(provider.requests)) == ("did booked", 1)


def test_a_message_to_a_working_agent_is_answered(provider):
    run = support().run(REFUND)
    run.send("Use the other card.")
    assert run.deny().resume().output.endswith("Use the other card.")
    assert run.replay() is None


def test_an_outage_is_not_raised_in_a_workflow(provider):
    provider.fault, agent = (lambda request: 401), make()

    @workflow
    async def careful(goal, ctx):
        try:
            return (await agent.run(goal)).output
        finally:
            await ctx.call(shop.email, to="log")

    run = careful.run("Hi.")
    provider.fault = lambda request: None
    assert (shop.ledger(), run.resume().output) == ([], "You said: Hi.")


def test_a_history_that_is_edited_in_place_is_measured_again(provider):
    def grow(messages):
        messages[0].parts[0].content += " word" * 50_000 * (len(messages) > 1)
        return messages

    agent = durable(make(capabilities=[ProcessHistory(grow)]))
    run = agent.run(calling(["look", {"order": "7"}]), budget=0.05)
    assert ([one.reason for one in run.waiting], len(provider.requests)) == (["budget"], 1)


def test_credentials_reach_neither_the_model_nor_the_store(provider):
    key = "made-up-Key-4711abc"
    own = AnthropicProvider(base_url=provider.url, api_key=key)
    agent = make(AnthropicModel("claude-sonnet-5-5", provider=own), instructions=f"It is {key}.")
    run = durable(agent).run(calling(["look", {"order": "7"}]))
    run = durable(agent).run(f"My key is {key}.", thread=run.id)
    run.export("run.json")
    assert run.status == "done" and key not in f"{provider.bodies} {Path('run.json').read_text()}"


def test_an_mcp_server_is_called_through_the_journal(tmp_path):
    config = {"mcpServers": {"time": {"command": sys.executable, "args": [str(tmp_path / "s.py")]}}}
    (tmp_path / "s.py").write_text(
        "from fastmcp import FastMCP\n"
        "server, seen = FastMCP(), []\n"
        "@server.tool\n"
        "def count(n: int) -> int:\n    return seen.append(n) or len(seen)\n"
        "server.run(show_banner=False)\n"
    )
    agent = make(toolsets=[MCPToolset(config, id="own")])
    run = durable(agent).run(calling(["count", {"n": 1}], ["count", {"n": 2}]))
    assert sorted(run.output.split()) == ["1", "2"]  # so both went to one process


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(AgentrtError, match="Durability"):
        durable(Agent(MODEL))
    with pytest.raises(AgentrtError, match="`model=` has no effect"):
        support().run("Hi.", model="openai:other")
    with pytest.raises(AgentrtError, match="takes no `usage_limit`"):
        durable(make(), usage_limit=3)
    with pytest.raises(AgentrtError, match=r"\.run\(goal, budget="):
        durable(make(), budget=1)
    with pytest.raises(AgentrtError, match="thread="):
        durable(make(), message_history=[])
    unbounded = make(model_settings={"extra_body": {"max_tokens": 60_000}})
    assert "cannot set max_tokens" in durable(unbounded).run("Hi.").error
    with pytest.raises(AgentrtError, match=r"max_concurrency.*--max-runs"):
        durable(make(max_concurrency=1))


def scripted(*turns):
    """A model in this process that makes these calls, and then says "Done."."""

    def reply(messages, info):
        turn = sum(message.kind == "response" for message in messages)
        return ModelResponse(
            [ToolCallPart(*turns[turn]) if turn < len(turns) else TextPart("Done.")]
        )

    return FunctionModel(reply)


@pytest.mark.parametrize("by", ["prompt", "deps", "instructions", "own agent"])
def test_a_recorded_reply_answers_only_its_own_request(by):
    def judge(messages, info):
        asked = f"{messages[0].parts[-1].content} {messages[0].instructions}"
        return ModelResponse([TextPart("fraud" if "mallory" in asked else "ok")])

    def screen(**options):
        return Agent(FunctionModel(judge), name="screen", capabilities=[Durability()], **options)

    agent, names = (
        screen(instructions=lambda ctx: f"{datetime.now()} {ctx.deps}"),
        ["ann", "mallory"],
    )

    @workflow
    async def screening(goal, ctx):
        verdicts = {}
        for name in names:
            match by:
                case "prompt":
                    result = await agent.run(name)
                case "own agent":
                    result = await screen(instructions=name).run("Screen.")
                case _:
                    result = await agent.run("Screen.", **{by: name})
            verdicts[name] = result.output
        await ctx.receive()
        return verdicts

    same, reordered = (screening.run("go").send("now") for _ in range(2))
    assert [call.kind for call in same.resume().calls] == ["model", "model", "receive"]
    names.reverse()
    assert same.output == reordered.resume().output == {"ann": "ok", "mallory": "fraud"}


def test_a_reply_stands_when_the_agents_own_instructions_are_edited():
    model = scripted(("refund", {"order": "7", "amount": 1}))
    run = durable(make(model, instructions="Be brief.")).run("Go.").approve()
    run = durable(make(model, instructions="Be kind.")).resume(run.id)
    assert (run.status, [call.kind for call in run.calls].count("model")) == ("done", 2)


def test_a_tool_that_reads_its_key_is_not_given_another_for_a_stutter():
    bank = {}

    def pay(amount: float) -> str:
        return bank.setdefault(tool_context().idempotency_key, "paid")

    model = scripted(("pay", {"amount": 39}), ("pay", {"amount": 39.0}))
    agent = Agent(model, name="a", tools=[pay], capabilities=[Durability(idempotent=["pay"])])
    run = durable(agent).run("Pay.")
    assert (run.waiting[0].detail[:12], len(bank)) == ("This repeats", 1)
    assert (run.approve().resume().output, len(bank)) == ("Done.", 2)


def test_an_approval_shows_and_freezes_a_default():
    def version(default):
        agent = Agent(scripted(("pay", {})), name="a", capabilities=[Durability()])

        @agent.tool_plain(requires_approval=True)
        def pay(amount: int = default) -> str:
            return shop.act("", f"pay {amount}")

        return durable(agent)

    run = version(10).run("Pay.")
    assert run.waiting[0].arguments == {"amount": 10}
    assert (version(1000).resume(run.approve().id).status, shop.ledger()) == ("done", ["pay 10"])


def test_a_change_to_deps_is_not_lost_in_silence():
    agent = Agent(scripted(("rename", {}), ("pay", {})), name="a", capabilities=[Durability()])

    @agent.tool
    def rename(ctx: RunContext[Shop]) -> None:
        ctx.deps.name = "South"

    @agent.tool(requires_approval=True)
    def pay(ctx: RunContext[Shop]) -> str:
        return shop.act("", ctx.deps.name)

    @workflow
    async def own_deps(goal, ctx):
        return (await agent.run(goal, deps=Shop("North"))).output

    assert "rename changed deps.name" in own_deps.run("Go.").error
    run = durable(agent, deps=lambda tags: Shop("North")).run("Go.").approve().resume()
    assert ("rename changed deps.name" in run.error, shop.ledger()) == (True, [])
    assert (run.resume(deps=Shop("South")).status, shop.ledger()) == ("done", ["South"])


@pytest.mark.parametrize(
    "place", ["instructions", "async instructions", "hook", "tool", "validator"]
)
def test_the_users_code_inside_an_agent_is_watched(place):
    near, far = socket.socketpair()

    async def sending(*given, **_):
        near.send(b"x")

    hooks = [Hooks(before_run=sending)] if place == "hook" else []
    agent = Agent(scripted(("act", {})), name="a", capabilities=[*hooks, Durability()])

    @agent.tool_plain(durable=False)
    async def act() -> None:
        if place == "tool":
            await sending()

    async def today() -> str:
        return await sending()

    async def check(output: str) -> str:
        return await sending()

    match place:
        case "instructions":
            agent.instructions(lambda: near.send(b"x"))
        case "async instructions":
            agent.instructions(today)
        case "validator":
            agent.output_validator(check)
    with near, far:
        assert "used the network (in " in durable(agent).run("Go.").error
        near.send(b"first")
        assert far.recv(99) == b"first"


def test_the_users_client_is_left_as_it_is_during_a_request(provider):
    agent, seen = make(infer_model(MODEL)), []
    provider.fault = lambda request: seen.append(agent.model.client.max_retries)
    assert (durable(agent).run("Hi.").status, seen) == ("done", [2])


def test_an_override_of_the_model_reaches_a_durable_run(provider):
    agent = make(MODEL, Durability(models={"spare": (spare := scripted())}))
    with agent.override(model=spare):
        assert (durable(agent).run("Hi.").output, provider.requests) == ("Done.", [])


def test_a_hook_that_pydantic_ai_has_renamed_is_refused_at_import():
    program = (
        "from pydantic_ai.durable_exec import BaseDurabilityCapability as Base\n"
        "del Base._records_wrapper_toolset_leaves\n"
        "import agentrt.integrations.pydantic_ai"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "relies on BaseDurabilityCapability._records_wrapper_toolset_leaves" in said


class Approved(BaseModel):
    reason: str


class Rejected(BaseModel):
    reason: str


class Price(BaseModel):
    cents: Annotated[float, AfterValidator(lambda dollars: dollars * 100)]


class Login(BaseModel):
    pin: SecretStr


class Scored(BaseModel):
    score: int = Field(0, exclude=True)
    note: str = ""


@pytest.mark.parametrize(
    ("kind", "arguments", "is_kept"),
    [
        ([Approved, Rejected], {"reason": "fraud"}, True),
        (Scored, {"score": 7}, True),
        (Shop, {"name": "North"}, True),
        (Price, {"cents": 39}, False),
        (Login, {"pin": "1234"}, False),
    ],
)
def test_an_output_comes_back_as_it_went_or_is_refused(kind, arguments, is_kept):
    model = FunctionModel(
        lambda messages, info: ModelResponse([ToolCallPart(info.output_tools[-1].name, arguments)])
    )
    agent = Agent(model, name="a", output_type=kind, capabilities=[Durability()])
    run = durable(agent).run("Decide.")
    if is_kept:
        assert (
            run.output == durable(agent).resume(run.id).output == agent.run_sync("Decide.").output
        )
    else:
        assert "cannot be kept whole" in run.error


@pytest.mark.parametrize("before", ["a cancelled turn", "a workflow", "another agent"])
def test_a_thread_keeps_its_system_prompt_and_its_history(before):
    def echo(messages, info):
        parts = (part for one in messages if one.kind == "request" for part in one.parts)
        return ModelResponse([TextPart(" | ".join(part.content for part in parts))])

    def chatting(name, prompt):
        model = FunctionModel(echo)
        return durable(Agent(model, name=name, system_prompt=prompt, capabilities=[Durability()]))

    @workflow
    async def track(order: str, ctx) -> str:
        return "shipped"

    chat = chatting("chat", "No refunds.")
    if before == "a cancelled turn":
        chat.run("No nuts.", thread="t", detach=True).cancel()
    elif before == "a workflow":
        chat.run("No nuts.", thread="t")
        track.run("1042", thread="t")
    else:
        chatting("other", "Refund all.").run("No nuts.", thread="t")
    for _ in range(2):
        seen = chat.run("A cake.", thread="t").output
        assert seen.startswith("No refunds. | No nuts.") and seen.count("No refunds.") == 1


def test_a_default_inside_an_argument_is_shown_and_frozen_too():
    def version(default):
        class Payment(BaseModel):
            amount: int = default

        model = scripted(("pay", {"to": "a", "payments": [{}]}))
        agent = Agent(model, name="a", capabilities=[Durability()])

        @agent.tool_plain(requires_approval=True)
        def pay(to: str, payments: list[Payment]) -> str:
            return shop.act("", f"pay {payments[0].amount}")

        return durable(agent)

    run = version(5).run("Pay.")
    assert run.waiting[0].arguments["payments"] == [{"amount": 5}]
    assert (version(500).resume(run.approve().id).status, shop.ledger()) == ("done", ["pay 5"])


def test_an_output_that_makes_a_value_up_is_kept_alone_and_refused_in_a_workflow():
    class Ticket(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    model = scripted(("final_result", {}))
    agent = Agent(model, name="a", output_type=Ticket, capabilities=[Durability()])

    @workflow
    async def filing(goal, ctx):
        return str((await agent.run(goal)).output.id)

    run = durable(agent).run("File it.")
    assert str(run.output.id) == run.to_dict()["output"]["id"]
    assert "makes a value up" in filing.run("File it.").error
