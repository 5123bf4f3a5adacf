import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, SecretStr

from agentrt import Agent, AgentrtError, import_run, open_run, tool
from agentrt.core.errors import UsageError
from agentrt.history import messages
from agentrt.store import signals
from agentrt.store.factory import open_store
from agentrt.testing import use
from tests.support import shop
from tests.support.machines import one_phase, stored_bytes
from tests.support.processes import cli, cli_json, until


@dataclass(frozen=True)
class Payment:
    amount: float
    at: datetime | None = None


def receiver(count=1, topic="paid", **options):
    async def body(ctx):
        return [repr(await ctx.receive(topic, **options)) for _ in range(count)]

    return one_phase(body)


def test_messages_are_kept_in_order_and_delivered_once(database):
    run = receiver(3).run("go")
    assert [(one.reason, one.detail) for one in run.waiting] == [("message", "paid")]
    assert run.send(0, topic="other").status == "waiting"
    for value, key in ((1, "a"), (1, "a"), (2, None)):
        run.send(value, topic="paid", key=key)
    assert (run.status, run.waiting) == ("ready", [])
    assert run.resume().send(9, topic="paid", key="a").status == "waiting"
    assert run.send(2, topic="paid").resume().output == ["1", "2", "2"]
    assert run.replay() is None


def test_a_finished_run_takes_only_a_message_that_it_has_had(database):
    run = receiver().run("go").send(1, topic="paid", key="a").resume()
    assert run.send(1, topic="paid", key="a").status == "done"
    with pytest.raises(AgentrtError, match="is done"):
        run.send(1, topic="paid", key="b")


def test_a_message_has_its_type_and_one_that_does_not_fit_is_set_aside():
    run, paid = receiver(2, type=Payment).run("go", id="a:1"), Payment(3, datetime.now(UTC))
    run.send({"amount": "much"}, topic="paid").send(paid, topic="paid")
    cli("send", "a:1", '{"amount": 39}', "--topic", "paid")
    assert run.resume().output[1] == repr(Payment(39.0))
    assert str(paid.at.microsecond) in run.output[0]
    shown = cli("inspect", "a:1").stdout
    assert "Message 1 was refused: amount" in shown
    assert '{"amount": "much"}' in shown


@pytest.mark.parametrize(("late", "expected"), [(False, "paid"), (True, "too late")])
def test_whichever_came_first_wins_though_no_process_saw_it(database, skip_time, late, expected):
    async def body(ctx):
        try:
            return await ctx.receive(timeout=timedelta(hours=1))
        except TimeoutError:
            return "too late"

    run = one_phase(body).run("go")
    assert run.waiting[0].until > time.time()
    skip_time(3601 * late)
    run.send("paid")
    skip_time(3601)
    assert run.refresh().status == "ready"
    assert run.resume().output == expected
    assert run.replay() is None


def test_an_answer_after_its_deadline_is_refused_and_a_resume_asks_again(database, skip_time):
    run = one_phase(lambda ctx: ctx.ask("Ship it?", proposal="yes", timeout=3600)).run("go")
    skip_time(3601)
    assert run.refresh().status == "ready"
    with pytest.raises(AgentrtError, match=r"deadline of 1\.1 has passed"):
        run.approve()
    assert run.resume().error == "Nobody answered in time: Ship it?"
    assert run.resume().approve().resume().output == "yes"


def test_a_model_is_told_of_an_approval_that_expired(skip_time):
    refund = tool(shop.refund.function, approval=True, approval_timeout=3600)
    run = Agent([refund], model=shop.scripted(use(refund, order="7"))).run("go")
    skip_time(3601)
    assert run.resume().output == "refund was not run, because nobody approved it in time."
    assert shop.ledger() == []


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_the_older_message_wins_a_race_and_the_other_is_kept(database, order):
    async def body(ctx):
        winner = await ctx.first(ctx.receive("a"), ctx.receive("b"), ctx.ask("Well?"))
        return [*winner, await ctx.receive(order[1])]

    run = one_phase(body).run("go")
    for topic in order:
        run.send(topic, topic=topic)
    assert run.resume().output == ["ab".index(order[0]), *order]
    assert run.replay() is None


def test_a_sleeping_run_hears_of_a_message():
    def send():
        until(lambda: store.get("r") and open_run("r").waiting)
        open_run("r").send("now")

    store, sender = open_store(), threading.Thread(target=send)
    sender.start()
    run = one_phase(lambda ctx: ctx.first(ctx.sleep(3600), ctx.receive())).run("go", id="r")
    sender.join()
    assert run.output == [1, "now"]


def test_a_loser_finishes_its_side_effect_starts_no_other_and_cleans_up():
    @tool
    def slow() -> None:
        time.sleep(0.4)
        shop.act("", "slow")

    async def loser(ctx):
        try:
            await ctx.call(slow)
            await ctx.call(shop.email, to="never")
        finally:
            await ctx.call(shop.email, to="undo")

    run = one_phase(lambda ctx: ctx.first(loser(ctx), ctx.sleep(0.1))).run("go")
    assert (run.output, shop.ledger()) == ([1, None], ["slow", "email undo"])


