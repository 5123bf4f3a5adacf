"""One suite against a fake of each dialect, and what is particular to some of them."""

import json
import re
import shlex
import threading
from pathlib import Path

import genai_prices
import httpx2
import openai
import pytest
from click.testing import CliRunner
from pydantic import BaseModel, create_model

from agentrt import Agent, open_run
from agentrt.cli import main
from agentrt.models import Message, Reply, Request, Usage, chat_completions, responses
from agentrt.models.adapter import split_thought
from agentrt.models.openai import OpenAI
from agentrt.testing import ScriptedModel, use
from tests.support import dialects, library, shop
from tests.support.machines import SHOP, one_phase
from tests.support.processes import kill, spawn

# The model, the fake's dialect, and who sells it.
SERVERS = {
    "claude": ("claude-sonnet-5-6", dialects.Chat, "anthropic"),
    "openai": ("openai:gpt-6.1-terra", dialects.OpenAI, "openai"),
    "openrouter": ("openai:anthropic/claude-sonnet-5.6", dialects.OpenRouter, "openrouter"),
    "gemini": ("openai:gemini-3.8-flash", dialects.Gemini, "google"),
    "deepseek": ("openai:deepseek-flash", dialects.DeepSeek, "deepseek"),
    "ollama": ("openai:qwen3", dialects.Ollama, None),
    "vllm": ("openai:Qwen/Qwen3-8B", dialects.Vllm, None),
    "llama.cpp": ("openai:local", dialects.Chat, None),
    "parts": ("openai:magistral", dialects.Parts, None),
}
TURNS = [[use("email", to="a"), use("email", to="b")], use("email", to="c")]
ask = one_phase(lambda ctx: ctx.model("Hello"))


class Sent(BaseModel):
    total: int


@pytest.fixture(params=SERVERS)
def server(request, provider):
    provider.model, dialect, provider.seller = SERVERS[request.param]
    provider.dialect = dialect()
    provider.script = [*TURNS, {"total": 3}]
    return provider


def test_a_tool_loop_with_parallel_calls_and_its_bill(server):
    run = Agent(shop.TOOLS, output=Sent).run("go", model=server.model, **server.options)
    assert (run.output, sorted(shop.ledger())) == (Sent(total=3), ["email a", "email b", "email c"])
    used = server.usage
    billed = {
        "input_tokens": used.total() - used["output_tokens"],
        "output_tokens": used["output_tokens"],
        "cache_read_tokens": used["cache_read_input_tokens"],
        "cache_write_tokens": used["cache_creation_input_tokens"],
    }
    name = server.model.removeprefix("openai:")
    price = server.seller and genai_prices.calc_price(
        genai_prices.Usage(**billed), name, provider_id=server.seller
    )
    cost = price and pytest.approx(float(price.total_price), abs=1e-8)
    assert run.usage == billed | {"cost_usd": cost, "reserved_tokens": 0, "reserved_usd": 0}
    assert "skip_thought" not in json.dumps(server.bodies)
    assert '"reasoning_content": ""' not in json.dumps(server.bodies)
    assert run.replay() is None


def test_a_typed_answer_and_the_thinking_behind_it(server):
    server.script = [{"total": 3}]
    run = Agent(output=Sent).run("go", id="r", model=server.model, **server.options)
    assert run.output == Sent(total=3)
    shows_none = (
        type(server.dialect) in (dialects.Gemini, dialects.OpenAI) or "local" in server.model
    )
    shown = CliRunner().invoke(main, ["inspect", "r"]).stdout
    assert (f"thinks {dialects.THOUGHT}" in shown) != shows_none


def test_a_kill_and_a_resume(server):
    reached = threading.Event()

    def stall(request):
        if len(request.messages) > 1 and not reached.is_set():
            reached.set()
            return "silent"

    server.fault = stall
    process = spawn(
        *("start", "go", "--agent", f"{SHOP}:clerk", "--id", "r"),
        *("--model", server.model, "--base-url", server.url),
    )
    assert reached.wait(90)
    kill(process)
    assert shop.clerk.resume("r").output == '{"total":3}'
    assert sorted(shop.ledger()) == ["email a", "email b", "email c"]


def test_the_budget_holds(server):
    server.script, server.padding = ["An answer."], 3000
    many = one_phase(lambda ctx: ctx.gather(ctx.model(str(n), max_tokens=4000) for n in range(30)))
    price = None if server.seller else (1, 2)
    run = many.run("go", model=server.model, budget=0.02, price=price, **server.options)
    assert run.status == "waiting"
    assert run.usage["cost_usd"] + run.usage["reserved_usd"] <= 0.02


