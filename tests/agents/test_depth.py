"""Rounds, outlines, tables, inferences and follow-ups."""

import json
import re

import pytest

from agentrt import research
from agentrt.core.errors import UsageError
from agentrt.core.messages import Message, Reply
from agentrt.testing import ScriptedModel, use
from tests.agents.test_research import model, roles
from tests.support import author, library
from tests.support.library import QUESTION, listed, text_of
from tests.support.processes import cli_json

REFUSAL = Reply(Message("assistant"), "refusal")


@pytest.fixture
def manuals(tmp_path):
    return author.write_manuals(tmp_path / "manuals")


def phases(run):
    return [step.phase for step in run.steps]


def headings(run):
    return re.findall(r"(?m)^#+ .*", run.output)


def but(**parts):
    """The author, with some of its roles played otherwise."""
    return ScriptedModel(lambda request: parts.get(library.role(request), author.script)(request))


def test_a_deep_run_gives_a_long_checked_report_within_the_default_budget(provider, manuals):
    provider.script, provider.padding = author.script, 1500
    run = research.run(author.QUESTION, docs=manuals, depth="deep", **provider.options)
    assert provider.refusals == []
    assert phases(run)[:5] == ["planning", "tasking", "tasking", "tasking", "writing"]
    assert provider.bill == pytest.approx(run.usage["cost_usd"])
    assert provider.bill < 5
    assert author.body_words(run.output) > 3000
    assert [line[4:] for line in headings(run) if line.startswith("### ")] == author.TOPICS
    assert "| Engine | Rule | Detail |\n" in run.output
    assert {citation["verdict"] for citation in run.citations} == {"supported"}
    assert re.search(r"gap is \d+ \(`= \d+ − \d+`\)", run.output)
    assert re.search(r"should test locking first\. \[\[\d+\]\] \*\(inference\)\*", run.output)
    removed = " ".join(one["claim"] for one in run.result["removed"])
    for words in author.PLANTED.values():
        assert words in removed
        assert words not in run.output
    assert run.replay() is None


@pytest.mark.parametrize(
    ("depth", "rounds", "sections"), [("quick", [2], 0), ("normal", [5, 5], 6)]
)
def test_depth_limits_a_planner_that_never_has_enough(manuals, depth, rounds, sections):
    def brief(request):
        facts = list(map(library.as_claim, listed(request, "Findings:")))
        return {"title": "SQLite", "summary": facts[:1], "key_findings": facts[1:3]}

    run = research.run(author.QUESTION, docs=manuals, depth=depth, model=but(writing=brief))
    plans = [run.state(s.step - 1)["plan"] for s in run.steps if s.phase == "tasking"]
    assert list(map(len, plans)) == rounds
    assert sum(line.startswith("### ") for line in headings(run)) == sections


def test_an_unknown_depth_is_refused(docs):
    with pytest.raises(UsageError, match="quick, normal and deep"):
        research.run(QUESTION, docs=docs, depth="abyssal", model="none")


def test_a_tight_budget_ends_the_rounds_and_still_gives_a_judged_report(provider, manuals):
    provider.script, provider.padding = author.script, 1500
    run = research.run(author.QUESTION, docs=manuals, depth="deep", budget=1.5, **provider.options)
    assert run.status == "done"
    assert len(run.state()["asked"]) < 24
    assert {citation["verdict"] for citation in run.citations} == {"supported"}
    assert provider.bill <= 1.5


def test_rounds_end_when_one_brings_no_new_evidence(docs):
    def more(request):
        return {"tasks": [{"question": f"Orla {len(text_of(request))}?", "search": "Orla"}]}

    run = research.run(QUESTION, docs=docs, depth="deep", model=model(next_round=more))
    assert phases(run) == ["planning", "tasking", "tasking", "writing", "critiquing"]


def test_the_planner_sees_a_first_search(docs):
    seen = []
    research.run(QUESTION, docs=docs, model=model(seen))
    assert any("47 metres" in line for line in listed(seen[0], "A first search gave:"))


