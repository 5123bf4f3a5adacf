from pathlib import Path

import pytest
from pydantic import BaseModel

from agentrt import Agent, tool
from agentrt.models import Message, Reply
from agentrt.testing import ScriptedModel, use
from tests.support import library, shop
from tests.support.shop import email, refund, scripted


@tool(idempotent=True)
def look(at: str = "it") -> str:
    """Look."""
    return f"saw {at}"


@tool(idempotent=True)
def broken(n: int) -> str:
    """Fail."""
    raise RuntimeError("no")


def endless(choose):
    """A model that calls tools until it is not allowed to, and keeps what it was told."""
    told = []

    def script(request):
        told.append(request.messages[-1].text)
        return "All I have." if request.final else choose(len(told))

    return ScriptedModel(script), told


def test_errors_come_back_as_observations_that_say_what_to_try():
    model = scripted([use("lok"), use(broken, n="x"), use(broken, n=1)])
    unknown, bad, failed = Agent([look, broken], model=model).run("go").output.split(" | ")
    assert "Did you mean look?" in unknown and "n: Input should be a valid integer" in bad
    assert (
        "RuntimeError: no" in failed and "Change your approach" in failed and "approach" not in bad
    )


def test_the_turn_limit_gives_one_last_turn_and_says_so():
    model, told = endless(lambda n: use(look, at=str(n)))
    run = Agent([look], model=model, max_turns=3).run("go")
    assert (run.output, len(told), len(run.steps)) == ("All I have.", 4, 4)
    assert "limit of 3 turns" in run.cut_short


@pytest.mark.parametrize(("period", "turns"), [(1, 5), (2, 6)], ids=["AAA", "ABAB"])
def test_cycles_are_told_and_then_wound_up_across_resumes(period, turns):
    gated = tool(look.function, idempotent=True, approval=True)
    model, told = endless(lambda n: use(look, at=str(n % period)))
    run = Agent([gated], model=model).run("go")
    while run.status == "waiting":
        run.approve().resume()
    assert len(told) == turns and "repeating" in told[period + 1] and "repeating" in run.cut_short


def test_polling_whose_result_changes_is_allowed():
    progress = iter(range(100))
    poll = tool(lambda: f"{next(progress)}%", name="poll", idempotent=True)
    run = Agent([poll], model=scripted(*[use(poll)] * 8)).run("go")
    assert (run.output.split(" | ")[-1], run.cut_short) == ("7%", None)


@pytest.mark.parametrize(("repeats", "effects"), [(False, 1), (True, 3)])
def test_a_repeated_side_effect_runs_only_if_the_tool_allows_it(repeats, effects):
    @tool(repeats=repeats)
    def pay(amount: float, currency: str = "EUR") -> str:
        return shop.act("", f"pay {amount}")

    model = scripted(
        [use(pay, amount=5), use(pay, amount=5.0)], use(pay, currency="EUR", amount="5")
    )
    assert Agent([pay], model=model).run("go").output.endswith("did pay 5.0")
    assert len(shop.ledger()) == effects


def test_a_huge_result_is_stored_once_and_can_be_read_on():
    huge = "".join(f"{n:09}\n" for n in range(2_000_000))
    dump = tool(lambda: huge, name="dump")
    model = scripted(
        use(dump),
        use("read_more", result="1.2.1.1", start=19_999_990),
        use("read_more", result="1.1", start=0),
    )
    run = Agent([dump], model=model).run("go")
    excerpt, end, other = run.output.split(" | ")
    assert len(excerpt) < 16_200 and 'read_more(result="1.2.1.1", start=16000)' in excerpt
    assert end.startswith("001999999") and other.startswith("Not opened")
    assert run.store.query("SELECT sum(length(json)) FROM value")[0][0] < 1.15 * len(huge)


class Answer(BaseModel):
    total: int


def test_output_and_verify_send_failures_back():
    model = ScriptedModel(["Three.", {"total": 3}, {"total": 4}])
    run = Agent(
        output=Answer, verify=lambda answer: answer.total == 4 or "Too few.", model=model
    ).run("go")
    assert run.output == Answer(total=4)
    assert "Too few." in run.state()["messages"][-2]["text"]


def test_an_answer_that_never_passes_is_no_success_and_a_resume_tries_again():
    agent = Agent(model=ScriptedModel(lambda request: "Done."), max_rejections=1)
    run = agent.run("go", check="grep Done && ls proof")
    assert (
        (run.status, run.output) == ("failed", None)
        and "2 attempts" in run.error
        and "proof" in run.error
    )
    Path("proof").touch()
    assert run.resume().output == "Done."


def test_a_sub_agent_acts_once_across_an_approval_at_any_depth():
    inner = Agent(
        shop.TOOLS, name="inner", model=scripted(use(email, to="a"), use(refund, order="7"))
    )
    middle = Agent([inner], name="middle", model=scripted(use("inner", task="Do it.")))
    run = Agent([middle], model=scripted(use("middle", task="Have it done."))).run("go")
    assert (run.waiting[0].tool, run.waiting[0].arguments) == ("refund", {"order": "7"})
    assert run.resume().approve().resume().output == "did email a | did refund 7"
    assert shop.ledger() == ["email a", "refund 7"]
    assert {call.task for call in run.calls} == {"", "middle", "middle / inner"}


@pytest.mark.parametrize("told_the_window", [True, False])
def test_300_turns_stay_inside_a_small_window(provider, told_the_window):
    done = []

    @tool
    def work(n: int) -> str:
        done.append(n)
        return f"Item {n}: " + "detail " * 60

    def script(request):
        assert "THE GOAL" in library.text_of(request)
        if not request.tools:
            return f"Notes: {len(done)} items are done."
        return use(work, n=len(done)) if len(done) < 300 else "Finished."

    provider.script, provider.window = script, 6000
    run = Agent([work], max_turns=400).run(
        "THE GOAL", context_window=6000 if told_the_window else None, budget=50, **provider.options
    )
    assert (run.output, done, run.cut_short) == ("Finished.", list(range(300)), None)
    assert len(provider.refusals) == (0 if told_the_window else 1)


def test_most_input_is_read_from_the_cache_across_a_resume(provider):
    page = tool(lambda n: f"Page {n}. " + "Some words. " * 160, name="page", idempotent=True)
    provider.script = [use(refund, order="1") if n == 10 else use(page, n=n) for n in range(19)] + [
        "Done."
    ]
    run = Agent([page, refund]).run("go", **provider.options).approve().resume()
    assert run.usage["cache_read_tokens"] >= 0.8 * run.usage["input_tokens"]


def test_an_overflow_that_compaction_cannot_cure_ends_the_run():
    overflow = Reply(Message("assistant"), "overflow")
    model = ScriptedModel(
        lambda request: use(look) if request.tools and len(request.messages) == 1 else overflow
    )
    run = Agent([look], model=model).run("go")
    assert run.status == "failed" and "too long" in run.error and len(run.calls) < 20
