"""Writing: a draft from the findings alone, as sentences with the ids of their passages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentrt.agents.research import guided, prompts, quotes, repairs, sections
from agentrt.agents.research.citations.support import needed
from agentrt.agents.research.draft import Claim, Draft, Fact, Paragraph, Part, Section, Table
from agentrt.agents.research.findings import nearest
from agentrt.agents.research.modes import mode_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState
from agentrt.core.context import Context
from agentrt.core.errors import ContextOverflow, ModelError, OverBudget, Unusable
from agentrt.core.text import one_line
from agentrt.sources.passages import show
from agentrt.sources.words import stems

FEW_FINDINGS = 8  # up to which a report needs no outline
MOST_FINDINGS = 120  # in one request
MOST_EARLIER = 20  # of an earlier report's findings, beside new ones, in a short report
# Of the budget. With any reserve, a call that does not fit is skipped; without, the run waits.
RESERVE = 0.05
_IDS = re.compile(r" ?[\[(](?:p[0-9a-f]{8}[,; ]*)+[\])]")


@dataclass(frozen=True)
class Answer:
    """The answer to a question about one fact."""

    summary: tuple[Fact, ...]
    key_findings: tuple[Fact, ...] = ()
    limitations: tuple[str, ...] = ()


@dataclass(frozen=True)
class ShortReport:
    """Its title names the subject."""

    title: str
    summary: Paragraph
    key_findings: tuple[Claim, ...]
    analysis: tuple[Paragraph, ...] = ()
    table: Table | None = None
    limitations: tuple[str, ...] = ()


async def writing(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    mode = mode_of("writing", state, ctx)
    if mode == "quotes":
        return "critiquing", quotes.write(state)
    is_rewrite = bool(state.draft) and not state.quotes_only
    write = repairs.write if state.repairing else guided.write if mode == "guided" else _write
    state = replace(state, repairing=False)
    try:
        state = await write(state, ctx, RESERVE if is_rewrite else 0.0)
    except (OverBudget, ModelError) as error:
        if not is_rewrite:
            raise
        cause = (
            "The budget did not allow" if isinstance(error, OverBudget) else "The model failed at"
        )
        return "critiquing", replace(state, missing=(*state.missing, f"{cause} a second draft."))
    assert state.draft
    stated = {name for one in state.draft.claims if not one.inference for name in one.passages}
    draft = state.draft.with_each(partial(_as_fact_if_quoted, state, stated))
    draft = draft.with_each(partial(_tidied, state))
    return "critiquing", replace(state, draft=draft, quotes_only=False)


async def _write(state: AgentState, ctx: Context, reserve: float) -> AgentState:
    has_outline = (
        not state.simple
        and ResearchSettings.of(ctx.settings).limits.sections
        and len(state.findings) > FEW_FINDINGS
    )
    draft = await sections.write(state, ctx) if has_outline else None
    try:
        draft = draft or await _short(state, ctx, reserve)
    except ContextOverflow:  # an outline is also the way to write in parts
        draft = None if has_outline else await sections.write(state, ctx)
    except Unusable:
        if state.draft and not state.quotes_only:  # the earlier one is better than a guided one
            raise
    if not draft:
        return await guided.write(state, ctx, reserve)
    return replace(state, draft=draft, short=False)


async def _short(state: AgentState, ctx: Context, reserve: float) -> Draft:
    findings = _for_short_report(state)
    request = prompts.joined(
        prompts.earlier(state),
        prompts.brief(state),
        show(state.evidence(*findings)),
        prompts.bullets("Findings:", map(prompts.cited, findings)),
        prompts.still_open(state),
    )
    if state.simple:
        answer = await ctx.model(
            request, system=prompts.ANSWERER, output=Answer, reserve_fraction=reserve
        )
        summary, more = (tuple(map(Fact.claim, f)) for f in (answer.summary, answer.key_findings))
        return Draft(one_line(state.topic, 150), summary, more, limitations=answer.limitations)
    it = await ctx.model(
        request, system=prompts.WRITER, output=ShortReport, reserve_fraction=reserve
    )
    table = (Section("", (Part("", (), it.table).placed(),)),) if it.table else ()
    return Draft(it.title, it.summary, it.key_findings, it.analysis, it.limitations, table)


def _for_short_report(state: AgentState) -> Sequence[Claim]:
    earlier, own = state.findings[: state.inherited], state.findings[state.inherited :]
    own = tuple(nearest(own, state.topic, MOST_FINDINGS))
    return [*nearest(earlier, state.topic, MOST_EARLIER if own else MOST_FINDINGS), *own]


def _as_fact_if_quoted(state: AgentState, stated: set[str], claim: Claim) -> Claim:
    """An inference from nothing that the report states would be removed. If it has only its
    passages' own words it is a fact with the wrong mark, and the critic judges it as one."""
    if not (claim.inference and stated.isdisjoint(claim.passages)):
        return claim
    evidence = state.evidence(claim)
    known = stems(" ".join([state.topic, *(passage.context for passage in evidence)]))
    return replace(claim, inference=not stems(claim.text).keys() <= known.keys())


def _tidied(state: AgentState, claim: Claim) -> Claim | None:
    """Without ids in its text, and without the citations that it does not need."""
    if not (text := _IDS.sub("", claim.text).strip()):
        return None
    claim, evidence = replace(claim, text=text), state.evidence(claim)
    # An inference needs all of its premises, and an invented id is for the check to veto.
    if claim.inference or len(evidence) < len(set(claim.passages)):
        return claim
    kept = needed(claim.statement, state.topic, evidence)
    return replace(claim, passages=tuple(passage.id for passage in kept))
