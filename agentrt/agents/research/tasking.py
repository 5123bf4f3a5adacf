"""Tasking: the tasks run side by side, each a small tool loop that ends in findings."""

import json
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.agents.loop import OUT_OF_BUDGET, Loop
from agentrt.agents.observations import canonical, fingerprint
from agentrt.agents.research import guided, prompts, quoting
from agentrt.agents.research.citations.check import check_claim
from agentrt.agents.research.state import AgentState, Claim, Task
from agentrt.core.context import Context
from agentrt.core.errors import ContextOverflow, ModelError, OverBudget, Unusable, UsageError
from agentrt.core.messages import ToolUse
from agentrt.core.settings import NO_MODEL
from agentrt.core.structured import adapter
from agentrt.core.text import one_line
from agentrt.core.tool import Tool
from agentrt.sources.passages import Passage, Reading
from agentrt.tools import reading

MAX_TURNS = 8
FRUITLESS_TURNS = 3  # at the start of a task, after which the model is taken to be lost
# Of the budget, left by a task that is still reading, and by one that is ending.
KEEP = (0.55, 0.35)


@dataclass(frozen=True)
class Findings:
    """What the sources say, and what they leave unanswered, if anything."""

    findings: tuple[Claim, ...]
    missing: str = ""


@dataclass(frozen=True)
class _Result:
    findings: tuple[Claim, ...] = ()
    passages: tuple[Passage, ...] = ()
    trouble: str = ""
    open_question: str = ""
    failed_links: tuple[str, ...] = ()
    lost: bool = False  # the model found nothing by itself, through its own mistakes


