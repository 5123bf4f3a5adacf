"""The real SDKs against the strict fake."""

import json
import sys

import anthropic
import httpx2
import openai
import pytest
from pydantic import BaseModel, Field

from agentrt import Agent, list_runs, research
from agentrt.core.errors import UsageError
from agentrt.core.messages import Message, Reply, ToolUse
from agentrt.models.anthropic import Claude
from agentrt.models.openai import OpenAI
from agentrt.models.strict import strict
from agentrt.testing import use
from tests.support import library, shop
from tests.support.machines import one_phase
from tests.support.provider import Provider
from tests.support.servers import free_port

BOTH = pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:gpt-6.1-terra"])
ask = one_phase(lambda ctx: ctx.model("Hello"))


def in_turn(*replies):
    remaining = list(replies)
    return lambda request: remaining.pop(0) if remaining else None


@BOTH
def test_research_works(provider, docs, model):
    run = research.run(library.QUESTION, docs=docs, model=model, **provider.options)
    assert (run.status, provider.refusals) == ("done", [])
    assert run.usage["cost_usd"] > 0 and "1871" in run.output


def test_the_default_is_the_newest_sonnet_and_is_pinned(provider):
    provider.script = ["Hi."]
    name = Agent().run("go", **provider.options).settings.model
    assert name == provider.bodies[0]["model"] and "sonnet" in name and name >= "claude-sonnet-5-6"


@BOTH
@pytest.mark.parametrize("fault", [429, 500, 529, "truncated", "silent"])
def test_transient_faults_are_retried_and_half_a_tool_call_never_runs(provider, model, fault):
    provider.script, provider.fault = [use("email", to="a-long-address"), "Sent."], in_turn(fault)
    run = shop.clerk.run(
        "go", model=model, model_timeout=3 if fault == "silent" else 60, **provider.options
    )
    assert (run.output, shop.ledger(), run.calls[0].attempts) == (
        "Sent.",
        ["email a-long-address"],
        2,
    )


def test_an_overload_inside_a_200_stream_is_retried(provider):
    provider.script, provider.fault = ["Hi."], in_turn("overloaded")
    assert ask.run("go", **provider.options).calls[0].attempts == 2


def test_retry_after_is_obeyed(provider):
    provider.script, provider.fault = (
        ["Hi."],
        in_turn((429, "rate_limit_error", "Slow down.", {"retry_after": "0.3"})),
    )
    assert "again in 0.3 s" in ask.run("go", **provider.options).events[0].text


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (401, 1),
        (400, 1),
        ((429, "rate_limit_error", "Later.", {"retry_after": 3600}), 1),
        ((429, "rate_limit_error", "enforced_spend_limit_reached"), 1),
        (503, 6),
    ],
    ids=str,
)
def test_other_faults_stop_the_run_resumably(provider, fault, requests):
    provider.script, provider.fault = ["Hi."], lambda request: fault
    run = ask.run("go", **provider.options)
    assert (run.status, len(provider.requests), run.calls[0].finished) == (
        "failed",
        requests,
        False,
    )
    provider.fault = lambda request: None
    assert run.resume().output == "Hi."


@BOTH
def test_a_dead_server_costs_nothing(model):
    run = ask.run("go", model=model, base_url=f"http://127.0.0.1:{free_port()}")
    assert "could not be reached" in run.error and run.usage["reserved_tokens"] == 0


@BOTH
@pytest.mark.parametrize("body", ["", '{"hello": 1}', "<html>"])
def test_a_200_that_is_no_reply_is_an_outage(site, model, body):
    for path in ("/v1/messages", "/v1/chat/completions"):
        site.page(path, body, "application/json")
    run = ask.run("go", model=model, base_url=site.url)
    assert run.status == "failed" and model in run.error


@pytest.mark.parametrize("stop", ["max_tokens", "invalid", "something_new"])
def test_an_incomplete_reply_is_dropped_with_its_tool_calls(provider, stop):
    half = Reply(Message("assistant", calls=(ToolUse("t", "email", '{"to": "x"}'),)), stop)
    provider.script = in_turn(half, "Whole.")
    assert (shop.clerk.run("go", **provider.options).output, shop.ledger()) == ("Whole.", [])
    assert provider.requests[1].max_tokens == (32_000 if stop == "max_tokens" else 16_000)


def test_a_paused_turn_is_sent_back_as_it_is(provider):
    provider.script = in_turn(Reply(Message("assistant", "So far"), "pause"), " and the rest.")
    assert ask.run("go", **provider.options).output == "So far and the rest."


def test_a_refusal_stops_the_run_and_a_resume_asks_again(provider):
    provider.script = in_turn(Reply(Message("assistant", "No."), "refusal"), "Hi.")
    run = ask.run("go", **provider.options)
    assert "declined" in run.error and run.resume().output == "Hi."
    assert run.usage["cost_usd"] == pytest.approx(provider.bill)


class Score(BaseModel):
    points: int = Field(le=10)


@BOTH
def test_structured_replies_are_enforced_validated_and_asked_for_again(provider, model):
    async def body(ctx):
        return (await ctx.model("Rate it.", output=Score)).points

    provider.script = in_turn("Eleven!", {"points": 11}, {"points": 9})
    assert one_phase(body).run("go", model=model, **provider.options).output == 9
    assert "less than or equal to 10" in provider.requests[2].messages[-1].text
    assert "json_schema" in json.dumps(provider.bodies[0])


