import pytest

from agentrt import Agent, research
from agentrt.core.errors import UsageError
from agentrt.models import Message, Reply, Usage
from agentrt.testing import use
from tests.support import library, shop
from tests.support.machines import one_phase


def fan_out(count, **options):
    return one_phase(
        lambda ctx: ctx.gather(ctx.model(f"Question {n}", **options) for n in range(count))
    )


def test_parallel_calls_stay_under_the_cap_and_a_higher_one_carries_on(provider):
    provider.script, provider.padding = ["An answer."], 3000
    run = fan_out(10, max_tokens=4000).run("go", budget=0.15, **provider.options)
    assert run.status == "waiting" and {waiting.reason for waiting in run.waiting} == {"budget"}
    assert 0.1 < provider.bill <= 0.15
    assert run.resume().status == "waiting" and provider.bill <= 0.15
    assert run.resume(budget=1).output == ["An answer."] * 10
    assert run.usage["cost_usd"] == pytest.approx(provider.bill)


def test_a_reply_is_never_recorded_cut_short_by_the_budget(provider):
    provider.script, provider.padding = ["A long answer."], 5000
    run = fan_out(1).run("go", budget=0.03, **provider.options)
    assert (run.status, len(provider.requests), run.calls[0].result) == ("waiting", 1, None)
    assert provider.bill <= 0.03
    assert run.resume(budget=1).output == ["A long answer."]


def test_broken_streams_stay_charged_and_refused_requests_do_not(provider):
    provider.script, provider.padding = ["An answer."], 3900
    faults = [429, 529, "truncated", "overloaded", "truncated", "truncated"]
    provider.fault = lambda request: faults.pop(0)
    run = fan_out(1, max_tokens=4000).run("go", budget=0.125, **provider.options)
    assert (run.status, len(faults)) == ("waiting", 1)
    assert provider.bill <= run.usage["reserved_usd"] <= 0.125


def test_totals_match_the_bill_across_sub_agents_and_the_cache(provider):
    helper = Agent([shop.email], "Help. " * 1000, name="helper")
    provider.script = lambda request: (
        "Done."
        if len(request.messages) > 1
        else use("email", to="a")
        if "Help." in request.system
        else use("helper", task="Mail.")
    )
    usage = Agent([helper]).run("go", **provider.options).usage
    assert usage["cost_usd"] == pytest.approx(provider.bill)
    assert usage["cache_read_tokens"] == provider.usage["cache_read_input_tokens"] > 0
    assert usage["input_tokens"] + usage["output_tokens"] == provider.usage.total()
    assert (usage["reserved_usd"], usage["reserved_tokens"]) == (0, 0)


def test_an_unknown_price_is_unknown_and_the_token_ceiling_holds(provider):
    provider.script, provider.padding = ["An answer."], 3000
    run = fan_out(10, max_tokens=4000).run(
        "go", model="home-made", token_budget=10_000, **provider.options
    )
    assert (run.status, run.usage["cost_usd"]) == ("waiting", None)
    assert "`token_budget=`" in run.waiting[0].detail
    assert provider.usage.total() <= 10_000


def test_a_zero_budget_spends_nothing(provider):
    assert fan_out(1).run("go", budget=0, **provider.options).status == "waiting"
    assert provider.requests == []


def test_at_the_time_limit_the_run_waits():
    run = shop.napper.run("1.5", time_limit=1)
    assert (run.status, run.waiting[0].reason) == (
        "waiting",
        "budget",
    ) and "email after" not in shop.ledger()
    assert run.resume().status == "waiting"
    assert run.resume(time_limit=60).output == "did email after"


def test_a_tight_budget_gives_a_shorter_report_and_not_none(provider, docs):
    def never_satisfied(request):
        return (
            library.research(request)
            if request.final
            else use("search_documents", query=f"lighthouse {len(request.messages)}")
        )

    provider.script, provider.padding = library.script(tasking=never_satisfied), 600
    run = research.run(library.QUESTION, docs=docs, budget=0.15, **provider.options)
    assert run.status == "done" and provider.bill <= 0.15
    assert "47 metres" in run.output and "its share of the budget ran out" in run.output


def test_a_budget_too_small_for_any_evidence_waits(provider, docs):
    run = research.run(library.QUESTION, docs=docs, budget=0.005, **provider.options)
    assert (run.status, run.waiting[0].reason) == ("waiting", "budget")
    assert "47 metres" in run.resume(budget=1).output and "cut down to one task" in run.output


def test_a_server_that_reports_no_usage_leaves_the_reservation_standing():
    from agentrt.models import Message, Reply

    class Mute:
        name = "mute"

        async def complete(self, request):
            return Reply(Message("assistant", "Hi."))

    assert fan_out(1).run("go", model=Mute()).usage["reserved_tokens"] > 16_000


class Wrapper:
    name = "wrapper"

    async def complete(self, request):
        return Reply(Message("assistant", "Hello."), usage=Usage(100_000, 1000))


@pytest.mark.parametrize("more", [{}, {"token_budget": 10**6}])
def test_a_budget_that_the_user_chose_is_refused_if_it_could_not_hold(more):
    agent = Agent(model=Wrapper())
    assert agent.run("Hi.", **more).status == "done"
    with pytest.raises(UsageError, match="price of wrapper is not known"):
        agent.run("Hi.", budget=5, **more)
    assert agent.run("Hi.", budget=5, price=(0, 0)).status == "done"
    asking = one_phase(lambda ctx: ctx.model("Hi.", model=Wrapper()))
    assert "price of wrapper" in asking.run("go", budget=1).error
