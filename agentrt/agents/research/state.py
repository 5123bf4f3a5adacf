"""What the research agent knows between phases. Transcripts and whole pages stay in the journal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from agentrt.agents.research.settings import ResearchSettings
from agentrt.core.settings import Settings
from agentrt.sources.memory import Lead
from agentrt.sources.passages import Passage

MOST_TASKS = 5
MOST_ROUNDS = 2  # of tasks
MOST_REVISIONS = 1


def room_for_tasks(settings: Settings, done: int = 0) -> int:
    """How many the next round may have."""
    allowed = ResearchSettings.of(settings).max_tasks
    return max(min(MOST_TASKS, allowed - done), 0) if allowed else MOST_TASKS


@dataclass(frozen=True)
class Task:
    """One question that can be researched alone, and the keywords of its first search."""

    question: str
    search: str


@dataclass(frozen=True)
class Claim:
    """One factual sentence, and the ids of the passages that say so."""

    text: str
    # In the schema only: one uncited sentence should be vetoed, and not spoil a whole draft.
    passages: Annotated[tuple[str, ...], Field(json_schema_extra={"minItems": 1})]


@dataclass(frozen=True)
class Draft:
    """A report. Each inner list of `analysis` is a paragraph."""

    title: str
    summary: tuple[Claim, ...]
    key_findings: tuple[Claim, ...]
    analysis: tuple[tuple[Claim, ...], ...] = ()
    limitations: tuple[str, ...] = ()
    translated_headings: tuple[str, ...] = ()

    @property
    def claims(self) -> tuple[Claim, ...]:
        everything = (
            *self.summary,
            *self.key_findings,
            *(c for part in self.analysis for c in part),
        )
        return tuple(dict.fromkeys(everything))

    def with_each(self, change: Callable[[Claim], Claim]) -> "Draft":
        changed = {claim: change(claim) for claim in self.claims}.__getitem__
        return replace(
            self,
            summary=tuple(map(changed, self.summary)),
            key_findings=tuple(map(changed, self.key_findings)),
            analysis=tuple(tuple(map(changed, part)) for part in self.analysis),
        )


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    # vetoed: by code. unsupported: by the critic. unjudged: passed by code, not seen by the critic.
    # unconfirmed: passed by both, but its passages do not name its subject.
    verdict: Literal["supported", "quoted", "unconfirmed", "unjudged", "unsupported", "vetoed"]
    reason: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict in ("unsupported", "vetoed")

    @property
    def needs_repair(self) -> bool:
        return self.failed or self.verdict == "unconfirmed"


@dataclass(frozen=True)
class AgentState:
    question: str
    today: str = ""
    earlier: str = ""  # what was asked and answered before it in its thread
    notes: tuple[str, ...] = ()  # the user's own, from memory
    leads: tuple[Lead, ...] = ()  # from earlier runs: data, and never evidence
    plan: tuple[Task, ...] = ()  # the tasks of the current round
    rounds: int = 0
    findings: tuple[Claim, ...] = ()
    passages: tuple[Passage, ...] = ()  # those that the findings cite
    missing: tuple[str, ...] = ()  # what could not be read or done, in code's words
    open_questions: tuple[str, ...] = ()  # in the researchers' words
    failed_links: tuple[str, ...] = ()
    sparing: bool = True  # tasks leave a share of the budget for the report
    draft: Draft | None = None
    critique: tuple[Verdict, ...] = ()
    revisions: int = 0
    lost_model: str | None = None  # one that lost its way, and is now guided
    short: bool = False  # the draft is a guided one
    quotes_only: bool = False  # the draft was made without a language model
    absent: tuple[str, ...] = ()  # without a model: the question's words that no source holds

    def evidence(self, *claims: Claim) -> tuple[Passage, ...]:
        stored = {passage.id: passage for passage in self.passages}
        cited = dict.fromkeys(name for claim in claims for name in claim.passages)
        return tuple(stored[name] for name in cited if name in stored)
