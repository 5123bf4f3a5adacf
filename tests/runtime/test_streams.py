import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt import Agent, AgentrtError, Runtime, open_run
from agentrt.core.errors import Outage
from agentrt.core.messages import writing
from agentrt.history.observer import Observer
from agentrt.models import Message, Reply, emit
from agentrt.models.adapter import ThoughtFilter, split_thought
from agentrt.testing import ScriptedModel, use
from tests.support import dialects, shop
from tests.support.machines import SHOP
from tests.support.processes import cli

WORDS = "One two three four five six seven eight."


def text_of(events):
    drafts = {}
    for event in events:
        if event.type == "retract":
            drafts.pop(event.call, None)
        elif event.type == "text":
            drafts[event.call] = drafts.get(event.call, "") + event.text
    return "".join(drafts.values())


def types(events):
    return " ".join(dict.fromkeys(event.type for event in events))


def test_a_run_is_streamed_through_an_approval(database):
    model = ScriptedModel([use("refund", order="7"), WORDS], pace=0.02)
    before = list(stream := shop.clerk.stream("go", model=model))
    assert (types(before), before[-1].status) == ("call waiting end", "waiting")
    assert before[1].waiting == stream.run.waiting[0]
    after = list(stream.run.approve().stream(before[-1].cursor, resume=True))
    assert (types(after), text_of(after)) == ("result text message end", WORDS)
    assert (after[0].text, after[-1].text, stream.run.output) == ("did refund 7", WORDS, WORDS)


@pytest.mark.parametrize(
    ("model", "dialect"),
    [
        ("claude-sonnet-5-6", None),
        ("openai:local", dialects.DeepSeek()),
        ("openai:local", dialects.Vllm()),
        ("openai:local", dialects.OpenAI()),
    ],
    ids=["claude", "reasoning field", "think tags", "responses"],
)
def test_each_provider_streams_text_and_thinking(provider, model, dialect):
    provider.script, provider.dialect = [WORDS], dialect
    stream = shop.clerk.stream("go", model=model, **provider.options)
    events = provider.caught_after("One two", stream)
    assert (types(events), text_of(events)) == ("thinking text message end", WORDS)
    assert dialects.THOUGHT in "".join(e.text for e in events if e.type == "thinking")
    assert isinstance(dialect, dialects.Vllm) or sum(e.type == "text" for e in events) == 2


class Flaky:
    """Its first reply breaks half way, and its second is cut off."""

    name = "flaky"

    def __init__(self):
        self.endings = ["breaks", "max_tokens", "end"]
        self.was_read = asyncio.Event()

    async def complete(self, request):
        ending = self.endings.pop(0)
        text = WORDS if ending == "end" else f"This {ending} here."
        for word in text.split(" "):
            emit(word + " " * (not word.endswith(".")))
            await asyncio.sleep(0.02)
        if ending == "breaks":
            await self.was_read.wait()
            raise Outage("It broke.", transient=True)
        return Reply(Message("assistant", text), ending)


def test_a_reader_that_rejoins_after_every_event_has_the_whole_text_once(database):
    agent = Agent(name="a", model=(flaky := Flaky()))

    async def read():
        async with Runtime([agent]) as runtime:
            run, events = await runtime.start(agent, "go"), []
            while not events or events[-1].type != "end":
                async with aclosing(aiter(run.stream(events and events[-1].cursor))) as stream:
                    events.append(await anext(stream))
                flaky.was_read.set()
            return run, events

    run, events = asyncio.run(read())
    assert (text_of(events), "retract" in types(events)) == (WORDS, True)
    assert [event.text for event in events if event.type == "message"] == [WORDS]
    for at, event in enumerate(events):  # and later, from any point, with nothing live
        assert text_of([*events[: at + 1], *open_run(run.id).stream(event.cursor)]) == WORDS


def test_another_process_gets_whole_replies_and_a_plain_model_works():
    cli("start", "go", "--agent", f"{SHOP}:mailer", "--id", "r")
    events = list(open_run("r").stream())
    assert sorted(event.type for event in events[:6]) == ["call"] * 3 + ["result"] * 3
    assert (types(events[6:]), text_of(events)) == ("text message end", open_run("r").output)
    for at, event in enumerate(events[:-1]):
        assert list(open_run("r").stream(event.cursor)) == events[at + 1 :]


def test_a_run_from_before_calls_were_numbered_is_streamed():
    run = shop.mailer.run("go")
    with closing(sqlite3.connect("runs/agentrt.db")) as db, db:
        db.execute("UPDATE call SET first_change = 0, last_change = 0")
    events = list(run.stream())
    assert [event.type for event in events[:6]] == ["call", "result"] * 3
    assert list(run.stream(events[2].cursor)) == events[3:]


def test_a_slow_reader_neither_holds_up_nor_stops_the_run():
    agent = Agent(name="a", model=ScriptedModel([WORDS], pace=0.02))
    with Runtime([agent]) as runtime:
        run = runtime.run(agent, "go", detach=True)
        next(gone := iter(run.stream()))
        gone.close()
        events = [next(slow := iter(run.stream()))]
        assert open_run(run.id).wait_sync(60).status == "done"
        assert text_of([*events, *slow]) == WORDS


def test_leaving_a_stream_that_drives_its_run_interrupts_it():
    stream = Agent(model=ScriptedModel([WORDS], pace=5)).stream("go")
    for _ in stream:
        break
    assert stream.run.refresh().status == "interrupted"


def test_a_sub_agents_words_are_left_out_unless_they_are_asked_for():
    helper = Agent(name="helper", model=ScriptedModel(["Inner."]))
    run = Agent(
        [helper], lambda: "Secret rules.", model=ScriptedModel([use("helper", task="?"), WORDS])
    ).run("go")
    assert (text_of(run.stream()), text_of(run.stream(tasks=True))) == (WORDS, f"Inner.{WORDS}")
    assert "Secret" not in str(list(run.stream()))


def test_streaming_adds_no_commit():
    class Counter(Observer):
        commits = 0

        def committed(self, run, batch):
            self.commits += 1

    counts = []
    for pace in (0, 0.01):
        agent = Agent(name="a", model=ScriptedModel([WORDS], latency=0.05, pace=pace))
        with Runtime([agent]) as runtime:
            run = runtime.run(agent, "go", detach=True, observer=(counter := Counter()))
            list(run.stream()) if pace else run.wait_sync(60)
        counts.append(counter.commits)
    assert counts[0] == counts[1] > 0


def test_bad_cursors_and_failed_starts_are_plain_errors():
    run = shop.mailer.run("go")
    for cursor in ("7", "1.2.3~x", "1.2.3; DROP", 7):
        with pytest.raises(AgentrtError, match="not the cursor"):
            run.stream(cursor)
    with pytest.raises(AgentrtError, match="goal is empty"):
        list(shop.mailer.stream(" "))


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<th", "ink>", " ", "\n", "a", "<", "/"])))
def test_thinking_is_told_from_text_however_it_is_cut_up(pieces):
    said = {True: "", False: ""}
    marker = writing.set(lambda text, thinking: said.update({thinking: said[thinking] + text}))
    thoughts = ThoughtFilter()
    for piece in pieces:
        thoughts.add(piece)
    writing.reset(marker)
    whole = "".join(pieces)
    if whole.lstrip().startswith("<think>") or "</think>" not in whole:
        assert split_thought(whole)[1].startswith(said[False])
