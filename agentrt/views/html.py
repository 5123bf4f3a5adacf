"""A run as one self-contained page.

Requests, results and states go in as packed values, which the page unpacks when one is opened. So
the page grows with the database, and not with the square of a conversation's length.
"""

import itertools
import json
import time
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from agentrt.core.stored import HEARING
from agentrt.core.text import one_line, printable
from agentrt.history.redaction import shareable
from agentrt.history.snapshot import Snapshot
from agentrt.views import diagram, trajectory
from agentrt.views.cards import cards
from agentrt.views.markdown import ReportParser, openable

IDLE_SECONDS = 2.0  # on the timeline, a longer stretch with nothing in flight is drawn this long


@cache
def _assets() -> dict[str, Any]:
    css, script = (
        files(__package__).joinpath("templates", name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    digest = b64encode(sha256(script.encode()).digest()).decode()
    # Even if some text got through unescaped, it could neither run nor load anything.
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
    )
    return {"css": Markup(css), "script": Markup(script), "policy": policy}


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("agentrt.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.globals |= {
        "t": trajectory,
        "one_line": one_line,
        "openable": openable,
        **_assets(),
    }
    templates.filters["when"] = lambda seconds: time.strftime(
        "%Y-%m-%d %H:%M", time.localtime(seconds)
    )
    return templates


def list_page(runs: Sequence[Snapshot], live: dict[str, str], more: int) -> str:
    return _templates().get_template("runs.html").render(runs=runs, live=live, more=more)


def run_page(run: Snapshot, live: dict[str, str] | None = None) -> str:
    """`live` holds the served app's base path and the version of what is shown."""
    steps = trajectory.steps(run)
    copy = shareable(run)
    output = run.result.get("output")
    page = (
        _templates()
        .get_template("run.html")
        .render(
            run=run,
            live=live,
            steps=steps,
            cards=cards(run),
            phases=trajectory.by_phase(
                [step for step in steps if step.number > run.record.forked_at]
            ),
            diagram=diagram.layout(
                json.loads(run.record.edges),
                [(s.phase, s.next) for s in steps if s.next and s.phase != HEARING],
                run.phase,
            ),
            timeline=_timeline(run, steps),
            report=_report(run) if run.result.get("report") else None,
            output=output
            if isinstance(output, str)
            else json.dumps(output, indent=2, ensure_ascii=False),
            passages=_passages(run),
            data={
                "values": {name: [row.previous, row.json] for name, row in copy.rows.items()},
                "states": [step.state for step in copy.steps],
                "calls": {
                    f"{call.id}-{call.digest}": [call.kind, call.request, call.result]
                    for call in copy.calls
                },
            },
        )
    )
    return copy.hide(page)


def _report(run: Snapshot) -> Markup:
    parser = ReportParser()
    tokens = parser.parse(printable(run.result["output"]))
    numbers = {str(citation.get("number")) for citation in run.citations}
    for token in tokens:
        if token.type.startswith("heading_"):  # the page has headings of its own
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        children = token.children or []
        for link, label in itertools.pairwise(children):
            if link.type == "link_open" and label.content in numbers:
                link.attrs = {
                    "href": f"#passage-{label.content}",
                    "class": "cite",
                    "aria-label": f"Show passage {label.content}",
                }
            elif link.type == "link_open":
                link.attrSet("rel", "noreferrer")
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _passages(run: Snapshot) -> dict[Any, list[dict[str, Any]]]:
    cited: dict[Any, list[dict[str, Any]]] = {}
    for citation in run.citations:
        cited.setdefault(citation.get("number"), []).append(citation)
    return cited


def _timeline(run: Snapshot, steps: list[trajectory.StepView]) -> dict[str, Any]:
    """Bars in as few lanes as they need, placed in percent of the whole."""
    calls = sorted(
        (c for step in steps for c in step.calls if c.started and c.kind != "now"),
        key=lambda c: c.started,
    )
    marks = [event for event in run.events if event.kind in ("crashed", "resumed", "stopped")]
    # A crash is noticed only at the resume. It happened after the last thing recorded before that.
    recorded = sorted(
        [t for call in calls for t in (call.started, call.ended) if t]
        + [e.at for e in run.events if e.kind == "retry"]
    )
    times = {
        id(e): max((t for t in recorded if t < e.at), default=e.at) if e.kind == "crashed" else e.at
        for e in marks
    }
    resumes = {event.at for event in marks if event.kind == "resumed"}
    ends = {id(call): call.ended or max(run.record.updated, call.started) for call in calls}
    moments = sorted({*recorded, *ends.values(), *times.values()})
    position, places = 0.0, {}
    for before, moment in zip([None, *moments], moments, strict=False):
        gap = moment - before if before else 0
        idle = moment in resumes or (before and before < run.record.created <= moment)
        position += min(gap, IDLE_SECONDS) if idle else gap
        places[moment] = position
    scale = 100 / (position or 1)
    lanes: list[float] = []
    bars = []
    for call in calls:
        lane = next((n for n, free in enumerate(lanes) if free <= call.started), len(lanes))
        lanes[lane : lane + 1] = [ends[id(call)]]
        bars.append(
            (
                call,
                lane,
                round(places[call.started] * scale, 3),
                round((places[ends[id(call)]] - places[call.started]) * scale, 3),
            )
        )
    return {
        "bars": bars,
        "lanes": len(lanes),
        "marks": [(event, round(places[times[id(event)]] * scale, 3)) for event in marks],
    }
