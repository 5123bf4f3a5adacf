"""A few made-up documents, and a script that researches them as a careful model would."""

import re

from agentrt.agents.research import prompts
from agentrt.testing import use

QUESTION = "How do the Orla and Vesk lighthouses compare?"
FILES = {
    "orla.md": "# Orla lighthouse\n\n## Height\n\nThe Orla lighthouse is 47 metres tall.\n",
    "vesk.html": "<title>Vesk lighthouse</title><h1 id='vesk'>Vesk</h1><p>The Vesk lighthouse "
    "was first lit in 1871.</p>",
    "ferries.txt": "Ferries leave the harbour every 20 minutes.\n",
}
ROLES = {
    "planning": prompts.PLANNER,
    "tasking": prompts.RESEARCHER,
    "guided": prompts.READER,
    "next_round": prompts.NEXT_ROUND,
    "answering": prompts.ANSWERER,
    "writing": prompts.WRITER,
    "outlining": prompts.OUTLINER,
    "section": prompts.SECTION_WRITER,
    "summarising": prompts.SUMMARISER,
    "repairing": prompts.REPAIRER,
    "translating": prompts.TRANSLATOR,
    "critiquing": prompts.CRITIC,
}


def write(folder):
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def role(request):
    return next((name for name, prompt in ROLES.items() if request.system.startswith(prompt)), None)


def text_of(request):
    return "\n".join(
        part for m in request.messages for part in (m.text, *(r.text for r in m.results))
    )


def passages(request):
    """(id, source, text) of each passage that the model has been shown."""
    found = re.findall(
        r'<passage id="(\w+)" source="([^"]+)">\n[^\n]*\n(.*?)\n</passage>',
        text_of(request),
        re.DOTALL,
    )
    return list(dict.fromkeys(found))


def claims(request):
    return [{"text": text, "passages": [name]} for name, _, text in passages(request)]


def plan(request):
    return {
        "tasks": [
            {"question": f"What is known of {name}?", "search": name} for name in ("Orla", "Vesk")
        ]
    }


def research(request):
    if len(request.messages) == 1 and not request.final:
        if found := passages(request):
            return use("read_document", source=found[0][1])
        topic = re.search(r"for '(.*?)' gave", request.messages[0].text)[1].lower()
        if links := re.findall(r"<(http\S+)>", text_of(request)):
            return use("read_page", url=next((url for url in links if topic in url), links[0]))
    return {"findings": claims(request), "missing": ""}


def draft(request):
    found = claims(request)
    return {
        "title": "Two lighthouses",
        "summary": found[:1],
        "key_findings": found,
        "analysis": [found[-1:]],
        "limitations": ["Little was found."],
    }


def listed(request, heading):
    """The lines of a list in the request, without their numbers or bullets."""
    block = text_of(request).partition(f"{heading}\n")[2].partition("\n\n")[0]
    return re.findall(r"(?m)^(?:\d+\.|-) (.*)", block)


def as_claim(line):
    """One that a request gives with its ids."""
    kind, text, ids = re.fullmatch(r"(\(inference\) )?(.*) \[([\w, ]*)\]", line).groups()
    return {"text": text, "passages": ids.split(", "), "inference": bool(kind)}


def outline(request):
    numbers = range(1, len(listed(request, "Findings:")) + 1)
    return {
        "title": "Two lighthouses",
        "sections": [{"heading": "The lighthouses", "purpose": "All.", "findings": [*numbers]}],
    }


def section(request):
    findings = list(map(as_claim, listed(request, "Findings:")))
    return {"parts": [{"subheading": "", "paragraphs": [findings]}]}


def opening(request):
    lines = re.findall(r"(?m)^- ((?!\(table cell).* \[p[\w, ]+\])$", text_of(request))
    return {"summary": [as_claim(lines[0])], "key_findings": list(map(as_claim, lines[1:4]))}


def review(request):
    numbers = re.findall(r"(?m)^(\d+)\. ", text_of(request).partition("Claims to judge:")[2])
    return {
        "judgements": [
            {"claim": int(n), "reason": "It says so.", "supported": True} for n in numbers
        ],
        "gaps": [],
    }


def script(**instead):
    parts = {
        "planning": plan,
        "tasking": research,
        "guided": lambda request: {"answer_sentence": "", "passage_ids": []},
        "next_round": lambda request: {"tasks": []},
        "answering": draft,
        "writing": draft,
        "outlining": outline,
        "section": section,
        "summarising": opening,
        "repairing": lambda request: {"repairs": []},
        "translating": lambda request: {"phrases": []},
        "critiquing": review,
    } | instead
    return lambda request: parts[role(request)](request)


researcher = script()
