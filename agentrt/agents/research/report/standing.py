"""What is left of a draft once the claims that failed, and those that repeat, are taken out."""

import re
from dataclasses import replace

from agentrt.agents.research.citations.formulas import FORMULA
from agentrt.agents.research.draft import Change, Claim, Draft
from agentrt.agents.research.state import AgentState
from agentrt.sources.locales import UNSPACED

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_EMPTY = {
    "the",
    "The",
    "a",
    "an",
    "it",
    "It",
    "is",
    "are",
    "",
}  # not "A" or "IT", which may be names


def standing(state: AgentState) -> Draft:
    assert state.draft
    passed = {verdict.claim for verdict in state.critique if not verdict.failed}
    draft = state.draft.with_each(lambda claim: claim if claim in passed else None)
    if state.quotes_only:
        return draft
    # The opening of a long report is meant to repeat its sections.
    long = draft.sections if draft.is_long else ()
    opening = replace(draft, sections=() if long else draft.sections)
    opening = opening.with_each(_once(in_any_order=state.simple))
    sections = Draft("", (), (), sections=long).with_each(_once(in_any_order=False)).sections
    draft = replace(opening, sections=opening.sections + sections)
    if draft.summary:
        return draft
    return replace(draft, summary=draft.key_findings[:1], key_findings=draft.key_findings[1:])


def _once(*, in_any_order: bool) -> Change:
    """Leaves out a sentence that is an earlier one with the same passages, or that less some words.

    Order matters, as in "from London to Paris", unless there is only one fact to state.
    """
    said: list[tuple[Claim, list[str]]] = []

    def unless_said(claim: Claim) -> Claim | None:
        if claim.cell:
            return claim
        own = _words(claim.text)
        for earlier, words in said:
            if claim.inference == earlier.inference and {*claim.passages} <= {*earlier.passages}:
                rest = words if in_any_order else iter(words)
                if all(word in rest for word in own):
                    return None
        said.append((claim, own))
        return claim

    return unless_said


def _words(text: str) -> list[str]:
    """With their signs, as in C++ and $5. A formula uses figures without saying what they are."""
    words = (word.strip('.,;:!?()`"“”。，') for word in _WORD.findall(FORMULA.sub("", text)))
    return [word.casefold() for word in words if word not in _EMPTY]
