"""Saving a finished report as a file that can be handed on."""

import os
from pathlib import Path

from agentrt import private
from agentrt.agents.research.report import report_of
from agentrt.agents.research.state import from_stored
from agentrt.core.errors import UsageError
from agentrt.history.snapshot import Snapshot
from agentrt.views.reports import document, page

FORMATS = ("md", "html", "docx", "pdf")


def save_report(run: Snapshot, path: str | os.PathLike[str], *, notes: bool = True) -> None:
    """Write a research run's report in the format that the file's ending names.

    Without `notes`, code's remarks on the run are left out, such as the tally of the check.
    """
    path = Path(path)
    if str(path.resolve()) in {citation.get("source") for citation in run.citations}:
        raise UsageError(f"{path} is one of the report's own sources. Choose another name.")
    data = report_as(run, path.suffix.lower().removeprefix("."), notes=notes)
    try:
        private.write(path, data)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def report_as(run: Snapshot, kind: str, *, notes: bool = True) -> bytes:
    if kind not in FORMATS:
        raise UsageError("A report's file must end in .md, .html, .docx or .pdf.")
    if not run.result.get("report"):
        why = "only research writes one" if run.status == "done" else f"its status is {run.status}"
        raise UsageError(f"Run {run.id} has no report: {why}.")
    markdown: str = run.result["output"]
    if not notes:
        markdown = report_of(from_stored(run.state()), notes=False).markdown()
    if kind == "md":
        return markdown.encode()
    parsed = document.of_run(run, markdown)
    if kind == "docx":
        from agentrt.views.reports.word import word

        return word(parsed)
    return page.pdf(parsed) if kind == "pdf" else page.html(parsed)
