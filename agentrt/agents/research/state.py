"""What the research agent knows between phases. Transcripts and whole pages stay in the journal."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from agentrt.agents.research.draft import Claim, Draft
from agentrt.agents.research.settings import ResearchSettings
from agentrt.core.caching import cached_property
from agentrt.core.settings import Settings
from agentrt.core.values import as_declared, rebuild
from agentrt.sources.memory import Lead
from agentrt.sources.passages import Passage


@dataclass(frozen=True)
class Task:
    """One question that can be researched alone, and the keywords of its first search."""

    question: str
    search: str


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
    restated: str = ""  # a follow-up, in words that need nothing before them
    clarification: str = ""  # what the planner asked the user, and the answer
    simple: bool = False  # the question asks for one fact
    notes: tuple[str, ...] = ()  # the user's own, from memory
    leads: tuple[Lead, ...] = ()  # from earlier runs: data, and never evidence
    plan: tuple[Task, ...] = ()  # the tasks of the current round
    rounds: int = 0
    asked: tuple[str, ...] = ()  # the tasks of the rounds so far
    answered: tuple[str, ...] = ()  # those that gave findings, in the thread's earlier runs too
    findings: tuple[Claim, ...] = ()
    inherited: int = 0  # how many of them, at the front, are from the thread's earlier runs
    passages: tuple[Passage, ...] = ()  # those that the findings cite
    missing: tuple[str, ...] = ()  # what could not be read or done, in code's words
    open_questions: tuple[str, ...] = ()  # in the researchers' words
    failed_links: tuple[str, ...] = ()
    sparing: bool = True  # tasks leave a share of the budget for the report
    draft: Draft | None = None
    critique: tuple[Verdict, ...] = ()
    revisions: int = 0
    repairing: bool = False  # the next writing mends the draft, and does not replace it
    lost_model: str | None = None  # one that lost its way, and is now guided
    short: bool = False  # the draft is a guided one
    quotes_only: bool = False  # the draft was made without a language model
    absent: tuple[str, ...] = ()  # without a model: the question's words that no source holds
    translations: dict[str, str] = field(default_factory=dict)  # of code's words in the report

    @property
    def topic(self) -> str:
        return self.restated or self.question

    @cached_property
    def _by_id(self) -> dict[str, Passage]:
        return {passage.id: passage for passage in self.passages}

    def evidence(self, *claims: Claim) -> tuple[Passage, ...]:
        cited = dict.fromkeys(name for claim in claims for name in claim.passages)
        return tuple(self._by_id[name] for name in cited if name in self._by_id)

    def room_for_tasks(self, settings: Settings) -> int:
        """How many the next round may have."""
        limits = ResearchSettings.of(settings).limits
        if self.rounds >= (1 if self.simple else limits.rounds):
            return 0
        # A round is no larger than all before it: the first shows how broad the question is.
        most = 1 if self.simple else min(limits.tasks_a_round, len(self.asked) or limits.tasks)
        return max(min(most, limits.tasks - len(self.asked)), 0)

    def new_tasks(self, proposed: Iterable[Task]) -> tuple[Task, ...]:
        """Without those that are empty, or have been researched."""
        tasks = {
            _key(task.question): Task(task.question, task.search.strip() or task.question)
            for task in proposed
        }
        done = {"", *map(_key, self.asked + self.answered)}
        return tuple(task for key, task in tasks.items() if key not in done)


def _key(question: str) -> str:
    return " ".join(question.casefold().split())


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """From database format 1."""
    if stored.get("draft"):
        stored["draft"].pop("translated_headings", None)
    if "asked" not in stored and stored.get("rounds"):
        stored["asked"] = [task["question"] for task in stored["plan"]]
    return stored


def from_stored(stored: dict[str, Any]) -> AgentState:
    """The state of another run, or of one that is only being read."""
    state: AgentState = as_declared(AgentState, migrate(rebuild(stored)))
    return state
