"""Critiquing: code checks each claim, and its veto is final. The critic judges what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.research import prompts, quotes
from agentrt.agents.research import verdicts as rules
from agentrt.agents.research.citations.check import Check
from agentrt.agents.research.draft import Claim
from agentrt.agents.research.modes import mode_of, model_of
from agentrt.agents.research.parts import in_parts
from agentrt.agents.research.state import AgentState, Task, Verdict
from agentrt.agents.research.translation import translated
from agentrt.core.context import Context
from agentrt.core.definition import DONE
from agentrt.core.errors import ContextOverflow, ModelError, OverBudget
from agentrt.sources.memory import Lead
from agentrt.sources.passages import show
from agentrt.tools import memory

MOST_CLAIMS = 40  # in one request
MOST_REVISIONS = 1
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
    is_first, state = not state.critique, replace(state, critique=critique)
    # Gaps are for a short report's first draft. A critic sees only a part of a long one, and the
    # rounds have already asked what is unknown.
    has_gaps = is_first and len(critique) <= MOST_CLAIMS and not (state.simple or state.short)
    assert state.draft
    if (
        has_gaps
        and not state.draft.is_long
        and (plan := state.new_tasks(gaps)[: state.room_for_tasks(ctx.settings)])
    ):
        return "tasking", replace(state, plan=plan)
    repairable = _has_critic(state, ctx) and any(verdict.needs_repair for verdict in critique)
    if repairable and state.revisions < MOST_REVISIONS and not (state.short or state.quotes_only):
        return "writing", replace(state, revisions=state.revisions + 1, repairing=True)
    if all(verdict.failed for verdict in critique):
        return "writing", await _without_support(state, ctx)
    await _remember(state, ctx)
    return DONE, await translated(state, ctx) if _has_critic(state, ctx) else state


def _has_critic(state: AgentState, ctx: Context) -> bool:
    return mode_of("critiquing", state, ctx) != "quotes"


async def _judge(state: AgentState, ctx: Context) -> tuple[tuple[Verdict, ...], tuple[Task, ...]]:
    """A verdict on each claim of the draft, and the gaps that the critic saw."""
    assert state.draft
    claims = state.draft.claims
    # What the critic has judged, either way, is not paid for twice or given a second chance.
    verdicts = {v.claim: v for v in state.critique if v.verdict not in ("unjudged", "vetoed")}
    checks = {claim: rules.check(claim, state) for claim in claims if claim not in verdicts}
    for claim, check in checks.items():
        verdicts[claim] = Verdict(
            claim, "vetoed" if check.vetoes else "unjudged", "; ".join(check.vetoes)
        )

    failures: list[ModelError] = []

    async def review(some: Sequence[Claim]) -> tuple[Task, ...]:
        request = _request(state, some, checks)
        try:
            found = await ctx.model(
                request, system=prompts.CRITIC, output=Review, reserve_fraction=RESERVE
            )
        except OverBudget:
            return ()
        except ModelError as error:
            if isinstance(error, ContextOverflow):
                raise
            failures.append(error)
            return ()
        for one in sorted(found.judgements, key=lambda j: not j.supported):  # "no" wins
            if claim := prompts.chosen(some, one.claim):
                verdicts[claim] = rules.judged(claim, one.supported, one.reason, state)
        return found.gaps

    passed = [claim for claim, check in checks.items() if not check.vetoes]
    asks = passed and _has_critic(state, ctx)
    reviews = await in_parts(passed, review, MOST_CLAIMS, ctx) if asks else []
    # A part may stay unjudged, but not the whole.
    if failures and all(one.verdict in ("unjudged", "vetoed") for one in verdicts.values()):
        raise ModelError(min(map(str, failures)), *sorted(c for one in failures for c in one.calls))
    critique = rules.with_premises([verdicts[claim] for claim in claims])
    return critique, tuple(gap for gaps in reviews for gap in gaps)


async def _without_support(state: AgentState, ctx: Context) -> AgentState:
    """The state with which to write again: in the guided mode, unless that has failed too."""
    if not (state.short or state.quotes_only):
        return replace(state, draft=None, lost_model=model_of("writing", ctx))
    await ctx.halt(
        "No sentence of the draft was supported by its evidence, so there is no "
        "report. A resume writes it again."
    )
    return replace(state, draft=None, lost_model=None)


def _request(state: AgentState, claims: Sequence[Claim], checks: dict[Claim, Check]) -> str:
    assert state.draft
    with_doubts = (
        prompts.cited(claim) + "".join(f"\n   Doubt: {doubt}" for doubt in checks[claim].doubts)
        for claim in claims
    )
    rest = [claim.text for claim in state.draft.summary if claim not in claims]
    return prompts.joined(
        prompts.brief(state),
        show(state.evidence(*claims)),
        prompts.numbered("Claims to judge:", with_doubts),
        prompts.bullets("These are only some of the claims. The report's summary also says:", rest),
        prompts.bullets("The report admits these limitations:", state.draft.limitations),
        prompts.bullets("Already researched:", state.asked),
    )


async def _remember(state: AgentState, ctx: Context) -> None:
    facts = [v.claim for v in state.critique if v.verdict == "supported" and not v.claim.inference]
    leads = [Lead(fact.statement, state.evidence(fact)[0].source, state.today) for fact in facts]
    leads += [
        Lead("This source could not be read.", link, state.today)
        for link in dict.fromkeys(state.failed_links)
    ]
    if leads:
        await ctx.attempt(memory.remember_findings, {"goal": state.question, "leads": leads})
