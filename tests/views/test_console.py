"""The console's three jobs in a browser, and what used to get in their way."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pypdfium2
import pytest
from playwright.sync_api import expect

from agentrt import Agent, list_runs, open_run, research, tool
from agentrt.server import Caller
from agentrt.store.records import Batch
from agentrt.testing import ScriptedModel, use
from tests.cli.test_chat import Terminal
from tests.support import languages, library, served, shop
from tests.support.machines import SHOP
from tests.support.processes import AGENTRT, cli, kill, spawn, until
from tests.support.served import REFUND, Server, calling, start, stopped


@pytest.fixture
def server(provider, docs):
    provider.script = served.script
    with Server(provider, "--docs", docs, "--max-budget", 8) as running:
        yield running


def test_see_what_needs_me_answer_it_and_watch_the_run_go_on(page, server):
    page.goto(server.console)
    start(server.http, REFUND, id="r")
    needing = page.locator("#needs-you")
    expect(needing).to_contain_text("refund needs approval")
    expect(page).to_have_title("(1) Runs · agentrt")
    needing.get_by_role("link").first.press("Enter")
    page.get_by_text("Change the arguments").press("Enter")
    page.get_by_label("amount").fill("lots")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.locator(".card").get_by_role("alert")).to_contain_text("cannot take that")
    page.get_by_label("amount").fill("20")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.locator("#result")).to_contain_text("did refund 7 20")
    expect(page.locator(".verdict")).to_be_focused()
    page.reload()
    expect(page.locator(".at-turn")).to_contain_text(': {"amount": 20}')


def test_whoever_loses_a_race_is_told_the_verdict_and_keeps_their_text(page, server):
    stopped(server.http, start(server.http, REFUND, id="r"))
    page.goto(server.console + "runs/r")
    page.get_by_role("textbox").fill("Too much")
    open_run("r").approve(by="Bo")
    expect(page.locator(".verdict")).to_contain_text("Approved by Bo.")
    expect(page.locator(".card")).to_contain_text("answered elsewhere: Too much")


def test_a_ceiling_and_a_message_have_forms(page, server):
    start(server.http, "Hi.", id="r", budget=0.0001)
    page.goto(server.console + "runs/r")
    for dollars, selector, text in (
        ("9", ".card", "budget of up to 8"),
        ("8", "#result", "You said"),
    ):
        page.get_by_label("New budget").fill(dollars)
        page.get_by_role("button", name="Raise it").click()
        expect(page.locator(selector)).to_contain_text(text)
    stopped(server.http, start(server.http, "Go.", "greeter", id="g"))
    open_run("g").resolve(result="payer")
    page.goto(server.console + "runs/g")
    page.get_by_label("The message").fill("!")
    page.get_by_role("button", name="Send", exact=True).click()
    expect(page.locator("#result")).to_contain_text("Hello payer!.")


def test_a_terminal_prompt_notices_an_answer_in_the_console(page, ui):
    terminal = Terminal("start", "go", "--agent", f"{SHOP}:refunder", "--id", "r")
    try:
        until(lambda: "[y]es" in terminal.text)
        page.goto(ui + "runs/r")
        page.get_by_role("button", name="Approve").click()
        until(lambda: "did refund 7" in terminal.text)
        assert "That no longer waits. Approved by" in terminal.text
        assert terminal.process.wait(30) == 0
    finally:
        terminal.close()


def test_find_a_run_among_thousands_see_why_it_failed_and_resume_it(page, server, provider):
    provider.fault = lambda request: (401, "authentication_error", "The key is revoked.")
    stopped(server.http, start(server.http, "Find the needle.", id="needle"))
    provider.fault = lambda request: None
    run = open_run(stopped(server.http, start(server.http, "Hay."))["run_id"])
    copies = [run.store.create(replace(run.record, id=f"h{n}"), Batch()) for n in range(3000)]
    copies[-1].result()
    page.goto(server.console)
    page.get_by_role("link", name="Older runs").click()
    expect(page.locator("#listed li").first).to_contain_text("h2949")
    page.get_by_label("Words of the goal").fill("NEEDLE")
    page.get_by_label("Status").select_option("failed")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#listed li")).to_contain_text("The key is revoked")
    page.reload()
    expect(page.get_by_label("Words of the goal")).to_have_value("NEEDLE")
    page.get_by_role("link", name="Find the needle.").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#result")).to_contain_text("You said")
    expect(page.locator("#path td").last).to_contain_text("$0.00")


def test_chat_with_a_reply_that_is_seen_as_it_is_written(page, server, provider):
    provider.fault = lambda request: "pings" if len(provider.requests) == 2 else None
    page.goto(server.console + "ask")
    expect(page.get_by_label("Your question")).to_be_focused()
    page.keyboard.type("**Hello.**\n")
    expect(page.locator(".reply strong")).to_have_text("Hello.")
    page.get_by_label("Your next message").fill("Go on, at some length.")
    page.keyboard.press("Enter")
    expect(page.locator(".reply").nth(1)).to_contain_text("You said")
    expect(page.locator(".turn").nth(1)).to_contain_text("running")
    expect(page.get_by_label("Your next message")).to_have_value("")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".reply")).to_have_count(1)
    page.get_by_label("Your next message").fill(REFUND)
    page.get_by_role("button", name="Send", exact=True).click()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".reply").last).to_have_text("did refund 7 39")


def test_ask_a_question_read_the_report_with_its_sources_and_follow_up(page, server, provider):
    def writer(request):
        draft = library.draft(request)
        return draft | {"analysis": [[draft["summary"][0] | {"text": "Orla is 74 metres tall."}]]}

    provider.script = library.script(writing=writer)
    provider.fault = lambda request: until(lambda: not Path("hold").exists()) and None
    Path("hold").touch()
    page.goto(server.console + "ask")
    page.get_by_label("Agent").select_option("research")
    page.get_by_label("Your question").fill(library.QUESTION)
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".working")).to_contain_text("planning")
    Path("hold").unlink()
    page.get_by_text("What the check removed").click()
    expect(page.locator("[id^=removed]")).to_contain_text("74 metres tall. the number 74 is not in")
    with page.expect_download() as download:
        page.get_by_role("link", name="Word").click()
    assert download.value.suggested_filename == "report.docx"
    page.get_by_label("Your next message").fill("Go deeper.")
    page.keyboard.press("Enter")
    expect(page.locator("article")).to_have_count(2)
    page.get_by_label("Show passage 2").last.click()
    page.get_by_role("link", name="Open the document at this passage").click()
    expect(page.locator("#cited")).to_have_text("The Vesk lighthouse was first lit in 1871.")
    expect(page.get_by_text("has changed")).to_have_count(0)


def test_an_update_moves_nothing_that_the_reader_is_using(page, server):
    Path("hold-29").touch()
    calls = [["email", {"to": str(n)}] for n in range(30)] + [
        ["refund", {"order": "7", "amount": 1}]
    ]
    start(server.http, calling(*calls), id="r")
    page.set_viewport_size({"width": 900, "height": 500})
    page.goto(server.console + "runs/r")
    call = page.locator("details", has_text='email(to="20")')
    call.locator("summary").click()
    expect(call).to_contain_text("did email 20")
    call.locator("pre").last.select_text()
    before = call.bounding_box()
    until(lambda: open_run("r").waiting)
    open_run("r").approve()
    Path("hold-29").unlink()
    expect(page.locator("#result")).to_contain_text("did refund")
    assert abs(call.bounding_box()["y"] - before["y"]) <= 1
    assert page.evaluate("getSelection().toString().trim()") == "did email 20"


def test_the_caret_stays_in_a_card_while_another_is_answered(page, server):
    start(server.http, calling(*(["refund", {"order": n, "amount": 1}] for n in "ab")), id="r")
    page.goto(server.console + "runs/r")
    expect(page.locator(".card")).to_have_count(2)
    page.get_by_role("textbox").last.fill("ac")
    page.keyboard.press("ArrowLeft")
    (run := open_run("r")).approve(run.waiting[0].call)
    expect(page.locator("#steps")).to_contain_text("Approved.")
    page.keyboard.type("b")
    expect(page.get_by_role("textbox")).to_have_value("abc")


def test_a_page_says_when_it_is_stale(page, server):
    stopped(server.http, start(server.http, REFUND, id="r"))
    page.goto(server.console + "runs/r")
    server.kill()
    expect(page.locator("#stale")).to_contain_text("does not answer")
    server.start()
    expect(page.locator("#stale")).to_be_empty()
    open_run("r").cancel(force=True).delete()
    expect(page.locator("#stale")).to_contain_text("deleted")


def exported(page, run):
    cli("inspect", run.id, "--html", "run.html")
    page.goto(Path("run.html").resolve().as_uri())


def test_calls_with_no_row_are_marked_at_their_turn(page):
    good, bad = (
        Agent(name="good", model=ScriptedModel(["Fine."])),
        Agent(name="bad", model=ScriptedModel([""] * 9)),
    )
    turn = [
        use("email", whom="a"),
        use("nonesuch"),
        use("bad", task="Fail."),
        use("good", task="Go."),
    ]
    run = Agent([shop.email, good, bad], model=shop.scripted(turn)).run("go")
    exported(page, run)
    expect(page.locator(".at-turn")).to_contain_text(
        ["failed email", "failed nonesuch", "failed bad", 'delegated good {"task": "Go."}: Fine.']
    )
    errors = cli("inspect", run.id, "--errors").stdout
    assert [f"failed {name}" in errors for name in ("email", "nonesuch", "bad")] == [True] * 3
    assert "delegated" not in errors


def test_each_crash_and_each_attempt_is_drawn(page, provider):
    provider.script, provider.fault = ["Done."], lambda request: "silent"
    command = ["start", "go", "--agent", f"{SHOP}:clerk", "--base-url", provider.url, "--id", "r"]
    for attempts in (1, 2):
        process = spawn(*command)
        until(lambda attempts=attempts: len(provider.requests) == attempts)
        kill(process)
    provider.fault = lambda request: 500 if len(provider.requests) == 3 else None
    run = open_run("r").resume()
    exported(page, run)
    expect(page.locator(".bar")).to_have_class(
        [f"bar model {s}" for s in ("lost", "lost", "failed", "done")]
    )
    expect(page.locator(".crashes li")).to_contain_text(
        ["Crashed after", "Crashed after", "may have cost up to $0."]
    )
    assert len({mark.bounding_box()["x"] for mark in page.locator(".mark.crashed").all()}) == 2
    expect(page.locator(".axis span")).to_have_count(5)
    (step,) = (
        json.loads(line)
        for line in cli("inspect", "r", "--jsonl").stdout.splitlines()
        if '"next"' in line
    )
    assert step["seconds"] >= run.calls[-1].ended - run.calls[-1].started


@tool(approval=True)
def record(text: str) -> dict:
    return {"b": 1234567890123456789, "10": 1.0, "2": 'a": 5', "#": 1, "lines": text}


def test_values_are_as_stored_and_whole_in_print_and_a_calls_address_opens_it(page):
    lines = "\n".join(f"line {n}" for n in range(120))
    run = Agent([record], model=ScriptedModel([use(record, text=lines), "Done."])).run("go")
    exported(page, run)
    expect(page.locator(".card pre").first).to_contain_text(
        "text =\n  │ line 0\n  │ line 1\n", use_inner_text=True
    )
    exported(page, run.approve().resume())
    page.goto(f"{page.url}#call-{run.calls[1].id}-{run.calls[1].digest}")
    page.reload()
    shown = page.locator("details[open] pre").last
    expect(shown).to_contain_text(
        '{ "b": 1234567890123456789 "10": 1.0 "2": "a\\": 5" "#": 1 "lines": │ line 0 │'
    )
    printed = "".join(
        one.get_textpage().get_text_range() for one in pypdfium2.PdfDocument(page.pdf())
    )
    assert printed.count("line 119") == 2


def test_arabic_runs_leftwards_and_dragging_a_selection_keeps_a_passage_open(page, tmp_path):
    exported(page, languages.researched("ar", tmp_path / "papers"))
    for selector in ("h1", "article p"):
        expect(page.locator(selector).first).to_have_css("direction", "rtl")
    page.get_by_label("Show passage 2").first.click()
    cell = page.get_by_role("dialog").get_by_role("cell", name="21 metres")
    expect(cell).to_have_css("white-space", "nowrap")
    cell.hover()
    page.mouse.down()
    page.mouse.move(3, 3)
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.mouse.click(3, 3)
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_pages_commands_work_from_any_folder(page):
    shop.refunder.run("go", id="r", runs_dir="else where")
    cli("inspect", "r", "--runs-dir", "else where", "--html", "run.html")
    page.goto(Path("run.html").resolve().as_uri())
    command = page.locator(".card pre").last.inner_text().splitlines()[0]
    Path("far").mkdir()
    subprocess.run(
        command.replace("agentrt", " ".join(AGENTRT), 1),
        shell=True,
        cwd="far",
        check=True,
        env=os.environ,
    )
    assert open_run("r", runs_dir="else where").status == "ready"


@pytest.mark.servers
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious_and_nothing_is_wider_than_a_phone(page, server, docs, scheme):
    for name, goal in (("asks", REFUND), ("chat", calling(["email", {"to": "a"}]))):
        stopped(server.http, start(server.http, goal, id=name))
    research.run(library.QUESTION, docs=docs, model=ScriptedModel(library.researcher), id="report")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 360, "height": 700})
    paths = [
        f"{kind}/{name}" for kind in ("runs", "threads") for name in ("asks", "chat", "report")
    ]
    for path in ["", "ask", "runs/report/sources/1", "runs/gone", *paths]:
        page.goto(server.console + path)
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        page.evaluate((served.NODE_MODULES / "axe-core/axe.min.js").read_text())
        found = page.evaluate("axe.run()")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_customer_follows_their_conversation_while_staff_answer(page, provider):
    provider.script = served.script
    with served.mounted(provider, identify=lambda request: Caller("ann", may_answer=False)) as url:
        page.goto(f"{url}/ask")
        page.get_by_label("Your question").fill(REFUND)
        page.keyboard.press("Enter")
        expect(page.locator(".card")).to_contain_text("Someone else has to answer this.")
        list_runs()[0].approve(arguments={"amount": 5}, by="sam")
        expect(page.locator(".reply")).to_contain_text("did refund 7 5")
        expect(page.locator(".verdict")).to_contain_text("Approved. ")
        page.get_by_role("link", name="Runs").click()
        page.locator("#listed a").click()
        expect(page.locator(".used")).to_have_text("refund done")
        expect(page.get_by_role("link", name="Details")).to_have_count(0)