def test_a_schema_that_would_forbid_valid_answers_is_not_enforced():
    class Tree(BaseModel):
        children: list["Tree"]

    class Open(BaseModel):
        counts: dict[str, int]

    assert [strict(json.dumps(kind.model_json_schema())) for kind in (Tree, Open)] == [None, None]


def test_garbled_arguments_come_back_as_an_observation(provider):
    provider.script = [
        Reply(Message("assistant", calls=(ToolUse("t", "email", '{"to": '),)), "tools"),
        "Sorry.",
    ]
    assert shop.clerk.run("go", model="openai:local", **provider.options).output == "Sorry."
    assert "one JSON object" in provider.requests[1].messages[-1].results[0].text


def test_ready_clients_sync_or_async(provider):
    provider.script = ["Hi."]
    local = {"api_key": "made-up", "base_url": provider.url}
    models = [
        Claude("claude-haiku-5-5", client=kind(**local))
        for kind in (anthropic.Anthropic, anthropic.AsyncAnthropic)
    ]
    models += [
        OpenAI("local", client=kind(**local | {"base_url": provider.url + "/v1"}))
        for kind in (openai.OpenAI, openai.AsyncOpenAI)
    ]
    assert [ask.run("go", model=model).output for model in models] == ["Hi."] * 4


def test_a_model_passed_as_an_object_is_not_swapped_for_its_namesake(provider):
    provider.script = [use("refund", order="1"), "Done."]
    model = Claude(
        "claude-haiku-5-5", client=anthropic.Anthropic(api_key="made-up", base_url=provider.url)
    )
    run = shop.clerk.run("go", model=model).approve()
    with pytest.raises(UsageError, match="passed as an object"):
        shop.clerk.resume(run.id)
    assert run.resume().output == "Done."


def test_a_run_can_change_provider_but_keeps_no_address_for_the_other(provider):
    provider.script = [use("refund", order="1"), "Done."]
    run = shop.clerk.run("go", **provider.options).approve()
    with pytest.raises(UsageError, match="No OpenAI key"):
        shop.clerk.resume(run.id, model="openai:local")
    with Provider(provider.script) as other:
        assert shop.clerk.resume(run.id, model="openai:local", base_url=other.url).output == "Done."


def test_without_credentials_nothing_starts(docs):
    with pytest.raises(UsageError, match=r"ANTHROPIC_API_KEY.*`model='none'`"):
        research.run(library.QUESTION, docs=docs)
    assert list_runs() == []


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "agentrt.models.openai", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[openai\]'"):
        Agent().run("go", model="openai:x")


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


TEXT = {"type": "text", "text": "Hi"}


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0},
        {"thinking": {"type": "disabled"}},
        {"tool_choice": {"type": "any"}},
        {"messages": [user(TEXT), {"role": "assistant", "content": [TEXT]}]},
        {"messages": [user({"type": "tool_result", "tool_use_id": "x"})]},
        {
            "messages": [
                user(TEXT),
                {"role": "assistant", "content": [{"type": "thinking", "signature": "forged"}]},
                user(TEXT),
            ]
        },
    ],
    ids=str,
)
def test_the_fake_really_is_strict(provider, change):
    provider.script = ["Hi."]
    body = {"model": "m", "max_tokens": 99, "stream": True, "messages": [user(TEXT)]}
    assert [
        httpx2.post(provider.url + "/v1/messages", json=b).status_code
        for b in (body, body | change)
    ] == [200, 400]


@pytest.mark.parametrize(
    "variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"]
)
def test_a_key_in_the_environment_is_all_it_takes(provider, monkeypatch, variable):
    provider.script = ["Hi."]
    monkeypatch.setenv(variable, "made-up-1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
    assert (
        Agent().run("go", model="openai:gpt-6.1-terra" if "OPENAI" in variable else None).output
        == "Hi."
    )
    assert provider.keys == {"Bearer made-up-1"}


def test_a_clients_own_key_is_not_stored(provider):
    provider.fault = lambda request: (401, "authentication_error", "Bad key gw-77c1e0aa")
    client = anthropic.Anthropic(api_key="gw-77c1e0aa", base_url=provider.url)
    assert (
        "Bad key [redacted]" in ask.run("go", model=Claude("claude-haiku-5-5", client=client)).error
    )


def test_an_agents_own_provider_keeps_the_address_to_itself(provider):
    provider.script = [use("refund", order="1")]
    agent = Agent(shop.TOOLS, model="openai:local")
    with pytest.raises(UsageError, match="No Anthropic credentials"):
        agent.resume(agent.run("go", **provider.options).id, model="claude-haiku-5-5")


@BOTH
def test_a_model_with_a_lower_output_limit_is_asked_for_less(provider, model):
    provider.script = ["Hi."]
    too_much = (
        400,
        "invalid_request_error",
        "max_tokens is too large. This model supports at most 4096.",
    )
    provider.fault = lambda request: too_much if request.max_tokens > 4096 else None
    assert ask.run("go", model=model, **provider.options).output == "Hi."
