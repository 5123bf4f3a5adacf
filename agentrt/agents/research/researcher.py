"""One task in the full mode: a small tool loop that ends in findings."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.agents.loop import OUT_OF_BUDGET, Loop
from agentrt.agents.observations import Observation, canonical, fingerprint
from agentrt.agents.research import guided, prompts, search
from agentrt.agents.research.citations.support import unconfirmed
from agentrt.agents.research.draft import Claim, Fact
from agentrt.agents.research.findings import TaskResult, fault_of, named, reserves, sound
from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import ContextOverflow, Unusable
from agentrt.core.messages import ToolUse
from agentrt.core.structured import adapter
from agentrt.core.text import clip, one_line
from agentrt.core.tool import Tool
from agentrt.sources.passages import Passage, Reading
from agentrt.tools import reading

FRUITLESS_TURNS = 3  # at the start of a task, after which the model is taken to be lost


@dataclass(frozen=True)
class Findings:
    """What the sources say. `missing` is any part of the task itself that they do not answer."""

    findings: tuple[Fact, ...]
    missing: str = ""


@dataclass
class _Notebook:
    """What the task has read, and what it could not. A resume fills it again from the journal."""

    question: str
    passages: list[Passage] = field(default_factory=list)
    failed_links: list[str] = field(default_factory=list)
    last_error: str = ""
    has_answered: bool = False

    def add(self, observation: Observation) -> None:
        if observation.failed:
            self.last_error = clip(observation.text, 500)
            self.failed_links += filter(None, [observation.target])
        elif isinstance(observation.value, Reading):
            self.passages += observation.value.passages

    async def verify(self, answer: Findings, _: Context) -> str:
        faults = ((fact, self._fault_of(fact.claim())) for fact in answer.findings)
        listed = [f"{finding.text!r}: {fault}" for finding, fault in faults if fault]
        self.has_answered = True
        return prompts.bullets("Correct these findings, or leave them out:", listed)

    def _fault_of(self, finding: Claim) -> str:
        """A wrong id is best mended now, since the passages that nothing cites are soon dropped.
        That may be a mistake of code's, so it is said only once."""
        if (fault := fault_of(finding, self.passages)) or self.has_answered:
            return fault
        cited = [passage for passage in self.passages if passage.id in finding.passages]
        return unconfirmed(finding.text, self.question, cited)


async def research(state: AgentState, task: Task, ctx: Context) -> TaskResult:
    """If the model loses its way, the task is done again in the guided mode."""
    try:
        result = await _with_tools(state, task, ctx)
    except (Unusable, ContextOverflow) as error:
        result = TaskResult(trouble=f"{named(task)} failed: {error}", lost=True)
    if result.lost and (second := await guided.research(state, task, ctx)).findings:
        return replace(second, failed_links=result.failed_links, lost=True)
    return result


async def _with_tools(state: AgentState, task: Task, ctx: Context) -> TaskResult:
    notebook, tools = _Notebook(state.topic), search.tools(ctx)
    loop = Loop(
        [tool for pair in tools for tool in pair],
        prompts.RESEARCHER,
        Findings,
        notebook.verify,
        ResearchSettings.of(ctx.settings).limits.turns_a_task,
        max_rejections=2,
        max_tokens=8000,
        reserve=reserves(state),
        watch=notebook.add,
    )
    c = opening = await _open(state, task, loop, [first for first, _ in tools], notebook, ctx)
    while not (c.finished or _is_fruitless(c, opening, notebook)):
        c = await loop.turn(c, ctx)
    answer: Findings = adapter(Findings).validate_python(c.output or {"findings": ()})
    findings = sound([fact.claim() for fact in answer.findings], notebook.passages)
    trouble = f"{named(task)} was cut short, because {c.cut_short}." if c.cut_short else ""
    if not findings:
        cause = (
            "The model's findings did not pass the checks." if c.problem else notebook.last_error
        )
        trouble = f"{trouble or f'{named(task)} found no evidence.'} {one_line(cause, 300)}".strip()
    blundered = bool(c.rejections or c.stale or not c.finished)
    return TaskResult(
        findings,
        tuple(notebook.passages),
        trouble,
        answer.missing,
        tuple(notebook.failed_links),
        lost=blundered and not findings and c.cut_short != OUT_OF_BUDGET,
    )


async def _open(
    state: AgentState,
    task: Task,
    loop: Loop,
    searches: list[Tool[..., Any]],
    notebook: _Notebook,
    ctx: Context,
) -> Conversation:
    """Every task would begin with a search, so making it here saves a turn."""
    query = {"query": task.search}
    outcomes = await ctx.gather(ctx.attempt(tool, query) for tool in searches)
    shown, made, links = [], [], []
    for tool, outcome in zip(searches, outcomes, strict=True):
        shown.append(f"{tool.name} for {task.search!r} gave:\n{outcome.error or outcome.value}")
        if outcome.error is None:
            made.append(fingerprint(ToolUse("", tool.name, json.dumps(query)), tool))
            links += [link.url for link in outcome.value.links]
            notebook.passages += outcome.value.passages
        notebook.last_error = notebook.last_error or outcome.error or ""
    brief = [prompts.brief(state), prompts.leads(state), f"Your task:\n{task.question}"]
    c = await loop.open(prompts.joined(*brief, *shown), ctx)
    links += [lead.source for lead in state.leads]
    return replace(
        c,
        made=tuple(made),
        made_results=("(It is in the first message.)",) * len(made),
        openable=c.openable + tuple(map(canonical, links)),
    )


def _is_fruitless(c: Conversation, opening: Conversation, notebook: _Notebook) -> bool:
    """No call of the model's own has worked, and the web is not to blame."""
    web_failed = notebook.failed_links or reading.search_web.name in c.failing
    return c.turns >= FRUITLESS_TURNS and c.made == opening.made and not web_failed
