"""The settings that only research has."""

from dataclasses import dataclass

from agentrt.core.settings import setting
from agentrt.tools.settings import SourceSettings


@dataclass(frozen=True)
class ResearchSettings(SourceSettings):
    used_by = "research"

    max_tasks: int = setting(
        0, "Allow fewer tasks, in all rounds together, than the usual 10.", "N", on_import="keep"
    )
    guided: bool = setting(
        False,
        "For a small model: code searches, and the model answers in single sentences.",
        on_import="keep",
    )
    review_plan: bool = setting(False, "Wait for approval of the plan.", on_import="keep")
    recall: bool = setting(False, "Recall findings and failed sources from earlier runs.")
