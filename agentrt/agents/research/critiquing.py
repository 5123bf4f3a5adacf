"""Critiquing: code checks each claim, and its veto is final. The critic judges what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.research import prompts, quotes
from agentrt.agents.research.citations.check import Check, check_claim
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.agents.research.modes import mode_of, model_of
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
from agentrt.core.definition import DONE
from agentrt.core.errors import OverBudget
from agentrt.sources.memory import Lead
from agentrt.sources.passages import show
from agentrt.tools import memory

MOST_CLAIMS = 40  # in one request
RESERVE = 0.01  # of the budget: rather than wait for more, give a report that says it is unjudged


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
    critique, gaps = (quotes.critique(state), ()) if state.quotes_only else await _judge(state, ctx)
    state = replace(state, critique=critique)
    if state.rounds < MOST_ROUNDS and (
        gaps := gaps[: room_for_tasks(ctx.settings, len(state.plan))]
    ):
        return "tasking", replace(state, plan=gaps)
    repairable = not critique or any(verdict.needs_repair for verdict in critique)
    if repairable and state.revisions < MOST_REVISIONS and not state.short:
        return "writing", replace(state, revisions=state.revisions + 1)
    if all(verdict.failed for verdict in critique):
        return "writing", await _without_support(state, ctx)
    await _remember(state, ctx)
    return DONE, state


async def _judge(state: AgentState, ctx: Context) -> tuple[tuple[Verdict, ...], tuple[Task, ...]]:
    """A verdict on each claim of the draft, and the gaps that the critic saw."""
    assert state.draft
    claims = state.draft.claims
    # A sentence that has been judged, either way, is not paid for twice or given a second chance.
    verdicts = {one.claim: one for one in state.critique if one.verdict != "unjudged"}
    checks = {claim: _check(claim, state) for claim in claims if claim not in verdicts}
    for claim, check in checks.items():
        verdicts[claim] = Verdict(
            claim, "vetoed" if check.vetoes else "unjudged", "; ".join(check.vetoes)
        )

    async def review(some: Sequence[Claim]) -> tuple[Task, ...]:
        request = _request(state, some, checks)
        try:
            found = await ctx.model(
                request, system=prompts.CRITIC, output=Review, reserve_fraction=RESERVE
            )
        except OverBudget:
            return ()
        for judgement in sorted(found.judgements, key=lambda j: not j.supported):  # "no" wins
            if 1 <= judgement.claim <= len(some):
                claim = some[judgement.claim - 1]
                verdicts[claim] = _verdict(claim, judgement, state)
        return found.gaps

    passed = [claim for claim, check in checks.items() if not check.vetoes]
    has_critic = mode_of("critiquing", state, ctx) != "quotes"
    reviews = await in_parts(passed, review, MOST_CLAIMS, ctx) if passed and has_critic else []
    gaps = (gap for gaps in reviews for gap in gaps if gap.question.strip())
    new = dict.fromkeys(gap for gap in gaps if gap not in state.plan)
    return tuple(verdicts[claim] for claim in claims), tuple(new)


async def _without_support(state: AgentState, ctx: Context) -> AgentState:
    """The state with which to write again: in the guided mode, unless that has failed too."""
    if not (state.short or state.quotes_only):
        return replace(state, draft=None, lost_model=model_of("writing", ctx))
    await ctx.halt(
        "No sentence of the draft was supported by its evidence, so there is no "
        "report. A resume writes it again."
    )
    return replace(state, draft=None, lost_model=None)


def _check(claim: Claim, state: AgentState) -> Check:
    evidence = state.evidence(claim)
    if unknown := set(claim.passages) - {passage.id for passage in evidence}:
        return Check(vetoes=(f"no stored passage has the id {', '.join(sorted(unknown))}",))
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
