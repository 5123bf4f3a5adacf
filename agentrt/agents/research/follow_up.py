"""What a follow-up starts from: the conversation so far, and the last report's evidence."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import PurePosixPath

from agentrt.agents.research import prompts
from agentrt.agents.research.report.standing import standing
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, from_stored
from agentrt.core.calls import Earlier
from agentrt.core.text import clip
from agentrt.sources import filters
from agentrt.sources.passages import Passage

LONGEST_EARLIER = 12_000  # characters
MOST_INHERITED = 400  # findings: the latest


def with_earlier(
    state: AgentState, runs: Sequence[Earlier], settings: ResearchSettings, *, evidence: bool
) -> AgentState:
    told = []
    for run in runs:
        answer = str(run.output or "(nothing)")
        if run.status == "done" and {"question", "findings", "draft"} <= run.state.keys():
            before = from_stored(run.state)
            told, answer = [clip(before.earlier, LONGEST_EARLIER // 3)], _gist(before)
            state = _with_evidence(state, before, settings) if evidence else state
        told.append(f"Asked: {run.goal}\nAnswered: {answer}")
    return replace(state, earlier=clip(prompts.joined(*told), LONGEST_EARLIER))


def _with_evidence(state: AgentState, before: AgentState, settings: ResearchSettings) -> AgentState:
    """Only what this run could have read itself, since it may have other sources or limits."""
    oldest = filters.earliest(settings.max_age, date.fromisoformat(state.today))

    def is_allowed(passage: Passage) -> bool:
        if filters.is_before(passage, oldest):
            return False
        if "://" in passage.source:
            return settings.web and filters.is_on(passage.source, settings.sites)
        return any(map(PurePosixPath(passage.source).is_relative_to, settings.docs))

    allowed = [one for one in before.findings if all(map(is_allowed, before.evidence(one)))]
    findings = () if before.quotes_only else tuple(allowed[-MOST_INHERITED:])
    return replace(
        state,
        findings=findings,
        inherited=len(findings),
        passages=before.evidence(*findings),
        answered=before.answered if findings == before.findings else (),
    )


def _gist(before: AgentState) -> str:
    """Numbered as a reader would count them, who may ask about "point 2"."""
    draft = standing(before)
    return prompts.joined(
        draft.title,
        " ".join(claim.text for claim in draft.summary),
        prompts.numbered("Its key findings:", (claim.text for claim in draft.key_findings)),
        prompts.numbered("Its sections:", filter(None, (one.heading for one in draft.sections))),
        prompts.bullets("Its limitations:", draft.limitations),
    )
