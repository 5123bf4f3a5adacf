"""Critiquing: code checks each claim, and its veto is final. The critic judges what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.research import guided, prompts
from agentrt.agents.research.citations.check import Check, check_claim
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.agents.research.parts import in_parts
from agentrt.agents.research.state import (
    MOST_REVISIONS,
    MOST_ROUNDS,
    AgentState,
    Claim,
    Task,
    Verdict,
    room_for_tasks,
)
from agentrt.core.context import Context
from agentrt.core.errors import OverBudget
from agentrt.core.graph import DONE
from agentrt.core.settings import NO_MODEL
from agentrt.sources.memory import Lead
from agentrt.sources.passages import show
from agentrt.tools import memory

MOST_CLAIMS = 40  # in one request
KEEP = 0.01  # of the budget: rather than wait for more, deliver a report that says it is unjudged


@dataclass(frozen=True)
class Judgement:
    claim: int
    reason: str
    supported: bool


@dataclass(frozen=True)
class Review:
    judgements: tuple[Judgement, ...]
    gaps: tuple[Task, ...] = ()


async def critiquing(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    assert state.draft
    claims = state.draft.claims
    # A sentence that has been judged, either way, is not paid for twice or given a second chance.
    verdicts = {
        verdict.claim: verdict for verdict in state.critique if verdict.verdict != "unjudged"
    }
    checks = {claim: _check(claim, state) for claim in claims if claim not in verdicts}
    for claim, check in checks.items():
        passed = Verdict(claim, "quoted" if state.quotes_only else "unjudged")
        verdicts[claim] = (
            Verdict(claim, "vetoed", "; ".join(check.vetoes)) if check.vetoes else passed
        )
    unjudged = [claim for claim in checks if verdicts[claim].verdict == "unjudged"]

    async def review(some: Sequence[Claim]) -> tuple[Task, ...]:
        try:
            found = await ctx.model(
                _request(state, some, checks), system=prompts.CRITIC, output=Review, keep=KEEP
            )
        except OverBudget:
            return ()
        for judgement in sorted(found.judgements, key=lambda j: not j.supported):  # "no" wins
            if 1 <= judgement.claim <= len(some):
                claim = some[judgement.claim - 1]
                verdicts[claim] = _verdict(claim, judgement, state)
        return found.gaps

    reviews = (
        await in_parts(unjudged, review, MOST_CLAIMS, ctx)
        if unjudged and ctx.settings.model != NO_MODEL
        else []
    )
    gaps = tuple(
        dict.fromkeys(
            gap
            for gaps in reviews
            for gap in gaps
            if gap.question.strip() and gap not in state.plan
        )
    )
    state = replace(state, critique=tuple(verdicts[claim] for claim in claims))
    failures = sum(verdict.failed for verdict in state.critique)
    if state.rounds < MOST_ROUNDS and (
        more := gaps[: room_for_tasks(ctx.settings, len(state.plan))]
    ):
        return "tasking", replace(state, plan=more)
    repairable = not claims or any(verdict.needs_repair for verdict in state.critique)
    if repairable and state.revisions < MOST_REVISIONS and not state.short:
        return "writing", replace(state, revisions=state.revisions + 1)
    if failures == len(claims):
        if not (state.short or state.quotes_only):
            return "writing", replace(state, draft=None, lost_model=guided.model_of("writing", ctx))
        await ctx.halt(
            "No sentence of the draft was supported by its evidence, so there is no "
            "report. A resume writes it again."
        )
        return "writing", replace(state, draft=None, lost_model=None)
    await _remember(state, ctx)
    return DONE, state


def _check(claim: Claim, state: AgentState) -> Check:
    evidence = state.evidence(claim)
    if unknown := set(claim.passages) - {passage.id for passage in evidence}:
        return Check(vetoes=(f"no stored passage has the id {', '.join(sorted(unknown))}",))
    if state.quotes_only:
        exact = any(all(line in p.text for line in claim.text.split("\n")) for p in evidence)
        return Check(vetoes=() if exact else ("these are not the passage's words",))
    return check_claim(claim.text, evidence)


def _verdict(claim: Claim, judgement: Judgement, state: AgentState) -> Verdict:
    if not judgement.supported:
        return Verdict(claim, "unsupported", judgement.reason)
    if reason := unconfirmed(claim.text, state.question, state.evidence(claim)):
        return Verdict(claim, "unconfirmed", reason)
    return Verdict(claim, "supported", judgement.reason)


def _request(state: AgentState, claims: Sequence[Claim], checks: dict[Claim, Check]) -> str:
    assert state.draft
    numbered = (
        f"{number}. {prompts.cited(claim)}"
        + "".join(f"\n   Doubt: {doubt}" for doubt in checks[claim].doubts)
        for number, claim in enumerate(claims, 1)
    )
    rest = [claim.text for claim in state.draft.summary if claim not in claims]
    return prompts.joined(
        prompts.brief(state),
        show(state.evidence(*claims)),
        "Claims to judge:\n" + "\n".join(numbered),
        prompts.bullets("These are only some of the claims. The report's summary also says:", rest),
        prompts.bullets("The report admits these limitations:", state.draft.limitations),
        prompts.bullets("Already researched:", (task.question for task in state.plan)),
    )


async def _remember(state: AgentState, ctx: Context) -> None:
    supported = [verdict.claim for verdict in state.critique if verdict.verdict == "supported"]
    leads = [Lead(claim.text, state.evidence(claim)[0].source, state.today) for claim in supported]
    leads += [
        Lead("This source could not be read.", link, state.today)
        for link in dict.fromkeys(state.failed_links)
    ]
    if leads:
        await ctx.attempt(memory.remember_findings, {"goal": state.question, "leads": leads})
