"""Research with a model that cannot work the tools or fill in a whole draft, as small ones cannot.

Code does the searching, and the model is asked one plain question at a time, in a form that leaves
it only real passages to cite. What it says is checked like any other claim.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, create_model

from agentrt.agents.research import prompts
from agentrt.agents.research.draft import Claim, Draft
from agentrt.agents.research.findings import TaskResult, fault_of, named, reserves, sound
from agentrt.agents.research.search import MOST_PASSAGES, search
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import Unusable
from agentrt.core.text import one_line
from agentrt.sources import ranking
from agentrt.sources.passages import Passage, show

MOST_CITED = 3


async def research(state: AgentState, task: Task, ctx: Context) -> TaskResult:
    # A small model's keywords are often poorer than the question's own words.
    searched = await search(list(dict.fromkeys((task.question, task.search))), ctx)
    passages, trouble = searched.passages, searched.trouble
    found = await _answer(task.question, passages, ctx, reserves(state)[1]) if passages else ()
    if findings := sound(found, passages):
        return TaskResult(findings, passages)
    for finding in found:
        fault = one_line(fault_of(finding, passages), 300)
        trouble = f"The model's answer was not accepted: {fault}."
    return TaskResult(trouble=f"{named(task)} found no evidence. {trouble}".strip())


async def write(state: AgentState, ctx: Context, reserve: float) -> AgentState:
    summary: tuple[Claim, ...] = ()
    with suppress(Unusable):  # the findings alone are still a report
        summary = await _answer(state.topic, state.passages, ctx, reserve)
    draft = Draft(one_line(state.topic, 150), summary, state.findings[state.inherited :])
    return replace(state, draft=draft, short=True)


async def _answer(
    question: str, passages: Sequence[Passage], ctx: Context, reserve: float
) -> tuple[Claim, ...]:
    """One claim, or none if the passages do not answer the question."""
    if len(passages) > MOST_PASSAGES:
        passages = (
            ranking.best(passages, question, MOST_PASSAGES).passages or passages[:MOST_PASSAGES]
        )
    ids: Any = Literal[tuple(passage.id for passage in passages)]
    form: Any = create_model(
        "Answer",
        answer_sentence=(str, ...),
        passage_ids=(list[ids], Field(json_schema_extra={"maxItems": MOST_CITED})),
    )
    given = await ctx.model(
        f"{show(passages)}\n\nThe question:\n{question}",
        system=prompts.READER,
        output=form,
        max_tokens=2000,
        reserve_fraction=reserve,
    )
    text = given.answer_sentence.strip()
    cited = [passage for passage in passages if passage.id in given.passage_ids]
    return (Claim(text, tuple(passage.id for passage in cited)),) if text and cited else ()
