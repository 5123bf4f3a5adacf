"""Research with models that fail in the ways that small ones do."""

import json
from pathlib import Path

import pytest

from agentrt import research
from agentrt.agents.research.report.notes import GUIDED as NOTE
from agentrt.core.errors import Outage, ToolError
from agentrt.core.messages import Message, Reply
from agentrt.testing import ScriptedModel, use
from tests.agents.test_research import model, roles
from tests.support import library
from tests.support.library import QUESTION

UNCITED = {"text": "It is tall.", "passages": ["Orla lighthouse"]}
LOST = {
    "repeats a call that fails": use("read_document", source="made/up.html"),
    "never writes JSON": "The lighthouse is rather tall.",
    "never stops": Reply(Message("assistant", "It is it is it is"), "max_tokens"),
    "cites no real passage": {"findings": [UNCITED]},
}


def first_passage(request):
    topic = "Vesk" if "Vesk?" in library.text_of(request) else "Orla"
    name, _, text = next(found for found in library.passages(request) if topic in found[2])
    return {"answer_sentence": text, "passage_ids": [name]}


@pytest.mark.parametrize("reply", LOST.values(), ids=LOST)
def test_a_lost_researcher_is_asked_plainly_and_the_report_says_so(docs, reply):
    seen = []
    lost = model(seen, tasking=lambda request: reply, guided=first_passage)
    run = research.run(QUESTION, docs=docs, model=lost)
    assert all(words in run.output for words in ("47 metres", "1871", NOTE))
    assert {citation["verdict"] for citation in run.citations} == {"supported"}
    assert [roles(seen).count(role) for role in ("tasking", "guided", "writing")] == [6, 3, 0]
    for request in (request for request in seen if library.role(request) == "guided"):
        ids = json.loads(request.schema)["properties"]["passage_ids"]["items"]
        assert ids.get("enum", [ids.get("const")]) == [p[0] for p in library.passages(request)]


@pytest.mark.parametrize(
    "change", [{"answer_sentence": "It is 74 metres tall."}, {"passage_ids": ["p00000000"]}]
)
def test_a_plain_answer_is_checked_like_any_other(docs, change):
    lying = model(tasking=lambda r: "Tall.", guided=lambda r: first_passage(r) | change)
    run = research.run(QUESTION, docs=docs, model=lying)
    assert run.status == "failed" and "No evidence" in run.error


@pytest.mark.parametrize("source", ["docs", "web"])
def test_a_guided_run_offers_no_tools(docs, site, source):
    seen = []
    site.article("/orla", "Orla", "The Orla lighthouse is 47 metres tall.")
    site.article("/vesk", "Vesk", "The Vesk lighthouse was first lit in 1871.")
    where = {"docs": docs} if source == "docs" else site.options
    run = research.run(QUESTION, model=model(seen, guided=first_passage), guided=True, **where)
    assert "47 metres" in run.output and "1871" in run.output
    assert roles(seen) == ["planning", *["guided"] * 3, "critiquing"]


def test_a_stopped_run_says_why_the_answer_was_not_accepted(docs):
    wrong = model(guided=lambda r: first_passage(r) | {"answer_sentence": "It is 74 metres tall."})
    run = research.run(QUESTION, docs=docs, model=wrong, guided=True)
    assert "the number 74 is not in its evidence" in run.error


def test_one_lost_task_does_not_cost_the_full_report(docs):
    def tasking(request):
        return "Old." if "known of Vesk" in request.messages[0].text else library.research(request)

    run = research.run(QUESTION, docs=docs, model=model(tasking=tasking, guided=first_passage))
    assert "# Two lighthouses" in run.output and "1871" in run.output and NOTE not in run.output


@pytest.mark.parametrize(
    ("sentence", "sources"),
    [
        ("Vesk was first lit in 1871.", {"vesk.html"}),
        ("Orla is tall, and Vesk was lit.", {"orla.md", "vesk.html"}),
    ],
)
def test_passages_that_a_sentence_does_not_need_are_not_cited(docs, sentence, sources):
    def cites_all(request):
        ids = [found[0] for found in library.passages(request)]
        return {"answer_sentence": sentence, "passage_ids": ids}

    run = research.run(QUESTION, docs=docs, model=model(guided=cites_all), guided=True, max_tasks=1)
    assert {Path(citation["source"]).name for citation in run.citations} == sources


def test_another_model_is_not_guided_for_the_mistakes_of_the_first(docs):
    def out_of_reach(request):
        writing = "The question:\n" + QUESTION in library.text_of(request)
        return Outage("Down.") if writing else first_passage(request)

    script = library.script(tasking=lambda request: "Tall.", guided=out_of_reach)
    run = research.run(QUESTION, docs=docs, model=ScriptedModel(script, name="small"))
    assert (run.status, run.phase) == ("failed", "writing")
    assert "# Two lighthouses" in run.resume(model=model()).output


def test_a_blocked_search_is_not_held_against_the_model(docs, monkeypatch):
    class Blocked:
        seconds_apart = 0

        def search(self, query, limit):
            raise ToolError("Blocked.")

    def tries_the_web(request):
        turn = len(request.messages) // 2
        return use("search_web", query=f"try {turn}") if turn < 4 else library.research(request)

    monkeypatch.setattr("agentrt.retries.backoff", lambda state: 0)
    run = research.run(
        QUESTION, docs=docs, web=True, search=Blocked(), model=model(tasking=tries_the_web)
    )
    assert "# Two lighthouses" in run.output


def test_a_researcher_that_finds_nothing_is_believed(docs):
    seen = []

    def thorough(request):
        more = use("search_documents", query=f"Orla {len(request.messages)}")
        return {"findings": []} if request.final else more

    run = research.run(QUESTION, docs=docs, model=model(seen, tasking=thorough))
    assert "limit of 8 turns" in run.error and "guided" not in roles(seen)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(Message("assistant", '{"title": "Two li'), "max_tokens"),
        {"title": "Two li", "summary": [UNCITED], "key_findings": []},
    ],
)
def test_findings_are_not_lost_to_a_writer_that_cannot_draft(docs, reply):
    weak = model(writing=lambda request: reply, guided=first_passage)
    run = research.run(QUESTION, docs=docs, model=weak)
    assert "47 metres" in run.output and NOTE in run.output and "Two li" not in run.output


def test_a_refusal_is_not_asked_again_in_other_words(docs):
    seen = []
    refuses = model(seen, writing=lambda request: Reply(Message("assistant"), "refusal"))
    run = research.run(QUESTION, docs=docs, model=refuses)
    assert "declined" in run.error and "guided" not in roles(seen)


def test_when_nothing_is_supported_a_resume_has_the_whole_report_written(docs):
    def rejects(request):
        review = library.review(request)
        return {"judgements": [one | {"supported": False} for one in review["judgements"]]}

    run = research.run(QUESTION, docs=docs, model=model(critiquing=rejects))
    assert "No sentence" in run.error

    def rewords(request):
        draft = library.draft(request)
        return draft | {"summary": [draft["summary"][0] | {"text": "Orla is 47 metres tall."}]}

    assert "# Two lighthouses" in run.resume(model=model(writing=rewords)).output
