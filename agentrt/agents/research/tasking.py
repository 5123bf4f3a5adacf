"""Tasking: the tasks run side by side, and their findings are added to the state.

What is then still unknown decides whether there is another round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.loop import OUT_OF_BUDGET
from agentrt.agents.research import guided, prompts, quotes, researcher
from agentrt.agents.research.findings import TaskResult, each_task
from agentrt.agents.research.modes import mode_of, model_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, OverBudget, UsageError
from agentrt.core.text import count, one_line
from agentrt.sources import versions

RESERVE = 0.6  # of the budget: with less left, new tasks would be stopped before they had read


@dataclass(frozen=True)
class Round:
    """The tasks of the next round, if one is needed."""

    tasks: tuple[Task, ...]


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
    if not state.rounds and all(result.lost for result in results):
        state = replace(state, lost_model=model_of("tasking", ctx))
    before, state = state, _with_results(state, results)
    if _may_go_on(before, state, results, ctx) and (plan := await _next_round(state, ctx)):
        return "tasking", replace(state, plan=plan)
    if state.draft and not state.quotes_only and state.findings == before.findings:
        return "writing", replace(state, repairing=True, revisions=state.revisions + 1)
    return "writing", state


def _with_results(state: AgentState, results: Sequence[TaskResult]) -> AgentState:
    for result in results:
        state = _with_result(state, result)
    # While all that was read is at hand: a newer version may be among what nobody cited.
    cited, done = state.evidence(*state.findings), zip(state.plan, results, strict=False)
    return replace(
        state,
        passages=versions.with_newer(cited, among=state.passages),
        rounds=state.rounds + 1,
        answered=(*state.answered, *(task.question for task, one in done if one.findings)),
        asked=(*state.asked, *(task.question for task in state.plan)),
    )


def _may_go_on(
    before: AgentState, state: AgentState, results: Sequence[TaskResult], ctx: Context
) -> bool:
    return (
        mode_of("tasking", state, ctx) == "full"
        and state.room_for_tasks(ctx.settings) > 0
        and len(state.passages) > len(before.passages)  # the round brought new evidence
        and state.sparing
        and not any(OUT_OF_BUDGET in result.trouble for result in results)
        and not state.draft  # the round was for the critic's gaps
        # One task that leaves nothing open has answered the whole question.
        and (len(state.asked) > 1 or any(result.open_question for result in results))
    )


async def _next_round(state: AgentState, ctx: Context) -> tuple[Task, ...]:
    most = state.room_for_tasks(ctx.settings)
    request = prompts.joined(
        prompts.brief(state),
        prompts.bullets("Researched so far:", dict.fromkeys(state.answered + state.asked)),
        prompts.bullets("Findings:", (prompts.sourced(one, state) for one in state.findings)),
        prompts.still_open(state),
        f"Give at most {count(most, 'task')}, the most important first.",
    )
    try:
        found = await ctx.task("What is still unknown").model(
            request,
            system=prompts.NEXT_ROUND,
            output=Round,
            max_tokens=8000,
            reserve_fraction=RESERVE,
        )
    except (ModelError, OverBudget):
        return ()
    return state.new_tasks(found.tasks)[:most]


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
        whole = Task(state.topic, state.plan[0].search)
        note = f"The plan was cut down to one task, because {OUT_OF_BUDGET}."
        return replace(state, sparing=False, plan=(whole,), missing=(*state.missing, note))
    causes = dict.fromkeys(filter(None, (one.trouble or one.open_question for one in results)))
    await ctx.halt(
        "No evidence was found, so no report was written. "
        f"{one_line(' '.join(causes), 900)} A resume searches again."
    )
    return state
