"""Planning: from a question to a few independent tasks."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import Field, create_model

from agentrt.agents.research import prompts
from agentrt.agents.research.modes import mode_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import MOST_TASKS, AgentState, Task, room_for_tasks
from agentrt.core.context import Context
from agentrt.core.errors import Denied, ModelError, OverBudget
from agentrt.core.text import clip, count, one_line
from agentrt.sources.index import Indexed
from agentrt.tools import memory, reading

RESERVE = 0.6  # of the budget; on a very tight one, the question itself is the plan
LONGEST_EARLIER = 12_000  # characters


@cache
def _plan_of(most: int) -> Any:
    return create_model("Plan", tasks=(list[Task], Field(min_length=1, max_length=most)))


async def planning(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    settings = ResearchSettings.of(ctx.settings)
    today = f"{await ctx.now():%Y-%m-%d}"
    notes = await ctx.call(memory.recall_notes, goal=state.question)
    leads = await ctx.call(memory.recall_findings, goal=state.question) if settings.recall else ()
    earlier = (
        f"Asked: {run.goal}\nAnswered: {run.output or '(nothing)'}" for run in await ctx.earlier()
    )
    state = replace(state, today=today, notes=notes, leads=leads)
    state = replace(state, earlier=clip("\n\n".join(earlier), LONGEST_EARLIER))

    sources = ["the web"] if settings.web else []
    if settings.docs:
        indexed = await _index(ctx, required=not settings.web)
        state = replace(state, missing=_unread(indexed))
        sources.append(f"the user's own documents ({count(indexed.files, 'file')})")

    make_plan = _as_one_task if mode_of("planning", state, ctx) == "quotes" else _plan
    can_search = f"The researchers can search {' and '.join(sources)}."
    request = prompts.joined(prompts.brief(state), prompts.leads(state), can_search)
    plan = await make_plan(state, request, ctx)
    while settings.review_plan:
        try:
            return "tasking", replace(state, plan=await _review(plan, ctx))
        except Denied as denial:
            refusal = f"The user turned down this plan:\n{_as_text(plan)}\nTheir reason: {denial}"
            request = prompts.joined(request, refusal)
            plan = await make_plan(state, request, ctx)
    return "tasking", replace(state, plan=plan)


async def _index(ctx: Context, *, required: bool) -> Indexed:
    indexed: Indexed = await ctx.call(reading.index_documents)
    while required and not indexed.passages:
        problem = "No readable document was found in --docs."
        await ctx.halt(" ".join([problem, *_unread(indexed)[:5]]))
        indexed = await ctx.call(reading.index_documents)
    return indexed


def _unread(indexed: Indexed) -> tuple[str, ...]:
    passed_over = f"Files of other kinds were passed over: {indexed.passed_over}."
    unread = (f"Could not be read: {problem}." for problem in indexed.problems)
    return (passed_over, *unread) if indexed.passed_over else tuple(unread)


async def _as_one_task(state: AgentState, request: str, ctx: Context) -> tuple[Task, ...]:
    return (Task(state.question, state.question),)


async def _plan(state: AgentState, request: str, ctx: Context) -> tuple[Task, ...]:
    whole = await _as_one_task(state, request, ctx)
    if (most := room_for_tasks(ctx.settings)) < MOST_TASKS:
        request = prompts.joined(request, f"The user allows at most {count(most, 'task')}.")
    try:
        plan = await ctx.model(
            request,
            system=prompts.PLANNER,
            output=_plan_of(most),
            max_tokens=8000,
            reserve_fraction=RESERVE,
        )
    except (ModelError, OverBudget):
        return whole
    tasks = (
        Task(task.question, task.search.strip() or task.question)
        for task in plan.tasks
        if task.question.strip()
    )
    return tuple(dict.fromkeys(tasks)) or whole


async def _review(plan: tuple[Task, ...], ctx: Context) -> tuple[Task, ...]:
    most = room_for_tasks(ctx.settings)
    question = f"Research these tasks? To edit them, answer with 1 to {most} lines, a task on each."
    known = {one_line(task.question, 2000): task for task in plan}
    while True:
        answer = await ctx.ask(question, proposal=_as_text(plan))
        lines = [line for line in map(str.strip, answer.splitlines()) if line]
        if 1 <= len(lines) <= most:
            return tuple(known.get(line, Task(line, line)) for line in lines)
        question = f"That was {count(len(lines), 'task')}. Give 1 to {most}, a task on each line."


def _as_text(plan: tuple[Task, ...]) -> str:
    return "\n".join(one_line(task.question, 2000) for task in plan)
