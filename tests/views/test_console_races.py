"""The console when a send is slow or lost, two people answer, or an answer does not hold."""

from pathlib import Path
from typing import Annotated

import pytest
from playwright.sync_api import expect
from pydantic import AfterValidator

from agentrt import Agent, ToolError, list_runs, open_run, tool
from agentrt.server import Caller
from tests.support import served, shop
from tests.support.processes import until
from tests.support.served import REFUND, calling, start, stopped


def within_policy(amount: float) -> float:
    if amount > 100:
        raise ValueError("over the limit of the policy")
    return amount


def payment(amount: float) -> str:
    if Path("closed").exists():
        raise ToolError("The account is closed.")
    return f"Pay {amount:g} to Ann"


@tool(approval=True, preview=payment)
def pay(amount: Annotated[float, AfterValidator(within_policy)]) -> str:
    """Pay Ann."""
    return shop.act("pay", f"pay {amount:g}")


PAY = calling(["pay", {"amount": 39}])


@pytest.fixture
def url(provider):
    def identify(request):
        return Caller(request.headers.get("name", "al"), staff=True)

    provider.script = served.script
    with served.mounted(provider, also=[Agent([pay], name="payer")], identify=identify) as url:
        yield url


@pytest.fixture
def http(url):
    with served.client(url) as client:
        yield client


@pytest.fixture
def other(page):
    """Bo's browser."""
    return page.context.browser.new_page(extra_http_headers={"name": "bo"})


