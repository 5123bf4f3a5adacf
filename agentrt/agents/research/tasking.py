"""Tasking: the tasks run side by side, and their findings are added to the state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentrt.agents.loop import OUT_OF_BUDGET
from agentrt.agents.research import guided, quotes, researcher
from agentrt.agents.research.findings import TaskResult, each_task
from agentrt.agents.research.modes import mode_of, model_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import UsageError
from agentrt.core.text import one_line


async def tasking(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    settings = ResearchSettings.of(ctx.settings)
    if not (settings.docs or settings.web):
        raise UsageError("The run has nothing to search. Resume it with `docs=` or `web=`.")
    match mode_of("tasking", state, ctx):
        case "full":
            results = await each_task(researcher.research, state, ctx)
        case "guided":
            results = await each_task(guided.research, state, ctx)
        case "quotes":
            results = [await quotes.research(state, ctx)]
    if not (state.findings or any(result.findings for result in results)):
        return "tasking", await _without_evidence(state, results, ctx)
    if not state.findings and all(result.lost for result in results):
        state = replace(state, lost_model=model_of("tasking", ctx))
    for result in results:
        state = _with_result(state, result)
    return "writing", replace(
        state, passages=state.evidence(*state.findings), rounds=state.rounds + 1
    )


def _with_result(state: AgentState, result: TaskResult) -> AgentState:
    return replace(
        state,
        findings=tuple(dict.fromkeys(state.findings + result.findings)),
        passages=state.passages + result.passages,
        missing=(*state.missing, *filter(None, [result.trouble])),
        open_questions=(*state.open_questions, *filter(None, [result.open_question])),
        failed_links=state.failed_links + result.failed_links,
        absent=result.absent,
    )


async def _without_evidence(
    state: AgentState, results: Sequence[TaskResult], ctx: Context
) -> AgentState:
    """The state with which to try again."""
    if state.sparing and any(OUT_OF_BUDGET in result.trouble for result in results):
        # There is no report to save for. One task now spends the rest, then waits for more.
        whole = Task(state.question, state.plan[0].search)
        note = f"The plan was cut down to one task, because {OUT_OF_BUDGET}."
        return replace(state, sparing=False, plan=(whole,), missing=(*state.missing, note))
    causes = dict.fromkeys(filter(None, (one.trouble or one.open_question for one in results)))
    await ctx.halt(
        "No evidence was found, so no report was written. "
        f"{one_line(' '.join(causes), 900)} A resume searches again."
    )
    return state
