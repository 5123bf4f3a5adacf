"""Research with a model that cannot work the tools or fill in a whole draft, as small ones cannot.

Code does the searching, and the model is asked one plain question at a time, in a form that leaves
it only real passages to cite. What it says is checked like any other claim.
"""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, create_model

from agentrt.agents.research import prompts, quoting
from agentrt.agents.research.checking import check_claim
from agentrt.agents.research.state import AgentState, Claim, Draft, Task
from agentrt.core.context import Context
from agentrt.core.text import one_line
from agentrt.sources import ranking
from agentrt.sources.passages import Passage, show
from agentrt.sources.words import stems

MOST_PASSAGES = 8
MOST_CITED = 3
NOTE = "This is the short report of a guided run: one sentence for each task, and no analysis."


async def research(
    task: Task, ctx: Context, keep: float
) -> tuple[tuple[Claim, ...], tuple[Passage, ...], str]:
    """The finding, the passages that were read, and what went wrong."""
    # A small model's keywords are often poorer than the question's own words.
    queries = list(dict.fromkeys((task.question, task.search)))
    passages, trouble = await quoting.find_passages(queries, ctx)
    found = await _answer(task.question, passages, ctx, keep) if passages else ()
    return found, passages, trouble


async def draft(state: AgentState, ctx: Context, keep: float) -> Draft:
    summary = await _answer(state.question, state.passages, ctx, keep)
    return Draft(one_line(state.question, 150), summary, state.findings, limitations=(NOTE,))


async def _answer(
    question: str, passages: Sequence[Passage], ctx: Context, keep: float
) -> tuple[Claim, ...]:
    """One claim, or none if the passages do not answer the question."""
    if len(passages) > MOST_PASSAGES:
        passages = ranking.best(passages, question, MOST_PASSAGES) or passages[:MOST_PASSAGES]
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
        keep=keep,
    )
    text = given.answer_sentence.strip()
    cited = [passage for passage in passages if passage.id in given.passage_ids]
    return (Claim(text, _needed(text, cited)),) if text and cited else ()


def _needed(text: str, cited: list[Passage]) -> tuple[str, ...]:
    """A small model cites as many passages as it may. Keep the closest, if it is enough alone."""
    words = stems(text).keys()
    cited = sorted(cited, key=lambda passage: -len(words & stems(passage.context).keys()))
    alone = [passage for passage in cited if not check_claim(text, [passage]).vetoes]
    return tuple(passage.id for passage in alone[:1] or cited)
