"""Planning: from a question to a few independent tasks."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import Field, create_model

from agentrt.agents.research import prompts
from agentrt.agents.research.state import MOST_TASKS, AgentState, Task, room_for_tasks
from agentrt.core.context import Context
from agentrt.core.errors import Denied, ModelError, OverBudget
from agentrt.core.settings import NO_MODEL
from agentrt.core.text import count, one_line
from agentrt.sources.index import Indexed
from agentrt.tools import memory, reading

KEEP = 0.6  # of the budget; on a very tight one, the question itself is the plan


@cache
def _plan_of(most: int) -> Any:
    return create_model("Plan", tasks=(list[Task], Field(min_length=1, max_length=most)))


async def planning(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    state = replace(
        state,
        today=f"{await ctx.now():%Y-%m-%d}",
        notes=await ctx.call(memory.recall_notes, goal=state.question),
        leads=await ctx.call(memory.recall_findings, goal=state.question)
        if ctx.settings.recall
        else (),
    )
    sources = ["the web"] if ctx.settings.web else []
    if ctx.settings.docs:
        indexed = await ctx.call(reading.index_documents)
        while not indexed.passages and not ctx.settings.web:
            await ctx.halt(
                " ".join(["No readable document was found in --docs.", *_unread(indexed)[:5]])
            )
            indexed = await ctx.call(reading.index_documents)
        state = replace(state, missing=_unread(indexed))
        sources.append(f"the user's own documents ({count(indexed.files, 'file')})")
    request = prompts.joined(
        prompts.brief(state),
        prompts.leads(state),
        f"The researchers can search {' and '.join(sources)}.",
    )
    plan = await _plan(state, request, ctx)
    while ctx.settings.review_plan:
        try:
            return "tasking", replace(state, plan=await _review(plan, ctx))
        except Denied as denial:
            request = prompts.joined(
                request,
                f"The user turned down this plan:\n{_as_text(plan)}\nTheir reason: {denial}",
            )
            plan = await _plan(state, request, ctx)
    return "tasking", replace(state, plan=plan)


def _unread(indexed: Indexed) -> tuple[str, ...]:
    passed_over = f"Files of other kinds were passed over: {indexed.passed_over}."
    unread = (f"Could not be read: {problem}." for problem in indexed.problems)
    return (passed_over, *unread) if indexed.passed_over else tuple(unread)


async def _plan(state: AgentState, request: str, ctx: Context) -> tuple[Task, ...]:
    whole = (Task(state.question, state.question),)
    if ctx.settings.model == NO_MODEL:
        return whole
    if (most := room_for_tasks(ctx.settings)) < MOST_TASKS:
        request = prompts.joined(request, f"The user allows at most {count(most, 'task')}.")
    try:
        plan = await ctx.model(
            request, system=prompts.PLANNER, output=_plan_of(most), max_tokens=8000, keep=KEEP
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
