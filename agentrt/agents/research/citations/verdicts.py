"""What code decides about a claim of a draft, before the critic and after it."""

from collections.abc import Sequence

from agentrt.agents.research.citations.check import Check, check_claim, faults
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.agents.research.draft import Claim
from agentrt.agents.research.state import AgentState, Verdict


def check(claim: Claim, state: AgentState) -> Check:
    evidence = state.evidence(claim)
    if unknown := set(claim.passages) - {passage.id for passage in evidence}:
        return Check(vetoes=(f"no stored passage has the id {', '.join(sorted(unknown))}",))
    found = check_claim(claim.statement, evidence)
    if claim.inference and evidence:
        # Its words are the writer's own, and advice may use the user's figures.
        given = [state.question, state.clarification]
        own = [f for f in faults(claim.statement, [*evidence, *given]) if f.about != "wording"]
        vetoes = tuple(dict.fromkeys(fault.reason for fault in own if fault.vetoes))
        users = (f"{one}, but only in the question" for one in found.vetoes if one not in vetoes)
        found = Check(vetoes, (*(fault.reason for fault in own if not fault.vetoes), *users))
    outdated = (f"{one.id} has a newer version, {one.newer}" for one in evidence if one.newer)
    return Check(found.vetoes, (*found.doubts, *outdated))


def judged(claim: Claim, supported: bool, reason: str, state: AgentState) -> Verdict:
    if not supported:
        return Verdict(claim, "unsupported", reason)
    absent = (
        "" if claim.inference else unconfirmed(claim.statement, state.topic, state.evidence(claim))
    )
    return Verdict(claim, "unconfirmed", absent) if absent else Verdict(claim, "supported", reason)


def with_premises(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """An inference must rest on a fact that the report states, and on none that was removed."""
    facts = [verdict for verdict in verdicts if not verdict.claim.inference]
    stated = {name for fact in facts if not fact.failed for name in fact.claim.passages}
    removed = {name for fact in facts for name in fact.claim.passages} - stated

    def checked(verdict: Verdict) -> Verdict:
        claim = verdict.claim
        if verdict.failed or not claim.inference:
            return verdict
        if removed.intersection(claim.passages):
            return Verdict(claim, "vetoed", "it rests on a finding that was removed")
        if stated.isdisjoint(claim.passages):
            return Verdict(claim, "vetoed", "it rests on no finding that the report states")
        return verdict

    return tuple(map(checked, verdicts))
