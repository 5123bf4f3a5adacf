"""What code decides about a claim of a draft, before the critic and after it."""

import re
from collections.abc import Sequence

from agentrt.agents.research.citations.check import NAME, Check, check_claim, faults
from agentrt.agents.research.citations.numbers import CURRENCY
from agentrt.agents.research.citations.scales import unit_notes, without_unit_notes
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.agents.research.draft import Claim
from agentrt.agents.research.state import AgentState, Verdict

_BARE_FIGURE = re.compile(rf"[-−+(]?({CURRENCY})?(\d[\d.,]*)\)?(?= ?$| ?[\[(])")


def check(claim: Claim, state: AgentState) -> Check:
    evidence = state.evidence(claim)
    if unknown := set(claim.passages) - {passage.id for passage in evidence}:
        return Check(vetoes=(f"no stored passage has the id {', '.join(sorted(unknown))}",))
    statement = _with_unit(claim)
    found = check_claim(statement, evidence)
    if claim.inference and evidence:
        # Its words are the writer's own, and advice may use the user's figures.
        given = [state.question, state.clarification]
        own = [f for f in faults(statement, [*evidence, *given]) if f.about != "wording"]
        vetoes = tuple(dict.fromkeys(fault.reason for fault in own if fault.vetoes))
        users = (f"{one}, but only in the question" for one in found.vetoes if one not in vetoes)
        found = Check(vetoes, (*(fault.reason for fault in own if not fault.vetoes), *users))
    outdated = (f"{one.id} has a newer version, {one.newer}" for one in evidence if one.newer)
    return Check(found.vetoes, (*found.doubts, *outdated))


def _with_unit(claim: Claim) -> str:
    """A bare 4,210 under "Revenue ($ million)" asserts $4,210 million."""
    notes = unit_notes(claim.cell)
    if not (notes and (bare := _BARE_FIGURE.match(claim.text))):
        return claim.statement
    # A margin or a change in percent stands among amounts, whose unit it does not have.
    wanted = [note for note in notes if "%" in note] or notes
    currency = re.search(CURRENCY, " ".join(wanted))
    units = (re.sub(rf"{CURRENCY}|(?i:\b(in|of)\b)", "", note).strip(" ,") for note in wanted)
    figure = (
        f"{bare[1] or (currency[0] if currency else '')}{bare[2]} {next(filter(None, units), '')}"
    )
    return f"{without_unit_notes(claim.cell)}: {figure} {claim.text[bare.end() :]}"


def judged(claim: Claim, supported: bool, reason: str, state: AgentState) -> Verdict:
    if not supported:
        return Verdict(claim, "unsupported", reason)
    # A column's name, such as "Change", is the writer's own word. A name in it is still a subject.
    # "Of" comes first since a sentence's first word is never taken for a name.
    asked = " ".join(["Of", *NAME.findall(state.topic)]) if claim.cell else state.topic
    absent = "" if claim.inference else unconfirmed(claim.statement, asked, state.evidence(claim))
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
