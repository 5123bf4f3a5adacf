"""What a report does about a writer that cites everything and a critic that approves it."""

import pytest

from agentrt import research
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.sources.passages import Passage
from agentrt.testing import ScriptedModel, use
from tests.support import library

FILES = {
    "a.txt": "Memory-mapped I/O was added to Orla in a later release.",
    "b.txt": "Orla has had a shared memory cache for I/O since version 3.5.0.",
    "c.txt": "Orla's full-text search is supported by default.",
    "d.txt": "The page size of Orla is 4096 bytes.",
}
QUESTION = "Since which version has Orla supported memory-mapped I/O, and what is its page size?"


@pytest.fixture
def report(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    for name, text in FILES.items():
        (docs / name).write_text(text)

    def tasking(request):
        reads = [use("read_document", source=str(docs / name)) for name in FILES]
        if len(request.messages) == 1:
            return reads
        return {"findings": [{"text": t, "passages": [p]} for p, _, t in library.passages(request)]}

    def written(claim, cited, limitations=()):
        def writer(request):
            ids = [p for p, source, _ in library.passages(request) if source[-5] in cited]
            summary = [{"text": claim, "passages": ids}]
            return {
                "title": "T",
                "summary": summary,
                "key_findings": [],
                "limitations": limitations,
            }

        script = library.script(tasking=tasking, writing=writer)
        return research.run(QUESTION, docs=docs, model=ScriptedModel(script))

    return written


def cited(run):
    return [(citation["source"][-5], citation["verdict"]) for citation in run.citations]


def test_only_the_passages_that_a_sentence_needs_are_cited(report):
    assert cited(report("Orla's page size is 4096 bytes by default.", "abcd")) == [
        ("d", "supported")
    ]
    both = report("Orla has a page size of 4096 bytes, and a shared cache since 3.5.0.", "abcd")
    assert sorted(cited(both)) == [("b", "supported"), ("d", "supported")]


@pytest.mark.parametrize(
    ("sources", "reason"),
    [("bc", "no cited passage mentions"), ("ab", "no passage with its figure mentions")],
)
def test_a_critic_cannot_confirm_a_figure_of_another_subject(report, sources, reason):
    run = report("Orla has supported memory-mapped I/O since 3.5.0.", sources)
    assert {verdict for _, verdict in cited(run)} == {"unconfirmed"}
    assert f"*(unconfirmed: {reason} memory-mapped)*" in run.output


def test_a_limitation_may_name_a_year_and_is_never_dropped_in_silence(report):
    limitations = ["No figures for FY2024 or March 2025 were found.", "It is really 8192 bytes."]
    output = report("The page size is 4096 bytes.", "d", limitations).output
    assert limitations[0] in output
    assert "8192" not in output
    assert "1 more limitation had a figure" in output


def test_without_a_model_unrelated_quotes_are_no_findings(docs):
    (docs / "photo.png").write_bytes(b"no")
    output = research.run("How tall is the Eddystone lighthouse?", docs=docs, model="none").output
    summary = output.split("## ")[1]
    assert summary.split("\n\n")[1].startswith(
        "The sources do not have these words at all: eddystone."
    )
    assert "Key Findings" not in output
    assert "passed over: 1 .png" in output


def test_a_month_is_named_by_its_abbreviation():
    table = Passage("p", "/plan.xlsx", "", "", "Line | Mar-24\nRevenue | 1002")
    assert unconfirmed("Revenue was 1002 in March 2024.", "Revenue in March 2024?", [table]) == ""