@pytest.mark.parametrize("name", ["openai", "gemini", "deepseek"])
def test_a_conversation_that_another_model_began_goes_on(provider, name):
    model, dialect, _ = SERVERS[name]
    provider.dialect, provider.script = dialect(), [use("refund", order="7"), "Done."]
    run = shop.clerk.run("go", id="r", model=ScriptedModel(provider.script)).approve()
    assert run.resume(model=model, **provider.options).output == "Done."


HOSTS = {
    "api.openai.com": dialects.OpenAI,
    "openrouter.ai": dialects.OpenRouter,
    "generativelanguage.googleapis.com": dialects.Gemini,
    "api.deepseek.com": dialects.DeepSeek,
    "localhost:11434": dialects.Ollama,
    "localhost:8000": dialects.Vllm,
    "localhost:8080": dialects.Chat,
}
MANUAL = (Path(__file__).parents[2] / "docs/models.md").read_text()


@pytest.fixture
def redirected(provider, monkeypatch):
    """Whatever address a client is given, its requests go to the fake, and are listed here."""
    send, seen = httpx2.AsyncHTTPTransport.handle_async_request, []

    async def redirect(self, request):
        seen.append(request.url)
        endpoint = re.search(r"chat/completions|responses.*|messages.*", request.url.path)[0]
        request.url = httpx2.URL(f"{provider.url}/v1/{endpoint}")
        return await send(self, request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", redirect)
    return seen


@pytest.mark.parametrize("host", HOSTS)
def test_the_manuals_command_for_each_server(provider, redirected, monkeypatch, docs, host):
    lines = re.findall(
        r"(?m)^(?:(\w+)=\S+ )?agentrt start (.*openai:.*)", MANUAL.replace("\\\n", "")
    )
    ((variable, line),) = [
        pair
        for pair in lines
        if host in pair[1] or ("--base-url" not in pair[1] and "api.op" in host)
    ]
    monkeypatch.setenv(variable or "UNUSED", "made-up-1")
    provider.dialect = HOSTS[host]()
    words = [library.QUESTION, *shlex.split(line, comments=True)[1:], "--docs", str(docs)]
    done = CliRunner().invoke(main, ["start", *words, "--id", "r"])
    assert "47 metres" in done.stdout, done.stderr
    assert {url.netloc.decode() for url in redirected} == {host}
    assert provider.keys == {"Bearer made-up-1" if variable else "Bearer none"}
    assert (open_run("r").usage["cost_usd"] is None) == host.startswith("localhost")
    if host == "api.openai.com":
        assert ({url.path for url in redirected}, provider.refusals) == ({"/v1/responses"}, [])


def test_a_price_is_that_of_the_provider_addressed():
    def dollars(url):
        model = OpenAI("deepseek/deepseek-v3.2", client=openai.OpenAI(api_key="x", base_url=url))
        return model.price(Usage(1000, 1000))

    assert dollars("https://openrouter.ai/api/v1") > 0
    assert dollars("http://127.0.0.1:8000/v1") is None


def test_an_azure_client_keeps_its_own_paths_and_key(site):
    client = openai.AzureOpenAI(api_key="made-up", azure_endpoint=site.url, api_version="v")
    ask.run("go", model=OpenAI("mine", client=client))
    assert site.seen[0].path.startswith("/openai/deployments/mine/chat/completions?")
    assert site.seen[0].headers["api-key"] == "made-up"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a</think>\n\nb", "b"),
        ("a\n</think>\n\nb", "b"),
        ("<think>a, cut off", ""),
        ("<thought>a</thought>b", "b"),
        ("Wrap it in <think> and </think>\nas here.", None),
        ("<think>a</think><think>b</think>c", "c"),
        ("Write:\n```\n</think>\n```\nas here.", None),
        ("Close it with </think> at the end.", None),
    ],
)
def test_reasoning_in_tags_is_not_the_answer(text, answer):
    assert split_thought(text)[1] == (text if answer is None else answer)


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece('{"n":', "f", index=0),
            piece('{"n":', "f", index=1),
            piece("1}", index=0),
            piece("2}", index=1),
        ],
        [piece('{"n":1}', "f", id="same", index=0), piece('{"n":2}', "f", id="same", index=0)],
        [
            piece('{"n":', "f", id="a"),
            piece("1}", "f", id="a"),
            piece("", "f", id="b"),
            piece('{"n":2}'),
        ],
        [
            piece('{"n":', "f", id="a", index=0),
            piece("1}", id="x", index=0),
            piece({"n": 2}, "f", index=1),
        ],
    ],
    ids=["interleaved", "one id", "name repeated", "id on each piece"],
)
def test_parallel_calls_are_told_apart(pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [one]}}]} for one in pieces]
    chunks.append({"choices": [{"finish_reason": "tool_calls"}]})
    calls = chat_completions.reply(chunks, "m", Request(()), 0).message.calls
    assert [call.parsed() for call in calls] == [{"n": 1}, {"n": 2}]
    assert len({call.id for call in calls}) == 2


