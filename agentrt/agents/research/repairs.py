"""A revision. Only what failed the check is written again, and each repair takes its place."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from agentrt.agents.research import prompts
from agentrt.agents.research.draft import Claim, Ids
from agentrt.agents.research.findings import nearest
from agentrt.agents.research.parts import in_parts
from agentrt.agents.research.state import AgentState, Verdict
from agentrt.core.context import Context
from agentrt.core.errors import ModelError
from agentrt.sources.passages import show

MOST_REPAIRS = 20  # in one request
ALTERNATIVES = 2  # findings that are shown beside a sentence, in case it cited the wrong passage


@dataclass(frozen=True)
class Repair:
    """What stands in place of the sentence with this number."""

    number: int
    text: str
    passages: Ids
    inference: bool = False


@dataclass(frozen=True)
class Repairs:
    """At most one for each sentence."""

    repairs: tuple[Repair, ...]


async def write(state: AgentState, ctx: Context, reserve: float) -> AgentState:
    assert state.draft
    repaired: dict[Claim, Claim] = {}

    async def repair(some: Sequence[Verdict]) -> None:
        found = await ctx.model(
            _request(state, some), system=prompts.REPAIRER, output=Repairs, reserve_fraction=reserve
        )
        for one in found.repairs:
            if one.text.strip() and (verdict := prompts.chosen(some, one.number)):
                cell = verdict.claim.cell
                text = one.text.removeprefix(f"{cell}: ")
                repaired[verdict.claim] = Claim(text, one.passages, one.inference, cell)

    if failed := [verdict for verdict in state.critique if verdict.needs_repair]:
        with suppress(ModelError):  # what is not repaired is removed
            await in_parts(failed, repair, MOST_REPAIRS, ctx)
    return replace(state, draft=state.draft.with_each(lambda claim: repaired.get(claim, claim)))


def _request(state: AgentState, verdicts: Sequence[Verdict]) -> str:
    claims = [verdict.claim for verdict in verdicts]
    near = (one for c in claims for one in nearest(state.findings, c.statement, ALTERNATIVES))
    problems = (f"{prompts.cited(one.claim)}\n   Problem: {one.reason}" for one in verdicts)
    return prompts.joined(
        prompts.brief(state),
        show(state.evidence(*claims, *near)),
        prompts.numbered("Sentences to repair:", problems),
    )
