"""A cited document of the user's, since a served page cannot follow a link to a file."""

import json
from typing import Any

from agentrt.core.errors import ToolError
from agentrt.history.snapshot import Snapshot
from agentrt.sources.index import Index
from agentrt.sources.passages import Passage
from agentrt.tools.settings import SourceSettings

AROUND = 40  # passages on each side of the cited one


def around(run: Snapshot, citation: dict[str, Any]) -> tuple[Passage, ...]:
    """From the index of the run's own documents, so that no path in a citation is ever opened."""
    docs = SourceSettings.load(json.loads(run.record.settings)).docs
    index = Index(run.store.folder, docs)
    try:
        found = index.document(str(citation.get("source"))).passages if index.path.exists() else ()
    except ToolError:
        return ()
    at = next((at for at, one in enumerate(found) if one.id == citation.get("passage")), None)
    return () if at is None else found[max(at - AROUND, 0) : at + AROUND + 1]
