"""The settings that only research has."""

from dataclasses import dataclass
from typing import NamedTuple

from agentrt.core.settings import setting
from agentrt.tools.settings import SourceSettings


class Depth(NamedTuple):
    """The most of each that a run may have. The question decides how much it needs."""

    rounds: int
    tasks_a_round: int
    tasks: int
    turns_a_task: int
    sections: int
    words_a_section: int


DEPTHS = {
    "quick": Depth(1, 2, 2, 4, 0, 0),
    "normal": Depth(3, 5, 10, 8, 6, 400),
    "deep": Depth(5, 8, 24, 10, 12, 700),
}


def _check_depth(depth: str) -> None:
    if depth not in DEPTHS:
        raise ValueError("is one of quick, normal and deep")


@dataclass(frozen=True)
class ResearchSettings(SourceSettings):
    used_by = "research"

    depth: str = setting(
        "normal",
        "How far a broad question is taken: quick, normal or deep.",
        "DEPTH",
        check=_check_depth,
        on_import="keep",
        follows=True,
    )
    max_tasks: int = setting(
        0, "Allow fewer tasks, in all rounds together, than the depth does.", "N", on_import="keep"
    )
    guided: bool = setting(
        False,
        "For a small model: code searches, and the model answers in single sentences.",
        on_import="keep",
        follows=True,
    )
    review_plan: bool = setting(False, "Wait for approval of the plan.", on_import="keep")
    recall: bool = setting(False, "Recall findings and failed sources from earlier runs.")

    @property
    def limits(self) -> Depth:
        depth = DEPTHS[self.depth]
        return depth._replace(tasks=min(depth.tasks, self.max_tasks or depth.tasks))
