"""Tasking: the tasks run side by side, each a small tool loop that ends in findings."""

import json
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.agents.loop import OUT_OF_BUDGET, Loop
from agentrt.agents.observations import canonical, fingerprint
from agentrt.agents.research import prompts, quoting
from agentrt.agents.research.checking import check_claim
from agentrt.agents.research.state import AgentState, Claim, Task
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, OverBudget, UsageError
from agentrt.core.messages import ToolUse
from agentrt.core.settings import NO_MODEL
from agentrt.core.structured import adapter
from agentrt.core.text import one_line
from agentrt.core.tool import Tool
from agentrt.sources.passages import Passage, Reading
from agentrt.tools import reading

MAX_TURNS = 8
KEEP = (
    0.55,
    0.35,
)  # of the budget, left by a task that is still reading, and by one that is ending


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


async def tasking(state: AgentState, ctx: Context) -> tuple[Any, AgentState]:
    if not (ctx.settings.docs or ctx.settings.web):
        raise UsageError("The run has nothing to search. Resume it with --docs or --web.")
    if ctx.settings.model == NO_MODEL:
        results = [_Result(*await quoting.gather_quotes(state, ctx))]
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
    searches, tools = _tools(ctx)
    loop = Loop(
        tools,
        prompts.RESEARCHER,
        Findings,
        _verify,
        MAX_TURNS,
        max_rejections=2,
        max_tokens=8000,
        keep=KEEP if state.sparing else (0, 0),
    )
    name = f'The task "{one_line(task.question, 120)}"'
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
    c = replace(
        c,
        made=tuple(fingerprint(ToolUse("", search.name, query), search) for search in made),
        made_results=("(It is in the first message.)",) * len(made),
        passages=tuple(passage for one in found for passage in one.passages),
        openable=c.openable + tuple(map(canonical, links)),
        last_error=next((outcome.error for outcome in first if outcome.error), ""),
    )
    try:
        c = await loop.finish(c, ctx)
    except OverBudget:
        return _Result(trouble=f"{name} was dropped, because {OUT_OF_BUDGET}.")
    except ModelError as error:
        return _Result(trouble=f"{name} failed: {error}")
    answer: Findings = adapter(Findings).validate_python(c.output or {"findings": ()})
    sound = tuple(finding for finding in answer.findings if not _fault(finding, c))
    trouble = f"{name} was cut short, because {c.cut_short}." if c.cut_short else ""
    if not sound:
        cause = "The model's findings did not pass the checks." if c.problem else c.last_error
        trouble = f"{trouble or f'{name} found no evidence.'} {one_line(cause, 300)}".strip()
    return _Result(sound, c.passages, trouble, answer.missing, c.failed_links)


def _tools(ctx: Context) -> tuple[list[Tool[..., Any]], list[Tool[..., Any]]]:
    pairs: list[tuple[Tool[..., Any], Tool[..., Any]]] = []
    if ctx.settings.docs:
        pairs.append((reading.search_documents, reading.read_document))
    if ctx.settings.web:
        pairs.append((reading.search_web, reading.read_page))
    return [search for search, _ in pairs], [tool for pair in pairs for tool in pair]


async def _verify(answer: Findings, c: Conversation, _: Context) -> str:
    faults = [
        f"{finding.text!r}: {fault}" for finding in answer.findings if (fault := _fault(finding, c))
    ]
    return prompts.bullets("Correct these findings, or leave them out:", faults)


def _fault(finding: Claim, c: Conversation) -> str:
    read = {passage.id: passage for passage in c.passages}
    if unknown := [name for name in finding.passages if name not in read]:
        return f"you have read no passage with the id {', '.join(unknown)}"
    return "; ".join(check_claim(finding.text, [read[name] for name in finding.passages]).vetoes)