def test_a_count_that_is_null_leaves_the_reservation_standing(provider, monkeypatch):
    provider.script = ["Hi."]
    null = {"prompt_tokens": None, "completion_tokens": 2}
    monkeypatch.setattr(dialects.Chat, "usage", lambda self, **counts: null)
    run = ask.run("go", model="openai:local", **provider.options)
    assert (run.output, run.usage["reserved_tokens"] > 16_000) == ("Hi.", True)


def test_a_schema_with_too_many_unions_is_validated_here_instead(provider):
    wide = create_model("Wide", **{f"f{n}": (int | None, None) for n in range(17)})
    provider.script = lambda request: {"f0": "one"} if len(request.messages) == 1 else {"f0": 1}
    assert Agent(output=wide).run("go", **provider.options).output.f0 == 1
    assert len(provider.refusals) == 1


@pytest.mark.parametrize(
    ("model", "error", "attempts"),
    [
        ("openai:local", {"code": 502, "message": "Upstream failed"}, 2),
        ("openai:local", {"code": "429", "message": "Slow down"}, 2),
        ("openai:local", {"code": 402, "message": "Pay first"}, 1),
        ("claude-sonnet-5-6", {"type": "throttlingException", "message": "Wait"}, 2),
        ("claude-sonnet-5-6", {"type": "modelStreamErrorException", "message": "Oops"}, 2),
        ("claude-sonnet-5-6", {"type": "validationException", "message": "No"}, 1),
    ],
)
def test_only_a_passing_error_inside_a_stream_is_retried(provider, model, error, attempts):
    provider.script = ["Hi."]
    provider.fault = lambda request: error if len(provider.requests) == 1 else None
    assert ask.run("go", model=model, **provider.options).calls[0].attempts == attempts


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:local"])
def test_a_stream_of_pings_meets_the_timeout_and_the_time_limit(provider, monkeypatch, model):
    provider.script = ["Hi."]
    provider.fault = lambda request: "pings" if len(provider.requests) == 1 else None
    assert ask.run("go", model=model, model_timeout=2, **provider.options).output == "Hi."
    monkeypatch.setattr("agentrt.runtime.model_calls.OVERTIME_SECONDS", 0.1)
    provider.fault = lambda request: "pings"
    run = ask.run("go", model=model, time_limit=3, **provider.options)
    assert "time limit" in run.waiting[0].detail


def test_thinking_is_not_asked_of_a_model_that_refuses(provider):
    provider.script = ["Hi."]
    assert ask.run("go", model="claude-haiku-4-5", **provider.options).output == "Hi."
    assert provider.refusals == []


def test_a_turn_of_only_empty_thinking_is_not_sent_back(provider):
    empty = Reply(Message("assistant"))
    provider.script = lambda request: "Hi." if request.messages[1:] else empty
    assert (Agent().run("go", **provider.options).output, provider.refusals) == ("Hi.", [])


@pytest.mark.parametrize("subject", [ask, Agent()], ids=["machine", "agent"])
@pytest.mark.parametrize("options", [{}, {"context_window": 4096}], ids=["unknown", "known"])
def test_a_reply_that_filled_the_window_is_not_asked_for_again_unchanged(
    provider, subject, options
):
    provider.window = 4096
    provider.script = lambda request: "Short." if "shorter" in str(request) else "long " * 9000
    run = subject.run("go", model="openai:local", **provider.options, **options)
    assert (run.output, len(provider.requests)) == ("Short.", 2)


def test_an_item_that_is_streamed_twice_counts_once():
    item = {"id": "m", "type": "message", "content": [{"text": '{"total": 1}'}]}
    events = [{"type": "response.output_item.done", "item": item}] * 2
    events.append({"type": "response.completed", "response": {}})
    assert responses.reply(events, "m", None, 0).message.text == '{"total": 1}'


def test_openais_own_key_does_not_go_to_another_provider(provider, redirected, monkeypatch):
    options = {"model": "openai:deepseek-flash", "base_url": "https://api.deepseek.com"}
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-proj-made-up")
    assert "Set DEEPSEEK_API_KEY" in ask.run("go", **options).error
    assert redirected == []
