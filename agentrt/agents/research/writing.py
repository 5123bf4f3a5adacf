"""Writing: a draft from the findings alone, as sentences with the ids of their passages."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agentrt.agents.research import guided, prompts, quotes
from agentrt.agents.research.citations.support import needed
from agentrt.agents.research.modes import mode_of
from agentrt.agents.research.parts import in_parts
from agentrt.agents.research.state import AgentState, Claim, Draft
from agentrt.core.context import Context
from agentrt.core.errors import ContextOverflow, OverBudget, Unusable
from agentrt.sources.passages import show

MOST_FINDINGS = 120  # in one request
# Of the budget. With any reserve, a call that does not fit is skipped; without, the run waits.
RESERVE = 0.05


async def writing(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    mode = mode_of("writing", state, ctx)
    if mode == "quotes":
        return "critiquing", quotes.write(state)
    is_rewrite = state.draft and not state.quotes_only
    try:
        write = guided.write if mode == "guided" else _write
        state = await write(state, ctx, RESERVE if is_rewrite else 0.0)
    except OverBudget:
        note = "The budget did not allow the draft to be rewritten."
        return "critiquing", replace(state, missing=(*state.missing, note))
    assert state.draft
    draft = state.draft.with_each(partial(_with_needed_passages, state))
    return "critiquing", replace(state, draft=draft, quotes_only=False)


def _with_needed_passages(state: AgentState, claim: Claim) -> Claim:
    evidence = state.evidence(claim)
    if len(evidence) < len(set(claim.passages)):  # an invented id is for the check to veto
        return claim
    return Claim(
        claim.text, tuple(passage.id for passage in needed(claim.text, state.question, evidence))
    )


async def _write(state: AgentState, ctx: Context, reserve: float) -> AgentState:
    async def write(findings: Sequence[Claim]) -> Draft:
        return await ctx.model(
            _request(state, findings), system=prompts.WRITER, output=Draft, reserve_fraction=reserve
        )

    try:
        drafts = await in_parts(state.findings, write, MOST_FINDINGS, ctx)
    except Unusable:
        if not all(verdict.failed for verdict in state.critique):  # an earlier draft had support
            raise
        return await guided.write(state, ctx, reserve)
    draft = drafts[0] if len(drafts) == 1 else await _merge(state, drafts, ctx)
    return replace(state, draft=draft, short=False)


def _request(state: AgentState, findings: Sequence[Claim]) -> str:
    passages = state.evidence(*findings)
    whole = len(findings) == len(state.findings)
    ids = {passage.id for passage in passages}
    earlier = [
        verdict for verdict in state.critique if whole or ids.intersection(verdict.claim.passages)
    ]
    return prompts.joined(
        prompts.brief(state),
        show(passages),
        prompts.bullets(
            "Findings:"
            if whole
            else "Some of the findings (others are being written up separately):",
            map(prompts.cited, findings),
        ),
        prompts.bullets("What the researchers could not establish:", state.open_questions),
        prompts.bullets(
            "These sentences of your earlier draft were checked, and can be kept word for word:",
            (prompts.cited(v.claim) for v in earlier if not v.needs_repair),
        ),
        prompts.bullets(
            "These failed the check. Repair them, or leave them out:",
            (f"{prompts.cited(v.claim)} Problem: {v.reason}" for v in earlier if v.needs_repair),
        ),
        "Write the report.",
    )


async def _merge(state: AgentState, drafts: list[Draft], ctx: Context) -> Draft:
    summary = tuple(claim for draft in drafts for claim in draft.summary)
    request = prompts.joined(
        prompts.brief(state),
        prompts.bullets(
            "The report was written in parts, with these summaries:", map(prompts.cited, summary)
        ),
        "Write only its one summary, from those sentences and with their passage ids.",
    )
    with suppress(ContextOverflow, OverBudget):  # then the parts' summaries, in a row, will do
        summary = (
            await ctx.model(
                request, system=prompts.WRITER, output=tuple[Claim, ...], reserve_fraction=RESERVE
            )
            or summary
        )
    return replace(
        drafts[0],
        summary=summary,
        key_findings=tuple(
            dict.fromkeys(claim for draft in drafts for claim in draft.key_findings)
        ),
        analysis=tuple(paragraph for draft in drafts for paragraph in draft.analysis),
        limitations=tuple(dict.fromkeys(line for draft in drafts for line in draft.limitations)),
    )