def hold(page, pattern):
    """Keep the page's requests to these addresses from leaving, and give the list of them."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def first_of(page, held):
    until(lambda: page.wait_for_timeout(20) or held)
    return held.pop(0)


def lose_reply(request):
    """Let a request reach the server, and break the connection before its reply."""
    request.fetch()
    request.abort()


def approve_as(page, amount):
    if not page.get_by_label("amount").is_visible():
        page.get_by_text("Change the arguments").click()
    page.get_by_label("amount").fill(amount)
    page.get_by_role("button", name="Approve").click()


def goals():
    return [run.goal for run in reversed(list_runs())]


def test_the_box_clears_at_once_and_what_is_typed_meanwhile_is_sent_alone(page, url, http):
    stopped(http, start(http, "Hi.", id="r"))
    page.goto(f"{url}/threads/r")
    held, box = hold(page, "**/threads"), page.get_by_label("Your next message")
    box.press_sequentially("Pay <b>me</b>.\n")
    expect(box).to_have_value("")
    box.press_sequentially("\nThanks.\nAnd")
    expect(page.locator(".outbox .said")).to_have_text(
        ["Pay <b>me</b>.Sending…", "Thanks.Sending…"]
    )
    for _ in range(2):
        first_of(page, held).continue_()
    expect(page.locator(".said")).to_have_text(["Hi.", "Pay <b>me</b>.", "Thanks."])
    expect(box).to_have_value("And")
    assert goals() == ["Hi.", "Pay <b>me</b>.", "Thanks."]


def test_a_failed_send_gives_the_text_back_until_it_is_seen_to_have_arrived(page, url, http):
    stopped(http, start(http, "Hi.", id="r"))
    page.goto(f"{url}/threads/r")
    held, box = hold(page, "**/threads"), page.get_by_label("Your next message")
    updates = hold(page, "**/threads/r?*")
    box.press_sequentially("Pay me.\nSoon")
    lose_reply(first_of(page, held))
    expect(box).to_have_value("Pay me.\nSoon")
    expect(page.locator("#composer .refusal")).to_contain_text("did not answer")
    first_of(page, updates).continue_()
    expect(box).to_have_value("Soon")
    box.press("Enter")
    first_of(page, held).continue_()
    until(lambda: goals() == ["Hi.", "Pay me.", "Soon"])


def test_a_first_message_whose_reply_is_lost_makes_one_run_however_it_is_sent_again(page, url):
    page.goto(f"{url}/ask")
    held, box = hold(page, "**/threads"), page.get_by_label("Your question")
    box.press_sequentially("Pay me.\n")
    lose_reply(first_of(page, held))
    expect(box).to_have_value("Pay me.")
    box.fill("")
    box.press_sequentially("Pay me.\nTyped meanwhile")
    first_of(page, held).continue_()
    expect(page.get_by_label("Your next message")).to_have_value("Typed meanwhile")
    assert goals() == ["Pay me."]


def test_a_changed_message_whose_first_form_arrived_is_sent_only_after_a_warning(page, url):
    page.goto(f"{url}/ask")
    held, box = hold(page, "**/threads"), page.get_by_label("Your question")
    box.press_sequentially("Pay me\n")
    lose_reply(first_of(page, held))
    expect(box).to_have_value("Pay me")
    box.fill("Pay me now")
    box.press("Enter")
    first_of(page, held).continue_()
    expect(page.get_by_role("alert")).to_contain_text("did arrive: “Pay me”")
    assert goals() == ["Pay me"]
    box.press("Enter")
    first_of(page, held).continue_()
    expect(page.locator(".reply")).to_have_text("You said: Pay me now")


@pytest.mark.parametrize("sees_it_first", [False, True])
def test_the_loser_of_a_race_is_told_for_good_and_keeps_their_edit(
    page, other, url, http, sees_it_first
):
    stopped(http, start(http, REFUND, id="r"))
    for browser in (page, other):
        browser.goto(f"{url}/threads/r")
    held, updates = hold(other, "**/answer"), [] if sees_it_first else hold(other, "**/r?*")
    approve_as(other, "10")
    page.get_by_role("button", name="Approve").click()
    expect((other if sees_it_first else page).locator(".reply")).to_have_text("did refund 7 39")
    first_of(other, held).continue_()
    if not sees_it_first:
        first_of(other, updates).continue_()
    for _ in range(2):
        expect(other.locator(".verdict")).to_contain_text("Approved by al.")
        expect(other.locator(".card pre")).to_contain_text("amount = 39")
        expect(other.locator(".aside")).to_be_visible()
        expect(other.locator(".aside")).to_have_text(
            "Yours was not used, as this was answered elsewhere: Approve, amount = 10"
        )
        other.reload()
    expect(page.locator(".verdict")).to_contain_text("Approved by al.")
    expect(page.locator(".aside")).to_have_count(0)
    assert shop.ledger() == ["refund 7 39"]


def test_a_rejected_edit_brings_the_form_back_each_time_for_everyone(page, other, url, http):
    stopped(http, start(http, PAY, "payer", id="r"))
    for browser in (page, other):
        browser.goto(f"{url}/threads/r")
    for _ in range(2):  # the second time, the question comes back just as it was
        with page.expect_response("**/answer"):
            approve_as(page, "500")
        expect(page.locator("form[aria-busy]")).to_have_count(0)
        expect(page.locator(".aside")).to_contain_text("asked again")
        expect(page.locator(".card pre")).to_contain_text("over the limit of the policy")
        expect(page.get_by_label("amount")).to_have_value("500")
        expect(page.locator(".verdict")).to_have_count(0)
    assert shop.ledger() == []
    approve_as(other, "20")
    expect(page.locator(".reply")).to_contain_text("did pay 20")
    expect(page.locator(".aside")).to_contain_text("answered elsewhere: amount = 500")


def test_an_approved_call_that_can_no_longer_be_made_says_why(page, url, http):
    stopped(http, start(http, PAY, "payer", id="r"))
    page.goto(f"{url}/threads/r")
    Path("closed").touch()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".card")).to_contain_text("Not run: The account is closed.")


def rewrite_note(run, note):
    """Store another note on the call that waits, as the runtime does when it asks again."""
    sql = "UPDATE call SET note = ? WHERE run = ? AND status = 'waiting'"
    run.store.write(lambda db: db.execute(sql, [note, run.record.key])).result()


def test_a_stale_page_cannot_approve_and_is_shown_what_changed(page, url, http):
    stopped(http, start(http, PAY, "payer", id="r"))
    page.goto(f"{url}/runs/r")
    held = hold(page, "**/answer")
    approve_as(page, "20")
    rewrite_note(open_run("r"), "Its preview has changed.\n\nPay 39 to Bo")
    first_of(page, held).continue_()
    expect(page.locator(".card pre")).to_have_text("Its preview has changed. Pay 39 to Bo")
    expect(page.locator(".aside")).to_contain_text("This has changed")
    assert not open_run("r").answers
    page.get_by_role("button", name="Approve").click()
    assert "amount=20" in first_of(page, held).request.post_data


def test_after_an_edit_every_page_shows_the_arguments_that_ran(page, url, http):
    Path("hold-pay").touch()
    stopped(http, start(http, PAY, "payer", id="r"))
    page.goto(f"{url}/threads/r")
    approve_as(page, "20")
    expect(page.locator(".card pre")).to_have_text("amount = 20")
    expect(page.locator(".used summary")).to_contain_text('{"amount": 20}')
    Path("hold-pay").unlink()
    expect(page.locator(".used summary")).to_have_text('pay {"amount": 20} done')
    page.get_by_role("link", name="Details").click()
    expect(page.locator("summary", has_text="pay(")).to_contain_text("pay(amount=20) edited")


def test_a_stopped_turn_says_that_its_tool_finished(page, url, http):
    Path("hold-a").touch()
    start(http, calling(["email", {"to": "a"}]), id="r")
    until(shop.ledger)
    page.goto(f"{url}/threads/r")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("[id^=stopped]")).to_contain_text("email had begun, and may still finish")
    Path("hold-a").unlink()
    expect(page.locator("[id^=stopped]")).to_contain_text("email finished")


def test_a_doubt_that_is_still_being_checked_can_be_resolved(page, url, http):
    stopped(http, start(http, calling(["lost", {}]), id="r"))
    store = open_run("r").store
    store.write(lambda db: db.execute("UPDATE call SET due = 4e9 WHERE name = 'lost'")).result()
    page.goto(f"{url}/threads/r")
    expect(page.locator(".card h2")).to_contain_text("keeps checking")
    page.get_by_label("Its result").fill("Found.")
    page.get_by_role("button", name="It happened").click()
    expect(page.locator(".reply")).to_have_text("Found.")
