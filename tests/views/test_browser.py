from pathlib import Path

import httpx2
from playwright.sync_api import expect

from agentrt import Agent, open_run, research, tool
from agentrt.testing import ScriptedModel, use
from agentrt.views.cards import open_cards
from tests.support import library, shop
from tests.support.machines import one_phase
from tests.support.processes import cli, kill, spawn, until


def test_a_killed_and_resumed_run_shows_its_crash_and_its_passages(page, provider, docs):
    provider.fault = lambda request: "silent" if library.role(request) == "writing" else None
    process = spawn("start", library.QUESTION, "--docs", docs, "--base-url", provider.url)
    until(lambda: "writing" in map(library.role, provider.requests))
    kill(process)
    provider.fault = lambda request: None
    research.resume("last")
    cli("inspect", "last", "--html", "run.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(Path("run.html").resolve().as_uri())
    expect(page.locator(".mark")).to_have_text(["crashed", "resumed"])
    expect(page.locator(".arrow.taken")).to_have_count(4)
    page.get_by_label("Show passage 2").first.click()
    expect(page.get_by_role("dialog").locator("blockquote")).to_have_text(
        "The Vesk lighthouse was first lit in 1871."
    )
    page.keyboard.press("Escape")
    page.get_by_label("Show passage 1").first.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("47 metres")
    page.keyboard.press("Escape")
    page.locator(".bar.model").last.click()
    expect(page.locator("details[open]")).to_contain_text("Claims to judge")
    page.locator("#state-2 summary").click()
    expect(page.locator("#state-2 pre")).to_contain_text(
        '"text": "The Orla lighthouse is 47 metres tall."'
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_waiting_call_can_be_approved_and_the_page_follows_the_run(page, ui):
    page.goto(ui)
    run = shop.refunder.run("Refund it", id="r")
    page.get_by_role("link", name="Refund it").first.click()
    expect(page.locator(".notice pre")).to_have_text('order = "7"')
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("[id^=situation]")).to_contain_text(
        f"--runs-dir {run.store.folder} resume r"
    )
    run.resume()
    expect(page.locator("#result pre")).to_have_text("did email a | did refund 7")


def test_a_doubt_can_be_resolved_and_a_call_denied(page, ui):
    @tool
    def lost() -> str:
        raise TimeoutError

    run = Agent(
        [lost, shop.refund], model=shop.scripted([use(lost), use("refund", order="7")])
    ).run("go", id="r")
    page.goto(ui + "runs/r")
    for button, text in (("It happened", "found it"), ("Deny", "too late")):
        page.get_by_role("textbox").first.fill(text)
        page.get_by_role("button", name=button).click()
        expect(page.locator(".verdict").last).to_contain_text(text)
    assert run.resume().output == "found it | The user denied this call. Their reason: too late"


def test_an_answered_card_stays_in_place_and_a_double_click_answers_one_call(page, ui):
    turns = [use("refund", order=order) for order in "12"], use("refund", order="3")
    run = Agent([shop.refund], model=shop.scripted(*turns)).run("go", id="r")
    page.goto(ui + "runs/r")
    cards = page.locator(".card")
    places = [card.bounding_box() for card in cards.all()]
    page.get_by_role("textbox").last.fill("half typed")
    page.get_by_role("button", name="Approve").first.dblclick(delay=200)
    expect(cards.first.locator(".verdict")).to_contain_text("Approved by")
    assert [waiting.arguments for waiting in run.refresh().waiting] == [{"order": "2"}]
    expect(page.get_by_role("textbox")).to_have_value("half typed")
    run.approve().resume()  # someone else answers the second, and the run asks about a third
    expect(cards).to_have_count(3)
    expect(cards.nth(1)).to_contain_text("answered elsewhere: half typed")
    assert [card.bounding_box() for card in cards.all()[:2]] == places


def test_approve_does_not_discard_an_edit_and_an_empty_answer_is_refused(page, ui):
    run = one_phase(lambda ctx: ctx.ask("Send?", proposal="Dear Ann")).run("go", id="r")
    page.goto(ui + "runs/r")
    page.get_by_role("button", name="Send my answer").click()
    expect(page.locator(".card").get_by_role("alert")).to_contain_text("is empty")
    page.get_by_role("textbox").fill("Dear Bo")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".card").get_by_role("alert")).to_contain_text(
        "would discard what you typed"
    )
    page.get_by_role("button", name="Send my answer").click()
    expect(page.locator(".verdict")).to_contain_text("Dear Bo")
    assert run.resume().output == "Dear Bo"


def test_over_http_an_id_is_exact(ui):
    run = shop.refunder.run("go")
    form = {"waiting": open_cards(run)[0].id, "verdict": "approve"}
    for name in (run.id[:6], "last"):
        sent = httpx2.post(
            f"{ui}runs/{name}/answer", data=form, headers={"origin": ui.rsplit("/", 2)[0]}
        )
        assert sent.status_code == 404
    assert run.refresh().waiting


def test_scripts_and_remote_images_stay_inert(page, site, docs):
    evil = (
        f"Orla </script></pre><script>window.pwned=1</script><img src='{site.url}/x' "
        f"onerror='window.pwned=1'> ![i]({site.url}/y) [a](javascript:window.pwned=1)"
    )
    (docs / "<img src=x onerror=window.pwned=1>.txt").write_text(evil)
    gated = tool(lambda text: text, name="gated", approval=True)
    runs = [
        research.run(evil, docs=docs, model="none"),
        Agent([gated], model=ScriptedModel([use(gated, text=evil)])).run(evil),
        Agent(model=ScriptedModel([evil])).run("go"),
    ]
    for run in runs:
        cli("inspect", run.id, "--html", "run.html")
        page.goto(Path("run.html").resolve().as_uri())
        for summary in page.locator("details[id] > summary").all():
            summary.click()
        expect(page.locator("main")).to_contain_text("<script>window.pwned=1</script>")
        assert page.evaluate(
            "[window.pwned, document.images.length, document.scripts.length, "
            "document.querySelectorAll('[href^=javascript]').length]"
        ) == [None, 0, 2, 0]
    assert site.seen == []


def test_the_server_wants_its_token_its_host_and_its_origin(ui):
    run = shop.refunder.run("go", id="r")
    origin, answer = ui.rsplit("/", 2)[0], ui + "runs/r/answer"
    form = {"waiting": open_cards(run)[0].id, "verdict": "approve"}
    refused = [
        httpx2.get(origin + "/"),
        httpx2.get(origin + "/wrong/runs/r"),
        httpx2.post(answer, data=form),
        httpx2.post(answer, data=form, headers={"origin": "http://evil.test"}),
        httpx2.get(ui, headers={"host": "evil.test"}),
        httpx2.post(answer, data=form | {"waiting": "stale"}, headers={"origin": origin}),
    ]
    assert [response.status_code for response in refused] == [403, 403, 403, 403, 400, 409]
    assert open_run("r").waiting
    assert origin.startswith("http://127.0.0.1:")
    assert httpx2.post(answer, data=form, headers={"origin": origin}).status_code == 200
