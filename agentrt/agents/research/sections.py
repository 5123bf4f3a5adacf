"""A long report: an outline, then its sections side by side, and the summary last.

Each step does without the model if it must, since a run that has paid for its research should end
in a report.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from agentrt.agents.research import prompts
from agentrt.agents.research.draft import Claim, Draft, Paragraph, Part, Section
from agentrt.agents.research.parts import in_parts
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, OverBudget
from agentrt.core.text import count, one_line
from agentrt.sources.passages import show

MOST_OUTLINED = 1000  # findings in one request
MOST_WRITTEN = 80
# Of the budget: what the sections leave for the summary and the critic, and the summary for it.
SECTIONS_RESERVE, SUMMARY_RESERVE = 0.18, 0.14


@dataclass(frozen=True)
class Planned:
    """`purpose` tells its writer what it must answer, and whether it has a table."""

    heading: str
    purpose: str
    findings: tuple[int, ...]


@dataclass(frozen=True)
class Outline:
    """The report's title, and the sections of its analysis in order."""

    title: str
    sections: tuple[Planned, ...]


@dataclass(frozen=True)
class Written:
    """One section."""

    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Opening:
    """What a reader who reads no further must know."""

    summary: Paragraph
    key_findings: tuple[Claim, ...]
    limitations: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Assignment:
    heading: str
    purpose: str
    findings: tuple[Claim, ...]


async def write(state: AgentState, ctx: Context) -> Draft | None:
    """Nothing, if there is no outline."""
    try:
        title, outline = await _outline(state, ctx.task("Outline"))
    except (ModelError, OverBudget):
        return None
    if not outline:
        return None
    sections = await ctx.gather(
        _section(state, outline, one, ctx.task(f"Section: {one_line(one.heading, 80)}"))
        for one in outline
    )
    opening = await _opening(state, sections, ctx.task("Summary"))
    return Draft(title, opening.summary, opening.key_findings, (), opening.limitations, sections)


async def _outline(state: AgentState, ctx: Context) -> tuple[str, list[_Assignment]]:
    most = ResearchSettings.of(ctx.settings).limits.sections or 2

    async def of(findings: Sequence[Claim]) -> tuple[str, list[_Assignment]]:
        share = -(-most * len(findings) // len(state.findings))
        request = prompts.joined(
            prompts.earlier(state),
            prompts.brief(state),
            prompts.numbered("Findings:", (prompts.sourced(one, state) for one in findings)),
            f"Give at most {count(share, 'section')}.",
        )
        outline = await ctx.model(
            request, system=prompts.OUTLINER, output=Outline, reserve_fraction=SECTIONS_RESERVE
        )
        assigned = []
        for one in outline.sections:
            own = dict.fromkeys(filter(None, (prompts.chosen(findings, n) for n in one.findings)))
            assigned += [_Assignment(one.heading, one.purpose, tuple(own))] if own else []
        return outline.title, assigned[:share]

    outlines = await in_parts(state.findings, of, MOST_OUTLINED, ctx)
    return outlines[0][0], [one for _, assigned in outlines for one in assigned]


async def _section(
    state: AgentState, outline: list[_Assignment], own: _Assignment, ctx: Context
) -> Section:
    words = ResearchSettings.of(ctx.settings).limits.words_a_section or 200

    async def of(findings: Sequence[Claim]) -> tuple[Part, ...]:
        request = prompts.joined(
            prompts.brief(state),
            prompts.bullets("The outline:", (f"{one.heading}: {one.purpose}" for one in outline)),
            show(state.evidence(*findings)),
            prompts.bullets("Findings:", map(prompts.cited, findings)),
            f"Your section:\n{own.heading}: {own.purpose}",
            f"Write up to about {words} words, as far as the evidence carries you.",
        )
        written = await ctx.model(
            request,
            system=prompts.SECTION_WRITER,
            output=Written,
            reserve_fraction=SECTIONS_RESERVE,
        )
        return tuple(part.placed() for part in written.parts)

    try:
        parts = tuple(chain(*await in_parts(own.findings, of, MOST_WRITTEN, ctx)))
    except (ModelError, OverBudget):
        parts = ()
    written = Section(own.heading, parts)
    return written if written.claims else replace(written, parts=(Part("", (own.findings,)),))


async def _opening(state: AgentState, sections: Sequence[Section], ctx: Context) -> Opening:
    async def of(some: Sequence[Section]) -> Opening:
        request = prompts.joined(
            prompts.brief(state),
            *(prompts.bullets(f"{one.heading}:", map(prompts.cited, one.claims)) for one in some),
            prompts.still_open(state),
        )
        return await ctx.model(
            request, system=prompts.SUMMARISER, output=Opening, reserve_fraction=SUMMARY_RESERVE
        )

    try:
        openings = await in_parts(sections, of, len(sections), ctx)
    except (ModelError, OverBudget):
        return Opening(tuple(one.claims[0] for one in sections if not one.claims[0].cell), ())
    return Opening(
        tuple(chain(*(one.summary for one in openings))),
        tuple(chain(*(one.key_findings for one in openings))),
        tuple(dict.fromkeys(chain(*(one.limitations for one in openings)))),
    )
