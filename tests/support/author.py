"""A script that researches two manuals at depth, as a capable model that errs now and then would.

It knows nothing of the manuals but their names: its sentences are taken from what it is shown.
Its critic approves everything, so whatever is removed from its report was removed by code.
"""

import re
from pathlib import Path

from agentrt.testing import use
from tests.support import library
from tests.support.library import as_claim, listed, text_of

NAMES = ("SQLite", "PostgreSQL")
QUESTION = "How do SQLite and PostgreSQL differ, and which suits a small web service?"
TOPICS = [
    "Transaction isolation", "Write-ahead logging", "Locking", "Partial indexes", "Data types",
    "Foreign keys", "Full-text search", "JSON functions", "Online backup", "Vacuum",
    "Window functions", "Maximum limits",
]  # fmt: skip
PLANTED = {
    "cell": "up to 987654 of them",
    "formula": "That is a difference of 987655",
    "operand": "That is a difference of 987656",
    "inference with a figure": "So a service with 987657 users fits either.",
    "premise": "It was abandoned after 987658 days.",
    "inference from that": "So an abandoned feature should be avoided.",
}


def write_manuals(folder):
    """Made-up ones, with the same topics."""
    things = "reader writer page journal cursor schema column trigger planner cache".split()
    for name in NAMES:
        (folder / name).mkdir(parents=True)
        for at, topic in enumerate(TOPICS):
            parts = (
                f"## The {thing}\n\nFor {topic.lower()}, {name} lets each {thing} keep between "
                f"{20 + at + n} and {400 + 7 * at + n + len(name)} entries, and it checks the "
                f"{things[n - 1]} again before the {things[n - 3]} is allowed to go on.\n"
                for n, thing in enumerate(things)
            )
            (folder / name / f"{at}.md").write_text(f"# {name} {topic}\n\n" + "\n".join(parts))
    return [folder / name for name in NAMES]


def tasks(request):
    done = len(listed(request, "Researched so far:"))
    pairs = [(topic, name) for topic in TOPICS for name in NAMES][done : done + 8]
    return {"tasks": [{"question": f"{t} in {n}?", "search": f"{n} {t}"} for t, n in pairs]}


def research(request):
    topic, name = re.search(r"Your task:\n(.*) in (\w+)\?", text_of(request)).groups()
    own = [one for one in library.passages(request) if name[:6].lower() in one[1].lower()]
    turn = len(request.messages) // 2
    if turn == 0 and not request.final:
        return use("search_documents", query=f"{topic} {name} default behaviour")
    if turn == 1 and own and not request.final:
        return use("read_document", source=own[0][1], about=topic)
    sentence = re.compile(r"(?m)(?:^|(?<=\. ))[A-Z][\w ,'()-]{90,260}\.(?= |$)")
    found = {m[0]: id for id, _, text in own if (m := sentence.search(text))}
    return {"findings": [{"text": text, "passages": [id]} for text, id in found.items()][:10]}


def outline(request):
    findings = listed(request, "Findings:")
    size = -(-len(findings) // len(TOPICS))
    sections = [
        {
            "heading": topic,
            "purpose": "Compare.",
            "findings": [*range(n * size + 1, n * size + size + 1)],
        }
        for n, topic in enumerate(TOPICS)
    ]
    return {"title": "SQLite and PostgreSQL for a small web service", "sections": sections}


def section(request):
    facts = list(map(as_claim, listed(request, "Findings:")))
    source_of = {id: source.lower() for id, source, _ in library.passages(request)}
    sides = {n: [f for f in facts if n[:6].lower() in source_of[f["passages"][0]]] for n in NAMES}
    spare = facts.pop()  # no true sentence cites it
    sides = {name: [f for f in side if f is not spare] for name, side in sides.items()}
    parts = [
        {
            "subheading": f"In {name}",
            "paragraphs": [side[at : at + 4] for at in range(0, len(side), 4)],
        }
        for name, side in sides.items()
    ]
    topic = re.search(r"Your section:\n(.*?):", text_of(request))[1]
    cited = {"passages": facts[0]["passages"]}
    advice = {"text": f"A small service should test {topic.lower()} first.", "inference": True}
    closing = [advice | cited]
    for id, _, text in library.passages(request):
        figures = sorted({*map(int, re.findall(r"(?<=[a-z] )[1-9]\d{1,5}(?= [a-z])", text))})
        if figures[1:] and (fact := {"passages": [id]}) and spare["passages"] != [id]:
            low, high = figures[0], figures[-1]
            closing += [
                fact | {"text": f"The gap is {high - low} [= {high} - {low}]."},
                fact | {"text": f"{PLANTED['formula']} [= {high} - {low}]."},
                fact | {"text": f"{PLANTED['operand']} [= {987656 + low} - {low}]."},
            ]
            break
    closing += [
        {"text": PLANTED["inference with a figure"], "inference": True} | cited,
        spare | {"text": PLANTED["premise"]},
        spare | {"text": PLANTED["inference from that"], "inference": True},
    ]
    rows = [
        {
            "label": name,
            "cells": [f | {"text": " ".join(f["text"].split()[:9])} for f in side[:2]]
            + [side[0] | {"text": PLANTED["cell"]}],
        }
        for name, side in sides.items()
        if side[1:]
    ]
    table = {"subject": "Engine", "columns": ["Rule", "Detail", "Limit"], "rows": rows}
    return {
        "parts": [*parts, {"subheading": "Side by side", "paragraphs": [closing], "table": table}]
    }


script = library.script(
    planning=tasks, next_round=tasks, tasking=research, outlining=outline, section=section
)


def body_words(report):
    """Before the sources, and without the citations' numbers and the tables' rules."""
    body = re.sub(r"\[\[\d+\]\]", "", report.partition("## Sources")[0])
    return len(re.findall(r"\S*\w\S*", body))


if __name__ == "__main__":  # python -m tests.support.author MANUAL MANUAL
    import sys
    from collections import Counter

    import agentrt
    from tests.support.provider import Provider

    with Provider(script) as provider:
        provider.padding = 1500  # tokens of thinking in each reply
        docs = [Path(name) for name in sys.argv[1:]]
        run = agentrt.research.run(QUESTION, docs=docs, depth="deep", **provider.options)
    planted = Counter(
        k for one in run.result["removed"] for k, v in PLANTED.items() if v in one["claim"]
    )
    print(run.status, run.report_path, run.usage, f"{len(provider.requests)} requests")
    print(body_words(run.output), "words,", run.output.count("\n###"), "headings of the analysis,")
    print(run.output.partition("## Sources")[0].count("\n|---"), "tables. Removed:", dict(planted))
    print("Left in:", [kind for kind, words in PLANTED.items() if words in run.output])
    print(run.output.splitlines()[-1])