def test_one_fact_gets_one_task_and_a_report_without_filler(docs):
    def eager(request):
        return library.plan(request) | {"answer_needed": "one fact"}

    def wordy(request):
        (fact,) = library.claims(request)
        again = [fact | {"text": text} for text in ("Orla is 47 metres tall.", "It is 47 metres.")]
        return {"summary": [fact], "key_findings": [fact, *again], "limitations": ["None."]}

    def curious(request):
        return library.review(request) | {"gaps": [{"question": "Why?", "search": "ferries"}]}

    def unsatisfied(request):
        reply = library.researcher(request)
        return reply | {"missing": "Why it is so tall."} if isinstance(reply, dict) else reply

    seen = []
    script = model(seen, planning=eager, tasking=unsatisfied, answering=wordy, critiquing=curious)
    run = research.run("How tall is Orla?", docs=docs, depth="deep", model=script)
    assert roles(seen) == ["planning", "tasking", "tasking", "answering", "critiquing"]
    assert run.output.partition("## Sources")[0] == (
        "# How tall is Orla?\n\n## Executive Summary\n\n"
        "The Orla lighthouse is 47 metres tall. [[1]]\n\n"
        "## Limitations & Open Questions\n\n- All of this rests on one source.\n\n"
    )


def test_a_title_that_names_nothing_gives_way_to_the_question(docs):
    run = research.run(
        QUESTION, docs=docs, model=model(writing=lambda r: library.draft(r) | {"title": "Draft"})
    )
    assert headings(run)[0] == f"# {QUESTION}"


@pytest.mark.parametrize(
    "texts",
    [
        ("Fees rose 5% in 2023.", "Costs rose 5% in 2023."),
        ("Managers must notify HR.", "HR must notify managers."),
        ("Travel to Japan needs approval.", "Travel from Japan needs approval."),
        ("Plan B has dental cover.", "Plan A has dental cover."),
        ("The US office opens.", "The IT office opens."),
        ("C++ is approved.", "C# is approved."),
        ("Grade A+ gets 25 days.", "Grade A gets 25 days."),
    ],
)
def test_sentences_that_differ_are_no_repeats(docs, texts):
    (docs / "orla.md").write_text(f"Orla. {' '.join(texts)}")

    def writer(request):
        facts = [library.claims(request)[0] | {"text": text} for text in texts]
        return {"title": "Orla", "summary": facts, "key_findings": []}

    run = research.run(QUESTION, docs=docs, model=model(writing=writer))
    assert tuple(citation["claim"] for citation in run.citations) == texts


@pytest.mark.parametrize(
    ("subject", "column", "cell", "stands"),
    [
        ("Firm", "2023 ($ million)", "4,210", True),
        ("Firm (in $ millions)", "2023", "$4,210", True),
        ("Firm", "Change ($m)", "230 [= 4210 - 3980]", True),
        ("Firm (listed)", "2023 (audited) ($ million)", "4,210", True),
        ("Results (%)", "2023 ($ million)", "4,210", True),
        ("Firm ($ million) and margin (%)", "2023", "4,210", True),
        ("Firm ($)", "2023 (millions)", "4,210", True),
        ("Firm ($ million)", "Change (%)", "5.8 [= (4210 - 3980) / 3980 * 100]", True),
        ("Firm", "Sales (US) ($ billion)", "4,210", False),
        ("Firm", "Sales (US) (€ million)", "4,210", False),
        ("Firm", "2023 ($ billion)", "4,210", False),
        ("Firm", "2023 (€ million)", "4,210", False),
        *(
            ("Firm", column.format(scale), "4,210", scale == "million")
            for column in ("2023, $ {}", "2023 in {}s of dollars", "2023 [${}]", "Sales, {}s")
            for scale in ("million", "billion")
        ),
        ("Firm", "Sales in second half, 2023 ($ million)", "4,210", True),
        ("Firm", "Sales in EUR/USD, in $ million", "4,210", True),
        ("Firm", "Change (%)", "230 [= 4210 - 3980]", False),
    ],
)
def test_a_bare_figure_has_the_unit_of_its_column(docs, subject, column, cell, stands):
    table = "(in millions)\n\n| | 2023 | 2022 |\n|-|-|-|\n| Orla | $4,210 | $3,980 |"
    (docs / "orla.md").write_text(table)

    def writer(request):
        rows = [{"label": "Orla", "cells": [library.claims(request)[0] | {"text": cell}]}]
        draft = {"title": "Orla", "summary": library.claims(request)[1:], "key_findings": []}
        return draft | {"table": {"subject": subject, "columns": [column], "rows": rows}}

    run = research.run("How did Orla and Vesk change?", docs=docs, model=model(writing=writer))
    assert [c["verdict"] for c in run.citations if cell in c["claim"]] == ["supported"] * stands


