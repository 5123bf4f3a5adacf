"""Code gets true values, and nothing else does."""

import json
import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from agentrt import (
    DONE,
    Agent,
    Machine,
    ToolContext,
    ToolError,
    assistant,
    import_run,
    open_run,
    tool,
)
from agentrt.core import secrets
from agentrt.core.errors import MissingSecret
from agentrt.environment import learn_environment, learn_variables
from agentrt.testing import ScriptedModel, assert_replays, use
from tests.support import shop
from tests.support.machines import Box, one_phase, stored_bytes
from tests.support.processes import cli

TOKEN = "made-up-token-77c1d0"
PEM = "-----BEGIN MADE UP-----\nmadeUpLineOfAKeyFile0123456789\n-----END MADE UP-----"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    forget(monkeypatch)
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)


def forget(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@tool(idempotent=True)
def config() -> str:
    return f"token={TOKEN}"


async def reading(state, ctx):
    return using, replace(state, output=await ctx.call(config))


async def using(state, ctx):
    sent = await ctx.call(shop.email, to=state.output)
    return DONE, replace(state, output=[sent, await ctx.call(shop.refund, order=ctx.goal)])


user = Machine(Box, {reading: [using], using: [DONE]})
pieces = st.sampled_from(
    [
        TOKEN,
        "[redacted:$SHOP_TOKEN]",
        "[redacted:$A#",
        "0123abcd]",
        "\ufffd",
        "{0000}",
        "\0",
        "\udc80",
    ]
)


@given(st.lists(pieces | st.text(max_size=3)).map("".join))
def test_revealing_undoes_sealing_whatever_the_text_imitates(text):
    learn_environment()
    for true in (text, secrets.seal(text, "salt")):
        sealed = secrets.seal(true, "salt")
        assert TOKEN not in sealed.encode().decode()
        assert secrets.reveal(sealed, "salt") == true


def test_phases_and_tools_get_true_values_live_and_after_a_resume(database):
    run = user.run(f"order {TOKEN}")
    assert run.waiting[0].arguments == {"order": "order [redacted:$SHOP_TOKEN]"}
    assert run.approve().resume().output == [
        f"did email token={TOKEN}",
        f"did refund order {TOKEN}",
    ]
    assert TOKEN not in json.dumps(run.to_dict())
    assert TOKEN.encode() not in stored_bytes()


@pytest.mark.parametrize("now", ["", "another-token-0b11e4"], ids=["missing", "changed"])
def test_a_resume_without_the_value_stops_and_names_it(monkeypatch, now):
    run = user.run("7").approve()
    forget(monkeypatch)
    monkeypatch.setenv("SHOP_TOKEN", now)
    assert "SHOP_TOKEN" in run.resume().error
    assert len(shop.ledger()) == 1
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    assert run.resume().output[0] == f"did email token={TOKEN}"
    forget(monkeypatch)
    with pytest.raises(MissingSecret):
        _ = run.refresh().output


def test_a_calls_identity_does_not_depend_on_the_environment(monkeypatch):
    monkeypatch.delenv("SHOP_TOKEN")
    before = user.run("7").approve()
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    after = user.run("7")
    assert [call.digest for call in before.calls] == [call.digest for call in after.calls]
    assert before.resume().status == "done"


def test_a_model_sees_a_marker_and_cannot_spend_it(monkeypatch):
    seen = []

    def script(request):
        seen.append(repr(request))
        told = [result.text for message in request.messages for result in message.results]
        turns = [use(config), use("email", to=told and told[0]), use("refund", order="7"), told]
        return turns[len(told)]

    run = Agent([config, *shop.TOOLS], model=ScriptedModel(script)).run("go").approve()
    forget(monkeypatch)
    monkeypatch.delenv("SHOP_TOKEN")  # only the model read it, so the run does not need it
    shown, refusal, _ = json.loads(run.resume().output)
    assert shown == "token=[redacted:$SHOP_TOKEN]"
    assert refusal.startswith("Not run: its arguments hold a marker")
    assert (shop.ledger(), TOKEN in "".join(seen)) == (["refund 7"], False)


def test_a_prompt_is_masked_on_its_way_to_the_model():
    echo = ScriptedModel(lambda request: request.system + request.messages[0].text)
    run = one_phase(lambda ctx: ctx.model(TOKEN, system=TOKEN)).run("go", model=echo)
    assert run.output == "[redacted:$SHOP_TOKEN]" * 2


@pytest.mark.parametrize(
    "goal", ["https://jira.test/?projectKey=OPS", "sk-hynix-quarterly-earnings", "a://b:c4f3@d/"]
)
def test_a_goal_and_a_tools_own_error_arrive_as_they_were_written(goal):
    @tool(idempotent=True)
    def refuse(text: str) -> None:
        raise ToolError(text)

    async def body(ctx):
        await ctx.ask("Go on?")
        return (await ctx.attempt(refuse, {"text": ctx.goal})).error

    assert one_phase(body).run(goal).resolve(result="yes").resume().output == goal


def test_a_first_state_an_error_and_a_programs_own_marker_reach_a_tool_as_they_are():
    @tool(idempotent=True)
    def broken() -> None:
        raise OSError(f"http://h/?token={TOKEN}&key=OPS")

    async def body(ctx):
        for text in (ctx.goal, (await ctx.attempt(broken, {})).error, "[redacted:name]"):
            await ctx.call(shop.email, to=text)

    one_phase(body).run(Box(TOKEN))
    assert shop.ledger() == [
        f"email {TOKEN}",
        f"email OSError: http://h/?token={TOKEN}&key=OPS",
        "email [redacted:name]",
    ]


def test_any_key_in_a_variables_address_is_a_credential():
    learn_variables({"HOOK_URL": "https://h/?partner_key=made-up-41ab07&page=2"})
    assert secrets.mask("made-up-41ab07") == "[redacted:$HOOK_URL]"


def test_a_password_in_the_goal_is_not_listed_exported_or_put_on_a_page():
    run = user.run("Copy postgres://me:hunter2@db/shop", id="r").approve().resume()
    run.export("r.json")
    cli("inspect", "r", "--html", "r.html")
    shown = cli("list").stdout + Path("r.json").read_text() + Path("r.html").read_text()
    assert "hunter2" not in shown
    assert_replays("r.json", user)


def test_a_password_in_the_goal_stays_out_of_a_childs_export_and_of_notices():
    password = "hunter2hunter2xyz"

    @tool
    def log_in(context: ToolContext) -> None:
        context.notice(f"Trying {password}")

    child = one_phase(lambda ctx: ctx.call(log_in))
    run = one_phase(lambda ctx: ctx.run(child, password)).run(f"Use postgres://u:{password}@db/x")
    assert run.status == "done"
    for one in (run, *run.children):
        one.export("r.json")
        assert password not in Path("r.json").read_text()


@pytest.mark.parametrize("value", ["/madeUp/x9K7MDENGbPxRf", 'made"Up@9/x7 #K\\é', PEM])
@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, repr, quote, quote_plus, str.encode, lambda v: v.splitlines()[len(v) // 70]],
)
def test_a_credential_is_found_however_it_is_spelt(monkeypatch, value, spell):
    monkeypatch.setenv("OTHER_SECRET", value)
    run = one_phase(lambda ctx: ctx.call(tool(lambda: spell(value), name="show"))).run("go")
    assert run.output == spell(value)
    assert b"made" not in stored_bytes()


def test_a_credential_that_a_validation_error_shortens_is_found(monkeypatch):
    monkeypatch.setenv("LONG_TOKEN", long := "madeUp0123456789" * 4)
    check = tool(lambda: TypeAdapter(int).validate_python(long), name="check")
    assert "redacted" in Agent([check], model=shop.scripted(use(check))).run("go").output
    assert b"madeUp" not in stored_bytes()


def test_words_and_paths_are_not_credentials(tmp_path):
    values = {"DB_PASSWORD": "postgres", "SSH_KEY": str(tmp_path / "id"), "TLS_KEY": "~/tls/1.key"}
    learn_variables(values)
    assert [secrets.mask(value) for value in values.values()] == list(values.values())


def test_the_index_holds_no_credential(docs):
    (docs / "setup.md").write_text(f"The service key is {TOKEN} for now.")
    model = shop.scripted(use("search_documents", query="service key"))
    assert "[redacted:$SHOP_TOKEN]" in assistant.run("go", docs=docs, model=model).output
    assert TOKEN.encode() not in stored_bytes()


@pytest.mark.parametrize(
    ("path", "old", "new", "written"),
    [
        ("a.yml", "5432", "6543", True),
        ("a.yml", "token:", "public:", False),
        ("a.yml", "port: 5432", "token: [redacted:$SHOP_TOKEN]", False),
        ("b.yml", "5432", "6543", False),
    ],
    ids=["kept", "changed", "copied", "moved"],
)
def test_a_write_may_only_leave_a_credential_where_it_is(
    docs, monkeypatch, path, old, new, written
):
    monkeypatch.setenv("SIGNING_KEY", PEM)
    (docs / "a.yml").write_text(before := f"port: 5432\ntoken: {TOKEN}\n{PEM}\n")

    def script(request):
        told = request.messages[-1].results
        content = told and told[0].text.replace(old, new) + "\n"
        turns = [use("read_file", path="a.yml"), use("write_file", path=path, content=content), "."]
        return turns[len(request.messages) // 2]

    assistant.run("go", workspace=docs, model=ScriptedModel(script)).approve().resume()
    assert (docs / "a.yml").read_text() == (before.replace(old, new) if written else before)
    assert not (docs / "b.yml").exists()


def test_an_imported_run_replays_but_expands_no_marker(monkeypatch):
    user.run("7", id="r").export("r.json")
    assert "SHOP_TOKEN" in user.resume(import_run("r.json", id="copy").id).error
    forget(monkeypatch)
    del os.environ["SHOP_TOKEN"]
    assert_replays("r.json", user)
    assert open_run("r").replay(user) is None


def test_a_runs_own_credential_is_known_while_it_runs_and_not_for_ever():
    plain, own = one_phase(lambda ctx: ctx.now()), "made-up-header-77aa01"

    @tool
    def others() -> str:
        for number in range(40):
            plain.run("go", headers={"X-Request": f"request-{number:08}"})
        return own

    run = one_phase(lambda ctx: ctx.call(others)).run("go", headers={"X-Own": own})
    assert (run.status, own.encode() in stored_bytes()) == ("done", False)
    assert len(secrets._known.held) - len(secrets._known.lasting) <= secrets.MOST_IDLE


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("REPORT_S3_KEY", "reports/2024/q1.csv", False),
        ("DB_PASSWORD", "Kq7/xT2=pL9@vB4.mZ8wR1", True),
        ("OWN_KEY", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY", True),
        ("OWN_KEY", "eyJh.eyJz.SflKxwRJ", True),
    ],
)
def test_the_path_of_an_object_is_no_credential(name, value, is_secret, monkeypatch):
    monkeypatch.setenv(name, value)
    said = one_phase(lambda ctx: ctx.model(value)).run(
        "go", model=ScriptedModel(lambda r: r.messages[0].text)
    )
    assert ("[redacted" in said.output) is is_secret