def test_an_approved_call_that_lost_while_no_process_ran_is_not_made():
    async def body(ctx):
        return await ctx.first(ctx.call(shop.refund, order="7"), ctx.receive("stop"))

    run = one_phase(body).run("go").send("now", topic="stop").approve()
    assert (run.resume().output, shop.ledger()) == ([1, "now"], [])


def test_a_credential_in_a_message_is_not_stored(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-token-77a1c0")
    run = receiver().run("go").send({"t": "made-up-token-77a1c0"}, topic="paid")
    assert "made-up-token-77a1c0" in run.resume().output[0]
    assert b"made-up-token-77a1c0" not in stored_bytes()


def test_limits_and_bad_input(monkeypatch):
    run = receiver().run("go")
    monkeypatch.setattr(signals, "MOST_UNREAD", 2)
    for message, options, problem in (
        ("x" * messages.LONGEST_MESSAGE, {}, "the limit is"),
        (object(), {}, "cannot be stored"),
        (1, {"topic": "a\nb"}, "one line"),
        (1, {"key": 7}, "A key is"),
    ):
        with pytest.raises(AgentrtError, match=problem):
            run.send(message, **options)
    with pytest.raises(AgentrtError, match="2 unread"):
        run.send(1).send(2).send(3)


def test_unread_messages_are_exported():
    machine = receiver()
    machine.run("go").send("hi", topic="paid").export("run.json")
    assert machine.resume(import_run("run.json", id="copy").id).output == ["'hi'"]
    assert cli_json("inspect", "copy")["status"] == "done"


async def booking(ctx):
    return await ctx.call(shop.email, to=await ctx.receive())


@pytest.mark.parametrize(
    "branch",
    [
        booking,
        lambda ctx: ctx.run(one_phase(booking), "go"),
        lambda ctx: ctx.call(shop.refund, order="7"),
    ],
    ids=["function", "child", "approval"],
)
def test_a_branch_that_was_woken_in_time_wins_though_no_process_saw_it(branch, skip_time):
    run = one_phase(lambda ctx: ctx.first(branch(ctx), ctx.receive("never", timeout=3600))).run(
        "go"
    )
    waiting = next(one for one in run.blocked if not one.call.due)
    waiting.run.send("a") if waiting.reason == "message" else run.approve()
    skip_time(3601)
    assert (run.resume().output[0], len(shop.ledger())) == (0, 1)


def test_no_message_stops_a_run_and_one_goes_to_the_call_that_it_fits():
    picky = Annotated[Payment, BeforeValidator(lambda value: value.copy())]
    run = one_phase(lambda ctx: ctx.first(ctx.receive(type=picky), ctx.receive(type=bool))).run(
        "go"
    )
    for message in (7, "9" * 5000, {"amount": "NaN"}, True):
        run.send(message)
    assert run.resume().output == [1, True]


def test_a_race_whose_winner_failed_is_run_again(skip_time):
    run = one_phase(lambda ctx: ctx.first(ctx.receive("a", timeout=3600), ctx.receive("b"))).run(
        "go"
    )
    skip_time(3601)
    assert run.resume().status == "failed"
    assert run.send("late", topic="b").resume().output == [1, "late"]


def test_changed_code_cannot_lose_a_message_that_was_received():
    async def before(ctx):
        return [await ctx.receive(), await ctx.ask("Well?")]

    async def after(ctx):
        return [await ctx.now(), await before(ctx)]

    run = one_phase(before).run("go").send("paid").resume()
    assert "which took a message" in one_phase(after).resume(run.id).error
    assert run.resolve(result="Yes.").resume().output == ["paid", "Yes."]


@dataclass
class Approved:
    by: str


@dataclass
class Rejected:
    by: str


@pytest.mark.parametrize(
    ("sent", "kind", "arrives"),
    [
        (Rejected("sam"), Approved | Rejected, "Rejected(by='sam')"),
        (Rejected("sam"), dict, "{'by': 'sam'}"),
        ({"by": "sam"}, Rejected, "Rejected(by='sam')"),
        (Rejected("sam"), Approved, "a Rejected would arrive as a Approved"),
        ([Rejected("sam")], list[Approved | Rejected], "a Rejected would arrive as a Approved"),
        ({"by": "sam"}, Approved | Rejected, "fits Approved and Rejected alike"),
        ('{"by": "sam"}', Approved | Rejected, "fits Approved and Rejected alike"),
    ],
)
def test_a_message_arrives_in_its_own_class_or_is_set_aside(sent, kind, arrives):
    async def body(ctx):
        return repr(await ctx.receive(type=kind))

    run = one_phase(body).run("go").send(sent).resume()
    assert run.output == arrives if run.status == "done" else arrives in str(run.events)
    assert run.replay() is None


def test_a_message_that_its_own_class_would_not_read_back_is_refused():
    class Login(BaseModel):
        pin: SecretStr

    with pytest.raises(UsageError, match="would not arrive as it is"):
        one_phase(lambda ctx: ctx.receive()).run("go").send(Login(pin="1234"))