async def tasking(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    if not (ctx.settings.docs or ctx.settings.web):
        raise UsageError("The run has nothing to search. Resume it with --docs or --web.")
    if ctx.settings.model == NO_MODEL:
        passages, trouble, absent = await quoting.find_passages([t.search for t in state.plan], ctx)
        results = [_Result(quoting.quotes(passages, state.question), passages, trouble)]
        state = replace(state, absent=absent)
    else:
        named = (
            (task, ctx.task(f"Task {n}: {one_line(task.question, 80)}"))
            for n, task in enumerate(state.plan, 1)
        )
        results = list(await ctx.gather(_research(state, task, own) for task, own in named))
    findings = tuple(
        dict.fromkeys(state.findings + tuple(f for result in results for f in result.findings))
    )
    if not findings:
        if state.sparing and any(OUT_OF_BUDGET in result.trouble for result in results):
            # There is no report to save for. One task now spends the rest, then waits for more.
            whole = Task(state.question, state.plan[0].search)
            note = f"The plan was cut down to one task, because {OUT_OF_BUDGET}."
            return "tasking", replace(
                state, sparing=False, plan=(whole,), missing=(*state.missing, note)
            )
        causes = dict.fromkeys(
            filter(None, (result.trouble or result.open_question for result in results))
        )
        await ctx.halt(
            "No evidence was found, so no report was written. "
            f"{one_line(' '.join(causes), 900)} A resume searches again."
        )
        return "tasking", state
    if all(result.lost for result in results) and not state.findings:
        state = replace(state, lost_model=guided.model_of("tasking", ctx))
    state = replace(
        state,
        findings=findings,
        passages=state.passages + tuple(p for result in results for p in result.passages),
        rounds=state.rounds + 1,
        missing=state.missing + tuple(result.trouble for result in results if result.trouble),
        open_questions=state.open_questions
        + tuple(r.open_question for r in results if r.open_question),
        failed_links=state.failed_links
        + tuple(link for result in results for link in result.failed_links),
    )
    return "writing", replace(state, passages=state.evidence(*findings))


async def _research(state: AgentState, task: Task, ctx: Context) -> _Result:
    name = f'The task "{one_line(task.question, 120)}"'
    keep = KEEP if state.sparing else (0, 0)
    try:
        if guided.applies("tasking", state, ctx):
            return await _guided(task, name, ctx, keep[1])
        try:
            result = await _with_tools(state, task, name, ctx, keep)
        except (Unusable, ContextOverflow) as error:
            result = _Result(trouble=f"{name} failed: {error}", lost=True)
        if result.lost and (second := await _guided(task, name, ctx, keep[1])).findings:
            return replace(second, failed_links=result.failed_links, lost=True)
        return result
    except OverBudget:
        return _Result(trouble=f"{name} was dropped, because {OUT_OF_BUDGET}.")
    except ModelError as error:
        return _Result(trouble=f"{name} failed: {error}")


async def _guided(task: Task, name: str, ctx: Context, keep: float) -> _Result:
    found, passages, trouble = await guided.research(task, ctx, keep)
    if sound := _sound(found, passages):
        return _Result(sound, passages)
    for finding in found:
        trouble = (
            f"The model's answer was not accepted: {one_line(_fault(finding, passages), 300)}."
        )
    return _Result(trouble=f"{name} found no evidence. {trouble}".strip())


async def _with_tools(
    state: AgentState, task: Task, name: str, ctx: Context, keep: tuple[float, float]
) -> _Result:
    searches, tools = _tools(ctx)
    loop = Loop(
        tools,
        prompts.RESEARCHER,
        Findings,
        _verify,
        MAX_TURNS,
        max_rejections=2,
        max_tokens=8000,
        keep=keep,
    )
    c = opening = await _open(state, task, loop, searches, ctx)
    while not (c.finished or _fruitless(c, opening)):
        c = await loop.turn(c, ctx)
    answer: Findings = adapter(Findings).validate_python(c.output or {"findings": ()})
    sound = _sound(answer.findings, c.passages)
    trouble = f"{name} was cut short, because {c.cut_short}." if c.cut_short else ""
    if not sound:
        cause = "The model's findings did not pass the checks." if c.problem else c.last_error
        trouble = f"{trouble or f'{name} found no evidence.'} {one_line(cause, 300)}".strip()
    blundered = bool(c.rejections or c.stale or not c.finished)
    lost = blundered and not sound and c.cut_short != OUT_OF_BUDGET
    return _Result(sound, c.passages, trouble, answer.missing, c.failed_links, lost)


async def _open(
    state: AgentState, task: Task, loop: Loop, searches: list[Tool[..., Any]], ctx: Context
) -> Conversation:
    # Every task would begin with a search, so making it here saves a turn.
    first = await ctx.gather(ctx.attempt(search, {"query": task.search}) for search in searches)
    found: list[Reading] = [outcome.value for outcome in first if outcome.error is None]
    shown = [
        f"{search.name} for {task.search!r} gave:\n{o.error or o.value}"
        for search, o in zip(searches, first, strict=True)
    ]
    c = await loop.open(
        prompts.joined(
            prompts.brief(state), prompts.leads(state), f"Your task:\n{task.question}", *shown
        ),
        ctx,
    )
    links = [link.url for one in found for link in one.links] + [
        lead.source for lead in state.leads
    ]
    query = json.dumps({"query": task.search})
    made = [
        search for search, outcome in zip(searches, first, strict=True) if outcome.error is None
    ]
    return replace(
        c,
        made=tuple(fingerprint(ToolUse("", search.name, query), search) for search in made),
        made_results=("(It is in the first message.)",) * len(made),
        passages=tuple(passage for one in found for passage in one.passages),
        openable=c.openable + tuple(map(canonical, links)),
        last_error=next((outcome.error for outcome in first if outcome.error), ""),
    )


def _fruitless(c: Conversation, opening: Conversation) -> bool:
    """No call of the model's own has worked, and the web is not to blame."""
    web_failed = c.failed_links or reading.search_web.name in c.failing
    return c.turns >= FRUITLESS_TURNS and c.made == opening.made and not web_failed


def _tools(ctx: Context) -> tuple[list[Tool[..., Any]], list[Tool[..., Any]]]:
    pairs: list[tuple[Tool[..., Any], Tool[..., Any]]] = []
    if ctx.settings.docs:
        pairs.append((reading.search_documents, reading.read_document))
    if ctx.settings.web:
        pairs.append((reading.search_web, reading.read_page))
    return [search for search, _ in pairs], [tool for pair in pairs for tool in pair]


async def _verify(answer: Findings, c: Conversation, _: Context) -> str:
    faults = [f"{f.text!r}: {fault}" for f in answer.findings if (fault := _fault(f, c.passages))]
    return prompts.bullets("Correct these findings, or leave them out:", faults)


def _sound(findings: tuple[Claim, ...], passages: tuple[Passage, ...]) -> tuple[Claim, ...]:
    return tuple(finding for finding in findings if not _fault(finding, passages))


def _fault(finding: Claim, passages: tuple[Passage, ...]) -> str:
    read = {passage.id: passage for passage in passages}
    if unknown := [name for name in finding.passages if name not in read]:
        return f"you have read no passage with the id {', '.join(unknown)}"
    return "; ".join(check_claim(finding.text, [read[name] for name in finding.passages]).vetoes)
