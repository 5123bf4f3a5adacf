from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentrt import check_claim, research
from agentrt.agents.research.report.markup import as_text
from agentrt.testing import ScriptedModel, use
from tests.support import library
from tests.support.planted import CASES, planted


def test_planted_errors_are_caught_and_paraphrases_are_not(tmp_path):
    """Through a whole run, with a writer that plants them and a critic that approves everything."""
    (docs := tmp_path / "docs").mkdir()
    files = [docs / f"{chr(97 + n)}.txt" for n in range(len(CASES))]
    for file, case in zip(files, CASES, strict=True):
        file.write_text(case["passage"])
    kinds = {}

    def tasking(request):
        first = len(request.messages) == 1
        return (
            [use("read_document", source=str(file)) for file in files]
            if first
            else library.research(request)
        )

    def writer(request):
        ids = {text: name for name, _, text in library.passages(request)}
        claims = [(kind, text, ids[passage]) for kind, text, passage in planted()]
        claims += [
            ("source", f"Indeed: {case['paraphrases'][0]}", f"p{n:08}")
            for n, case in enumerate(CASES)
        ]
        kinds.update({text: kind for kind, text, _ in claims})
        sentences = [{"text": text, "passages": [name]} for _, text, name in claims]
        return {"parts": [{"subheading": "", "paragraphs": [sentences]}]}

    model = ScriptedModel(library.script(tasking=tasking, section=writer))
    run = research.run("Facts?", docs=docs, model=model)
    total, removed = (
        Counter(kinds.values()),
        Counter(kinds[claim["claim"]] for claim in run.result["removed"]),
    )
    print({kind: f"{removed[kind]} of {total[kind]}" for kind in total})
    assert total.keys() == {"source", "quote", "number", "faithful"}
    assert (removed["source"], removed["quote"]) == (total["source"], total["quote"])
    assert removed["number"] >= 0.98 * total["number"]
    assert removed["faithful"] <= 0.05 * total["faithful"]


@pytest.mark.parametrize(
    ("claim", "passage"),
    [
        ("It came in 3.1.", "It came in 3.10."),
        ("It holds 4 GB.", "It holds 4MB."),
        ("It cost $5 billion.", "It cost $5 million."),
        ("It holds 231 rows.", "It holds 2³¹ rows."),
        ("It costs €5.", "It costs $5."),
        ("It is 47 feet.", "It is 47 metres."),
        ("It is 15.", "It is 1.5."),
        ("It opened on 3 May 2020.", "It opened on 4 May 2020, with 3 guests."),
        ("There are three editions.", "There are four editions."),
        ('The manual says "Never Do This".', "The manual discourages it."),
        ("About 900 came.", "412 came."),
        ("He said 'we shall never return'.", "He said we shall soon return."),
    ],
)
def test_vetoes(claim, passage):
    assert check_claim(claim, [passage]).vetoes


@pytest.mark.parametrize(
    ("claim", "doubt"),
    [
        ("It was built by Napoleon.", "Napoleon"),
        ('The tower appears in "Northern Lights".', "the title"),
        ("Penguins dislike jazz.", "penguins"),
        ("It is about 50 metres tall.", "rounded"),
    ],
)
def test_doubts_name_the_words_and_are_no_veto(claim, doubt):
    check = check_claim(claim, ["The tower was built of stone, and is 47 metres tall."])
    assert not check.vetoes and doubt in " ".join(check.doubts)


tricky = st.lists(
    st.sampled_from(
        [*"0123456789.,-/ %$\"'`[]()<>!*_\\#&:\n٣²", "May ", "million", "two", "http://a.b", "&lt;"]
    )
    | st.text(max_size=3),
    max_size=25,
).map("".join)


@given(tricky)
def test_no_text_is_vetoed_by_itself(text):
    assert not check_claim(f"x {text}", [f"x {text}"]).vetoes


@given(tricky)
def test_any_text_stays_text_in_markdown(text):
    tokens = MarkdownIt().parse(as_text(text))
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    assert {child.type for token in tokens for child in token.children or ()} <= {
        "text",
        "code_inline",
    }
