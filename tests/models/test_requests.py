"""What a user can add to a request, and what a request may cost."""

import pytest

from agentrt import Agent, list_runs, tool
from agentrt.core.errors import UsageError
from agentrt.models.openai import OpenAI
from agentrt.testing import use
from agentrt.views.wording import for_terminal
from tests.support import dialects, shop
from tests.support.machines import SHOP, one_phase, stored_bytes
from tests.support.processes import cli

HOSTED = {"model": "openai:brand-new", "base_url": "https://models.example.org/v1"}
nap = one_phase(lambda ctx: ctx.sleep(0))  # it makes no request, so no address is reached


def test_a_hosted_model_with_no_known_price_does_not_start():
    unpriced = OpenAI("brand-new", base_url=HOSTED["base_url"])
    router = {"model": "openai:openrouter/auto", "base_url": "https://openrouter.ai/api/v1"}
    for options in (HOSTED, router, {"model": unpriced}, {"model": "claude-unheard-of-9"}):
        with pytest.raises(UsageError, match=r"`price=.* or set `token_budget=`"):
            nap.run("go", **options)
    assert list_runs() == []


@pytest.mark.parametrize(
    "options",
    [
        {"price": (1, 2)},
        {"price": "brand-new=1,2,0.1"},
        {"token_budget": 5_000_000},
        {"base_url": "http://192.168.1.20:8000/v1"},
        {"base_url": "http://ollama:11434/v1"},
    ],
    ids=str,
)
def test_a_price_a_token_ceiling_or_a_local_server_is_enough(options):
    machine = one_phase(lambda ctx: ctx.ask("Go on?"))
    run = machine.run("go", **HOSTED | options).resolve(result="yes")
    assert machine.resume(run.id).status == "done"


def test_a_stated_price_is_charged_and_is_not_carried_over_to_another_model(provider):
    provider.script = [use("refund", order="7"), "Done."]
    run = shop.clerk.run("go", model="openai:local", price=(100, 200), **provider.options)
    used = provider.usage
    assert run.usage["cost_usd"] == pytest.approx(
        (100 * used["input_tokens"] + 200 * used["output_tokens"]) / 1e6
    )
    assert run.approve().resume(model="openai:other").usage["cost_usd"] is None


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:gpt-6.1-terra"])
def test_a_long_request_that_would_fit_the_budget_is_counted_and_made(provider, model):
    provider.script, provider.dialect = ["Read."], dialects.OpenAI()
    reader = Agent([shop.email], "word " * 420_000)
    run = reader.run("go", model=model, budget=3, **provider.options)
    assert (run.output, provider.counts > 0) == ("Read.", True)
    assert run.usage["cost_usd"] <= 3


@pytest.mark.parametrize(("budget", "status"), [(0.5, "done"), (0.4, "waiting")])
def test_where_nothing_can_count_the_last_reply_gives_the_bound(provider, budget, status):
    page = tool(lambda n: f"{n} " * 25_000, name="page", idempotent=True, max_output=10**6)
    provider.script = [*(use(page, n=n) for n in range(7)), use("refund", order="7"), "Read."]
    run = Agent([page, shop.refund], max_tokens=1000).run(
        "go", model="openai:local", price=(1, 1), budget=budget, **provider.options
    )
    if run.waiting[0].reason == "approval":
        run.approve().resume()  # so the bound has to come from the journal
    assert run.status == status
    assert provider.usage.total() / 1e6 <= budget


def test_an_agent_and_a_run_can_add_to_its_requests(provider):
    provider.script = ["Hi."]
    agent = Agent(
        temperature=1, extra_body={"top_k": 5, "seed": 1}, headers={"X-Team": "a-77f01c2"}
    )
    agent.run("go", model="openai:local", temperature=0, extra_body={"seed": 2}, **provider.options)
    sent = {name: provider.bodies[0][name] for name in ("temperature", "top_k", "seed")}
    assert sent == {"temperature": 0, "top_k": 5, "seed": 2}
    assert provider.headers[0]["x-team"] == "a-77f01c2"


def test_an_added_field_joins_ours_at_any_depth(provider):
    provider.script = [{"value": 3}]
    extra = {"metadata": {"user_id": "u"}, "output_config": {"effort": "low"}}
    assert Agent(output=int).run("go", extra_body=extra, **provider.options).output == 3
    assert provider.bodies[0]["output_config"].keys() == {"effort", "format"}


def test_an_option_that_the_server_refuses_stops_the_run(provider):
    provider.fault = lambda request: (400, "invalid_request_error", "top_k is out of range")
    catching = one_phase(lambda ctx: ctx.model("Hi"))
    run = catching.run("go", model="openai:local", extra_body={"top_k": -1}, **provider.options)
    assert (run.status, run.calls[0].finished, run.events[0].kind) == ("failed", False, "stopped")


def test_a_refused_temperature_can_be_taken_back_as_the_error_says(provider):
    refusal = 400, "invalid_request_error", "Unsupported parameter: 'temperature'"
    provider.script, provider.fault = (
        ["Hi."],
        lambda request: refusal if "temperature" in provider.bodies[-1] else None,
    )
    run = Agent().run("go", model="openai:local", temperature=0, **provider.options)
    assert """--extra-body '{"temperature": null}'""" in for_terminal(run.error)
    assert run.resume(extra_body={"temperature": None}).output == "Hi."


def test_a_header_is_a_credential(provider):
    provider.script = [use("refund", order="7"), "Done."]
    header = ["--header", "X-Gateway: gw-51e0c7aa"]
    start = ["start", "go", "--agent", f"{SHOP}:clerk", "--base-url", provider.url, "--id", "r"]
    cli(*start, *header, "--header", "X-Title: Shop", status=3)
    cli("approve", "r")
    assert "--header was not stored" in cli("resume", "r", status=2).stderr
    cli("resume", "r", *header)
    assert [sent["x-gateway"] for sent in provider.headers] == ["gw-51e0c7aa"] * 2
    assert [sent["x-title"] for sent in provider.headers] == ["Shop"] * 2
    assert b"gw-51e0c7aa" not in stored_bytes()


def test_headers_do_not_go_to_another_provider(provider, monkeypatch):
    provider.script = ["Hi."]
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    other = one_phase(lambda ctx: ctx.model("Hi", model="openai:local"))
    other.run("go", headers={"X-Gateway": "gw-51e0c7aa"}, **provider.options)
    own = Agent(model="claude-sonnet-5-6", headers={"X-Gateway": "gw-51e0c7aa"})
    own.run("go", model="openai:local")
    assert [sent.get("x-gateway") for sent in provider.headers] == [None, None]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 3},
        {"extra_body": {"max_tokens": 10**6}},
        {"extra_body": "[1]"},
        {"headers": {"X": "a\r\nY: b"}},
        {"headers": ["no colon here"]},
        {"price": (1,)},
        {"price": "cheap"},
        {"price": (1, -1)},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_a_run_exists(options):
    with pytest.raises(UsageError):
        nap.run("go", **options)
    assert list_runs() == []
