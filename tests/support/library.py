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
    "writing": prompts.WRITER,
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
    if "its one summary" in text_of(request):
        return {"value": []}
    return {
        "title": "Two lighthouses",
        "summary": found[:1],
        "key_findings": found,
        "analysis": [found[-1:]],
        "limitations": ["Little was found."],
    }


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
        "writing": draft,
        "critiquing": review,
    } | instead
    return lambda request: parts[role(request)](request)


researcher = script()
