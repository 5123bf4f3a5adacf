"""What one task brings back, in any mode."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agentrt.agents.loop import OUT_OF_BUDGET
from agentrt.agents.research.citations.check import check_claim
from agentrt.agents.research.draft import Claim
from agentrt.agents.research.state import AgentState, Task
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, OverBudget
from agentrt.core.text import one_line
from agentrt.sources import ranking
from agentrt.sources.passages import Passage


@dataclass(frozen=True)
class TaskResult:
    findings: tuple[Claim, ...] = ()
    passages: tuple[Passage, ...] = ()
    trouble: str = ""
    open_question: str = ""
    failed_links: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()  # words of the search that no source holds
    lost: bool = False  # the model found nothing by itself, through its own mistakes


Research = Callable[[AgentState, Task, Context], Awaitable[TaskResult]]


async def each_task(research: Research, state: AgentState, ctx: Context) -> Sequence[TaskResult]:
    """The plan's tasks, side by side. One that fails does not stop the others."""

    async def one(number: int, task: Task) -> TaskResult:
        try:
            own = ctx.task(f"Task {number}: {one_line(task.question, 80)}")
            return await research(state, task, own)
        except OverBudget:
            return TaskResult(trouble=f"{named(task)} was dropped, because {OUT_OF_BUDGET}.")
        except ModelError as error:
            return TaskResult(trouble=f"{named(task)} failed: {error}")

    first = len(state.asked) + 1
    return await ctx.gather(one(number, task) for number, task in enumerate(state.plan, first))


def named(task: Task) -> str:
    return f'The task "{one_line(task.question, 120)}"'


def reserves(state: AgentState) -> tuple[float, float]:
    """The shares of the budget that a task leaves while it reads, and when it answers."""
    return (0.55, 0.35) if state.sparing else (0, 0)


def sound(findings: Sequence[Claim], passages: Sequence[Passage]) -> tuple[Claim, ...]:
    return tuple(finding for finding in findings if not fault_of(finding, passages))


def fault_of(finding: Claim, passages: Sequence[Passage]) -> str:
    read = {passage.id: passage for passage in passages}
    if unknown := [name for name in finding.passages if name not in read]:
        return f"you have read no passage with the id {', '.join(unknown)}"
    return "; ".join(check_claim(finding.text, [read[name] for name in finding.passages]).vetoes)


def nearest(findings: Sequence[Claim], about: str, most: int) -> list[Claim]:
    """Those that best match some words, and then the latest of the others."""
    if len(findings) <= most:
        return list(findings)
    best = ranking.rank([("", "", one.text) for one in findings], about, most, coverage=0)
    order = dict.fromkeys([*best, *reversed(range(len(findings)))])
    return [findings[at] for at in sorted(list(order)[:most])]
