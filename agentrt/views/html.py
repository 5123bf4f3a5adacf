"""The pages. A run's is the same served and exported, when it is one self-contained file.

Requests, results and states are packed values, which the page unpacks when one is opened. So they
grow with the database, and not with the square of a conversation's length.
"""

import json
import re
import shlex
import time
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from agentrt.core.stored import HEARING
from agentrt.core.text import one_line, printable
from agentrt.history.redaction import Shareable, shareable
from agentrt.history.snapshot import Snapshot
from agentrt.views import diagram, prose, trajectory, transcript, waits
from agentrt.views.audience import EVERYTHING, Audience
from agentrt.views.markdown import openable
from agentrt.views.timeline import Timeline


@dataclass(frozen=True)
class Live:
    """What a served page knows of its server and its reader."""

    base: str  # the path that its addresses begin with
    version: str = ""  # of what is shown, if that can change
    agents: tuple[str, ...] = ()  # that the reader may start
    reader: Audience = Audience()  # noqa: RUF009 (it is frozen)
    staff: bool = False


@cache
def _assets() -> dict[str, Any]:
    folder = files(__package__).joinpath("templates")
    css = folder.joinpath("page.css").read_text("utf-8")
    scripts = ("values.js", "cards.js", "forms.js", "page.js")
    script = "".join(folder.joinpath(name).read_text("utf-8") for name in scripts)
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
    helpers = {
        "t": trajectory,
        "transcript": transcript,
        "waits": waits,
        "prose": prose,
        "one_line": one_line,
        "openable": openable,
    }
    templates.globals |= helpers | {"reader_of": _reader_of, "command": _command, **_assets()}
    templates.filters |= {"when": _when, "editable": editable}
    return templates


def _reader_of(live: Live | None) -> Audience:
    """Give a page's reader. A page that is not served was exported by whoever holds the runs."""
    return live.reader if live else EVERYTHING


def _when(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(seconds))


def _command(text: str, run: Snapshot, live: Live | None) -> str:
    """A page is read far from the folder in which its run was started."""
    if not live and run.store.folder == Path("runs").resolve():
        return text
    folder = shlex.quote(str(run.store.folder))
    return re.sub(r"\bagentrt (?=[a-z]+ )", lambda _: f"agentrt --runs-dir {folder} ", text)


def editable(value: Any) -> str:
    """An argument as a form shows it."""
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def render(template: str, live: Live | None, **values: Any) -> str:
    return _templates().get_template(template).render(live=live, **values)


def run_page(run: Snapshot, live: Live | None = None) -> str:
    steps, copy = trajectory.steps(run), shareable(run)
    taken = [(step.phase, step.next) for step in steps if step.next and step.phase != HEARING]
    page = render(
        "run.html",
        live,
        run=run,
        steps=steps,
        phases=trajectory.by_phase([step for step in steps if step.number > run.record.forked_at]),
        diagram=diagram.layout(json.loads(run.record.edges), taken, run.phase),
        timeline=Timeline(run, [call for step in steps for call in step.calls]),
        data=None if live else stored_values(copy),  # a served page asks for them when it must
    )
    return copy.hide(page)


def stored_values(copy: Shareable) -> dict[str, Any]:
    return {
        "values": {name: [row.previous, row.json] for name, row in copy.rows.items()},
        "states": [step.state for step in copy.steps],
        "calls": {f"{c.id}-{c.digest}": [c.kind, c.request, c.result] for c in copy.calls},
    }