def test_a_models_words_bring_in_no_path_no_list_and_no_title_of_their_own(docs):
    def writer(request):
        fact = library.claims(request)[0]
        return {"summary": [fact | {"text": "47."}], "limitations": [f"See {docs}/orla.md"]}

    def planner(request):
        return {
            "restated_question": "Why did Orla fall in 1999?",
            "answer_needed": "one fact",
            "tasks": [],
        }

    first = research.run(QUESTION, docs=docs, model=model())
    run = research.run("Orla?", thread=first.id, model=model(planning=planner, answering=writer))
    assert run.output.startswith("# Orla?\n\n## Executive Summary\n\n47\\. [[1]]\n")
    assert "- See orla.md\n" in run.output


@pytest.mark.parametrize("search", ["ferries", "nothing"])
def test_a_checked_draft_outlasts_a_round_for_gaps_that_comes_to_nothing(docs, search):
    seen = []

    def critic(request):
        return library.review(request) | {"gaps": [{"question": "More?", "search": search}]}

    def writer(request):
        return REFUSAL if "20 minutes" in text_of(request) else library.draft(request)

    run = research.run(QUESTION, docs=docs, model=model(seen, critiquing=critic, writing=writer))
    assert "# Two lighthouses" in run.output
    assert roles(seen).count("writing") == 1 + (search == "ferries")


def test_a_part_that_the_critic_refuses_is_marked_and_the_rest_is_judged(manuals):
    def critic(request):
        return REFUSAL if "test locking first" in text_of(request) else library.review(request)

    run = research.run(author.QUESTION, docs=manuals, model=but(critiquing=critic))
    assert {citation["verdict"] for citation in run.citations} == {"supported", "unjudged"}


def test_a_follow_up_may_try_a_task_again_that_failed(docs):
    def refuses_vesk(request):
        return REFUSAL if "known of Vesk" in request.messages[0].text else library.research(request)

    first = research.run(QUESTION, docs=docs, model=model(tasking=refuses_vesk))
    second = research.run("Try again.", thread=first.id, model=model())
    assert second.state()["asked"] == ["What is known of Vesk?"]


def compared(cells):
    def writer(request):
        ids = {source[-9:-5].strip("/"): [id] for id, source, _ in library.passages(request)}
        ids = {"orla": next(v for k, v in ids.items() if k != "vesk"), "vesk": ids["vesk"]}
        rows = [
            {"label": label, "cells": [c and {"text": c[0], "passages": ids[c[1]]} for c in row]}
            for label, row in cells.items()
        ]
        table = {"subject": "Tower", "columns": ["Height", "First lit"], "rows": rows}
        return library.draft(request) | {"table": table}

    return writer


def test_a_cell_is_checked_with_its_row_and_column_and_repaired_in_place(docs):
    seen = []
    cells = {
        "Orla": [("74 metres", "orla"), None, ("one too many", "orla")],
        "Vesk | isle": [("47 metres", "orla"), ("1871", "vesk")],
        "Orla 9": [("47 metres", "orla")],
    }

    def repair(request):
        first = library.as_claim(listed(request, "Sentences to repair:")[0])
        return {"repairs": [first | {"number": 1, "text": "47 metres"}]}

    run = research.run(
        QUESTION, docs=docs, model=model(seen, writing=compared(cells), repairing=repair)
    )
    assert (
        "| Tower | Height | First lit |\n|---|---|---|\n| Orla | 47 metres [[1]] | — |\n"
        "| Vesk \\| isle | 47 metres [[1]] *(unconfirmed: no cited passage mentions vesk)* "
        "| 1871 [[2]] |\n\n"
    ) in run.output
    assert [one["claim"] for one in run.result["removed"]] == ["Orla 9, Height: 47 metres"]
    assert listed(seen[-1], "Claims to judge:")[0].startswith(
        "(table cell) Orla, Height: 47 metres"
    )


