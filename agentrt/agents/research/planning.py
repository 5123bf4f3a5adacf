"""Planning: from a question, and a first look at the sources, to a few independent tasks."""

from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import ConfigDict, Field, create_model

from agentrt.agents.research import prompts, search
from agentrt.agents.research.follow_up import with_earlier
from agentrt.agents.research.modes import mode_of
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import Denied, ModelError, OverBudget
from agentrt.core.text import count, one_line
from agentrt.sources.index import Indexed
from agentrt.tools import memory, reading

RESERVE = 0.6  # of the budget; on a very tight one, the question itself is the plan
MOST_RECALLED = 60  # of a thread's findings, which the planner is shown
_NO_TASKS = "(None: the evidence of the earlier report is enough.)"
_FOLLOW_UP = (
    "This is a follow-up. Restate it, in its own language, so that it needs nothing before it. The "
    "earlier findings are kept, so give tasks only for what is new, and none if nothing is."
)
_MAY_ASK = (
    "If the question can be meant in ways that need different research, you may ask the user one "
    "thing. Give the answer that your plan assumes as well. Otherwise leave both empty."
)


async def planning(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    settings = ResearchSettings.of(ctx.settings)
    has_model = mode_of("planning", state, ctx) != "quotes"
    today = f"{await ctx.now():%Y-%m-%d}"
    notes = await ctx.call(memory.recall_notes, goal=state.question)
    leads = await ctx.call(memory.recall_findings, goal=state.question) if settings.recall else ()
    state = replace(state, today=today, notes=notes, leads=leads)
    state = with_earlier(state, await ctx.earlier(), settings, evidence=has_model)

    sources = [" and ".join(settings.sites) or "the web"] if settings.web else []
    if settings.docs:
        indexed = await _index(ctx, required=not settings.web)
        state = replace(state, missing=_unread(indexed, settings.docs))
        sources.append(f"the user's own documents ({count(indexed.files, 'file')})")
    known = f"The researchers can search {' and '.join(sources)}."
    # A follow-up's own words, such as "go deeper", would find nothing of use.
    if has_model and not state.earlier:
        known = prompts.joined(known, await search.first_look(state.question, ctx))

    state, unclear = await _plan(state, known, ctx, may_ask=settings.review_plan)
    if unclear:
        state = await _clarify(state, known, *unclear, ctx)
    while settings.review_plan:
        try:
            state = await _review(state, ctx)
            break
        except Denied as denial:
            refusal = f"The user turned down this plan:\n{_as_text(state)}\nTheir reason: {denial}"
            known = prompts.joined(known, refusal)
            state, _ = await _plan(state, known, ctx)
    return "tasking" if state.plan else "writing", state


async def _index(ctx: Context, *, required: bool) -> Indexed:
    indexed: Indexed = await ctx.call(reading.index_documents)
    while required and not indexed.passages:
        problem = "No readable document was found in `docs=`."
        await ctx.halt(" ".join([problem, *_unread(indexed, ())[:5]]))
        indexed = await ctx.call(reading.index_documents)
    return indexed


def _unread(indexed: Indexed, roots: tuple[str, ...]) -> tuple[str, ...]:
    """A report is handed on, so a file is named from the folder that the user gave."""

    def short(problem: str) -> str:
        root = next((root for root in roots if problem.startswith(root)), "")
        return problem.removeprefix(f"{PurePosixPath(root).parent}/")

    passed_over = f"Files of other kinds were passed over: {indexed.passed_over}."
    unread = (f"Could not be read: {short(problem)}." for problem in indexed.problems)
    return (passed_over, *unread) if indexed.passed_over else tuple(unread)


@cache
def _form(*, follows: bool, may_be_empty: bool, may_ask: bool) -> Any:
    fields: dict[str, Any] = {"restated_question": (str, "")} if follows else {}
    # From a factory, since a default that the schema shows would be taken for advice.
    needed = Field(default_factory=lambda: "a report")
    fields["answer_needed"] = Literal["one fact", "a report"], needed
    fields["tasks"] = list[Task], Field(min_length=0 if may_be_empty else 1)
    if may_ask:
        fields |= {"question_for_user": (str, ""), "assumed_answer": (str, "")}
    # A server that enforces the schema then has each decided, and another's omission costs nothing.
    config = ConfigDict(json_schema_extra={"required": [*fields]})
    return create_model("Plan", __config__=config, **fields)


async def _plan(
    state: AgentState, known: str, ctx: Context, *, may_ask: bool = False
) -> tuple[AgentState, tuple[str, str] | None]:
    """The state with a plan, and perhaps a question for the user with its assumed answer."""
    state = replace(state, simple=False, plan=(Task(state.question, state.question),))
    if mode_of("planning", state, ctx) == "quotes":
        return state, None
    most, follows = state.room_for_tasks(ctx.settings), bool(state.earlier)
    request = prompts.joined(
        prompts.earlier(state),
        prompts.bullets("Researched earlier:", state.answered[-MOST_RECALLED:]),
        prompts.bullets("Found earlier:", (one.text for one in state.findings[-MOST_RECALLED:])),
        prompts.leads(state),
        known,
        prompts.brief(state),
        _FOLLOW_UP * follows,
        _MAY_ASK * may_ask,
        f"Give as few tasks as this question needs, at most {most}, the most important first.",
    )
    form = _form(follows=follows, may_be_empty=bool(state.findings), may_ask=may_ask)
    try:
        plan = await ctx.model(
            request, system=prompts.PLANNER, output=form, max_tokens=8000, reserve_fraction=RESERVE
        )
    except (ModelError, OverBudget):
        return state, None
    restated = plan.restated_question.strip() if follows else ""
    state = replace(state, simple=plan.answer_needed == "one fact", restated=restated)
    tasks, room = state.new_tasks(plan.tasks), state.room_for_tasks(ctx.settings)
    if (len(tasks) > room == 1) or not (tasks or state.findings):  # one task must cover it all
        tasks = (Task(state.topic, tasks[0].search if tasks else state.topic),)
    asks = may_ask and plan.question_for_user.strip()
    unclear = (plan.question_for_user.strip(), plan.assumed_answer.strip()) if asks else None
    return replace(state, plan=tasks[:room]), unclear


async def _clarify(
    state: AgentState, known: str, question: str, assumed: str, ctx: Context
) -> AgentState:
    assumed = assumed or "Whichever suits the question best."
    try:
        answer = await ctx.ask(question, proposal=assumed)
    except Denied as denial:
        answer = f"Not this: {assumed} {denial}"
    state = replace(state, clarification=f"The user was asked: {question}\nThe answer: {answer}")
    return state if answer == assumed else (await _plan(state, known, ctx))[0]


async def _review(state: AgentState, ctx: Context) -> AgentState:
    most = replace(state, simple=False).room_for_tasks(ctx.settings)
    question = f"Research these tasks? To edit them, answer with 1 to {most} lines, a task on each."
    known = {one_line(task.question, 2000): task for task in state.plan}
    while (answer := await ctx.ask(question, proposal=_as_text(state))) != _as_text(state):
        lines = [line for line in map(str.strip, answer.splitlines()) if line]
        if 1 <= len(lines) <= most:
            plan = tuple(known.get(line, Task(line, line)) for line in lines)
            return replace(state, plan=plan, simple=state.simple and len(plan) == 1)
        question = f"That was {count(len(lines), 'task')}. Give 1 to {most}, a task on each line."
    return state


def _as_text(state: AgentState) -> str:
    return "\n".join(one_line(task.question, 2000) for task in state.plan) or _NO_TASKS
