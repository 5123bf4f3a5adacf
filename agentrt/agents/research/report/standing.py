"""What is left of a draft once the claims that failed, and those that repeat, are taken out."""

from dataclasses import replace

from agentrt.agents.research.citations.formulas import FORMULA
from agentrt.agents.research.draft import Change, Claim, Draft
from agentrt.agents.research.state import AgentState
from agentrt.sources.words import stems, words

_NEGATIONS = {"no", "not", "nor", "only"}  # stop words that change what a sentence says


def standing(state: AgentState) -> Draft:
    assert state.draft
    passed = {verdict.claim for verdict in state.critique if not verdict.failed}
    draft = state.draft.with_each(lambda claim: claim if claim in passed else None)
    if state.quotes_only:
        return draft
    # With one subject, the question's words add nothing to a sentence.
    given = state.topic if state.simple else ""
    # The opening of a long report is meant to repeat its sections.
    long = tuple(section for section in draft.sections if section.heading)
    opening = replace(draft, sections=() if long else draft.sections).with_each(_once(given))
    sections = Draft("", (), (), sections=long).with_each(_once(given)).sections
    draft = replace(opening, sections=opening.sections + sections)
    if draft.summary:
        return draft
    return replace(draft, summary=draft.key_findings[:1], key_findings=draft.key_findings[1:])


def _once(given: str) -> Change:
    """Leaves out a sentence that has no word and no passage beyond those of one before it."""
    said: list[tuple[Claim, set[str]]] = []

    def unless_said(claim: Claim) -> Claim | None:
        if claim.cell:
            return claim
        own = _content(claim.text)
        for earlier, content in said:
            same_kind = claim.inference == earlier.inference
            if same_kind and own <= content and {*claim.passages} <= {*earlier.passages}:
                return None
        said.append((claim, own | stems(given).keys()))
        return claim

    return unless_said


def _content(text: str) -> set[str]:
    text = FORMULA.sub("", text)  # which uses figures without saying what they are
    return {*stems(text), *_NEGATIONS.intersection(words(text))}