def test_an_inference_is_labelled_judged_and_needs_a_stated_premise(docs):
    def writer(request):
        orla, vesk = library.claims(request)
        advice = [
            orla | {"text": "A ladder of 12 metres will not do.", "inference": True},
            orla | {"text": "It must be the world's tallest.", "inference": True},
            vesk | {"text": "The older one needs more care.", "inference": True},
        ]
        return {"title": "Orla", "summary": [orla], "key_findings": [], "analysis": [advice]}

    def critic(request):
        claims = listed(request, "Claims to judge:")
        assert ("but only in the question" in text_of(request)) == ("ladder of" in str(claims))
        return {
            "judgements": [
                {"claim": n, "reason": "No.", "supported": "world" not in claim}
                for n, claim in enumerate(claims, 1)
            ]
        }

    question = "Will my 12 metre ladder reach the top of Orla or Vesk?"
    run = research.run(question, docs=docs, model=model(writing=writer, critiquing=critic))
    assert "will not do. [[1]] *(inference)*\n" in run.output
    assert [citation["kind"] for citation in run.citations] == ["fact", "inference"]
    assert [one["reason"] for one in run.result["removed"]] == [
        "No.",
        "it rests on no finding that the report states",
    ]


@pytest.mark.parametrize("role", ["section", "summarising"])
def test_a_long_report_survives_a_writer_that_fails(manuals, role):
    run = research.run(author.QUESTION, docs=manuals, model=but(**{role: lambda r: REFUSAL}))
    assert "## Executive Summary" in run.output
    assert "### Locking" in run.output


def test_each_section_is_shown_only_its_own_evidence_and_the_summary_comes_last(manuals):
    seen = []
    script = ScriptedModel(lambda request: seen.append(request) or author.script(request))
    run = research.run(author.QUESTION, docs=manuals, model=script)
    shown = [{p[0] for p in library.passages(r)} for r in seen if library.role(r) == "section"]
    assert sum(map(len, shown)) == len(set().union(*shown)) < len(run.state()["passages"])
    order = [role for role in dict.fromkeys(roles(seen)) if role not in ("tasking", "next_round")]
    assert order == ["planning", "outlining", "section", "summarising", "critiquing", "repairing"]


def asking(request):
    unclear = {"question_for_user": "Which harbour?", "assumed_answer": "The old one."}
    return library.plan(request) | (unclear if "question_for_user" in request.schema else {})


@pytest.mark.parametrize(("answer", "plans"), [(None, 1), ("The new one.", 2)])
def test_the_planner_may_ask_one_question_when_its_plan_is_reviewed(docs, answer, plans):
    seen = []
    run = research.run(QUESTION, docs=docs, model=model(seen, planning=asking), review_plan=True)
    assert run.waiting[0].arguments == {"question": "Which harbour?", "proposal": "The old one."}
    run = (run.resolve(result=answer) if answer else run.approve()).resume()
    assert run.waiting[0].detail.startswith("Research these tasks?")
    assert run.approve().resume().status == "done"
    assert roles(seen).count("planning") == plans
    assert f"The answer: {answer or 'The old one.'}" in text_of(seen[-1])


def test_an_unattended_run_is_asked_nothing(docs):
    assert research.run(QUESTION, docs=docs, model=model(planning=asking)).status == "done"


def following(*tasks):
    return lambda request: {
        "restated_question": "How is the Vesk lighthouse reached?",
        "tasks": [{"question": question, "search": search} for question, search in tasks],
    }


def test_a_follow_up_starts_from_the_report_and_researches_only_what_is_new(provider, docs):
    first = research.run(QUESTION, docs=docs, depth="quick", **provider.options)
    provider.requests.clear()
    tasks = ("what is known of  Vesk?", "Vesk"), ("When do ferries go?", "ferries")
    provider.script = library.script(planning=following(*tasks))
    second = cli_json("start", "Go deeper on point 1", "--thread", "last")
    state = research.resume(second["run_id"]).state()
    assert listed(provider.requests[0], "Its key findings:") == [first.citations[1]["claim"]]
    assert (state["asked"], state["inherited"]) == (["When do ferries go?"], 2)
    assert "1871" in second["output"]
    assert "20 minutes" in second["output"]
    assert "that means:\nHow is the Vesk" in text_of(provider.requests[-1])
    assert research.resume(second["run_id"]).settings.depth == "quick"


def test_a_follow_up_that_needs_nothing_new_searches_nothing(docs):
    first = research.run(QUESTION, docs=docs, model=model())
    (docs / "vesk.html").unlink()
    second = research.run("As a table.", thread=first.id, model=model(planning=following()))
    third = research.run("Shorter.", thread=first.id, model=model(planning=following()))
    assert phases(second) == phases(third) == ["planning", "writing", "critiquing"]
    assert third.citations == first.citations
    assert QUESTION in third.state()["earlier"]


def test_eval_writes_a_submission_for_deepresearch_bench(provider, docs, tmp_path):
    rows = [
        {"id": 7, "topic": "Travel", "language": "en", "prompt": f"{QUESTION} \n"},
        {"id": 8, "topic": "Travel", "language": "zh", "prompt": "Orla lighthouse 有多高？"},
    ]
    (tmp_path / "query.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = [
        "query.jsonl",
        "--docs",
        docs,
        "--base-url",
        provider.url,
        "--submission",
        "us.jsonl",
    ]
    assert cli_json("eval", *options, "--id", "e", "--budget", 0, status=1)["written"] == 0
    assert cli_json("eval", *options, "--id", "e")["written"] == 2
    written = list(map(json.loads, (tmp_path / "us.jsonl").read_text().splitlines()))
    assert [[*row] for row in written] == [["id", "prompt", "article"]] * 2
    assert [(w["id"], w["prompt"]) for w in written] == [(r["id"], r["prompt"]) for r in rows]
    assert "47 metres tall. [[" in written[0]["article"]


def test_a_sources_quote_has_the_figure_of_each_sentence_that_cites_it(docs):
    filler = "The keeper of the Orla lighthouse finds its tower tall and its steps steep. " * 6
    (docs / "orla.md").write_text(f"It has 212 of them. {filler}In metres that is 47.")
    texts = ("The Orla lighthouse tower is 47 metres tall.", "The Orla lighthouse has 212 steps.")

    def writer(request):
        facts = [library.claims(request)[0] | {"text": text} for text in texts]
        return {"title": "Orla", "summary": facts, "key_findings": []}

    run = research.run(QUESTION, docs=docs, model=model(writing=writer))
    assert re.findall(r"212|47", run.output.partition("## Sources")[2].partition("[1]:")[0]) == [
        "212",
        "47",
    ]


@pytest.mark.parametrize("mends", [True, False])
def test_a_finding_that_cites_a_passage_on_something_else_is_sent_back_once(docs, mends):
    answers = []

    def tasking(request):
        if len(request.messages) == 1:
            return [use("read_document", source=str(docs / n)) for n in ("orla.md", "vesk.html")]
        orla, vesk = (
            next(fact for fact in library.claims(request) if name in fact["text"])
            for name in ("Orla", "Vesk")
        )
        cited = orla if answers and mends else vesk
        answers.append(request.messages[-1].text)
        return {"findings": [cited | {"text": "The Orla lighthouse is tall."}]}

    run = research.run("How tall is Orla?", docs=docs, max_tasks=1, model=model(tasking=tasking))
    assert ["no cited passage mentions" in told for told in answers] == [False, True]
    assert run.state(2)["passages"][0]["source"].endswith("orla.md" if mends else "vesk.html")


def test_a_fact_that_is_marked_as_an_inference_is_checked_as_a_fact(docs):
    texts = ("The Orla lighthouse is 47 metres tall.", "Sailors should prefer Orla.")

    def writer(request):
        marked = [library.claims(request)[0] | {"text": t, "inference": True} for t in texts]
        return {"title": "Orla", "summary": marked, "key_findings": []}

    run = research.run(QUESTION, docs=docs, model=model(writing=writer))
    assert [(c["claim"], c["kind"]) for c in run.citations] == [
        (texts[0], "fact"),
        (texts[1], "inference"),
    ]
