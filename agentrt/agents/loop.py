"""The tool loop, written once: agents, sub-agents and the tasks of larger machines run on it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentrt.agents import compaction
from agentrt.agents.conversation import Conversation
from agentrt.agents.observations import Observation, canonical, observe, read_more
from agentrt.core.caching import cached_property
from agentrt.core.context import SHORTER, Context
from agentrt.core.errors import ContextOverflow, CutOff, OverBudget, UsageError
from agentrt.core.messages import Excerpt, Message, Model, Request, ToolResult, Tuning
from agentrt.core.structured import shape
from agentrt.core.text import addresses_in
from agentrt.core.tool import Tool
from agentrt.core.values import plain
from agentrt.tools.mcp import McpTools

STALE_TURNS = 3  # in a row that bring nothing new, before the loop is wound up
ENDING = "When you have finished, stop calling tools."
SETUP, CHECKING = "Setting up", "Checking"  # labels of calls that are no part of a conversation
OUT_OF_BUDGET = "its share of the budget ran out"
# Says what is wrong with an answer, or "" if nothing is.
Verifier = Callable[[Any, Context], Awaitable[str]]


@dataclass(frozen=True)
class Loop:
    tools: Sequence[Tool[..., Any]]
    instructions: str = ""
    output: Any = str
    verify: Verifier | None = None
    max_turns: int = 20
    max_rejections: int = 3
    max_tokens: int = 16_000
    model: str | Model | None = None
    tuning: Tuning = Tuning()  # noqa: RUF009 (it is frozen)
    mcp: McpTools | None = None
    reserve: tuple[float, float] = (0.0, 0.0)  # budget to leave: while working, and when answering
    watch: Callable[[Observation], None] = lambda observation: None  # in the order of the calls

    async def open(self, goal: str, ctx: Context) -> Conversation:
        remote = await ctx.task(SETUP).call(self.mcp.listing) if self.mcp else ()
        specs = [tool.spec for tool in self.tools] + [tool.spec for tool in remote]
        if remote or not all(map(_gives_excerpts, self.tools)):
            specs.append(read_more.spec)
        names = [spec.name for spec in specs]
        if len(set(names)) < len(names):
            raise UsageError(f"Two tools are called {max(names, key=names.count)}.")
        ending = "" if self.output is str else f"{ENDING} {shape(self.output).instruction}"
        return Conversation(
            goal,
            system=f"{self.instructions}\n\n{ending}".strip(),
            tools=tuple(specs),
            remote=remote,
            messages=(Message("user", goal),),
            window=ctx.settings.context_window,
            # The run's goal, not this loop's: a sub-agent's goal was written by a model.
            openable=tuple(
                dict.fromkeys(map(canonical, addresses_in(f"{ctx.goal} {self.instructions}")))
            ),
        )

    async def finish(self, c: Conversation, ctx: Context) -> Conversation:
        """Take turns until there is an answer. Its `problem` says if it never passed."""
        while not c.finished:
            c = await self.turn(c, ctx)
        return c

    async def turn(self, c: Conversation, ctx: Context) -> Conversation:
        if not c.cut_short and c.turns >= self.max_turns:
            c = _wind_up(c, f"it reached the limit of {self.max_turns} turns")
        elif not c.cut_short and c.stale >= STALE_TURNS:
            c = _wind_up(c, "it kept repeating the same calls")
        final = c.answer_now or bool(c.cut_short)
        reserve = self.reserve[final]
        full = compaction.is_full(c)
        try:
            if full:
                c = await compaction.compact(
                    c, ctx, model=self.model, reserve_fraction=reserve, tuning=self.tuning
                )
            schema = "" if self.output is str else shape(self.output).schema
            request = Request(
                c.messages, c.system, c.tools, schema, final, self.max_tokens, self.tuning
            )
            reply, call = await ctx.reply(request, model=self.model, reserve_fraction=reserve)
        except ContextOverflow:
            if full or len(c.messages) <= 2:
                raise
            # The window is smaller than was thought, so the next turn finds it full.
            return replace(
                c, window=min(c.tokens, compaction.window(c)) * 3 // 4 + 1, tokens=c.tokens + 1
            )
        except CutOff as error:
            window = min(filter(None, (c.window, error.window)), default=0)
            return self._reject(replace(c, window=window), SHORTER, c.answer_now)
        except OverBudget:
            if final:
                raise
            return _wind_up(c, OUT_OF_BUDGET)
        if len(c.messages) <= 2 and c.messages[c.opening].files:
            c = replace(c, least_tokens=reply.usage.input_tokens)
        c = replace(
            c,
            messages=(*c.messages, reply.message),
            turns=c.turns + 1,
            tokens=reply.usage.input_tokens + reply.usage.output_tokens
            or c.tokens + reply.message.size // 3,
            window=min(filter(None, (c.window, reply.window)), default=0),
            answer_now=False,
        )
        if not reply.message.calls:
            return await self._judge(c, reply.message.text, ctx)
        if not final:
            return await observe(c, reply.message.calls, self._offered(c), ctx, self.watch, call)
        refused = tuple(
            ToolResult(use.id, "Not run: no more tools.", True) for use in reply.message.calls
        )
        return self._reject(
            replace(c, messages=(*c.messages, Message("user", results=refused))),
            "You called a tool instead of answering.",
            True,
        )

    async def _judge(self, c: Conversation, text: str, ctx: Context) -> Conversation:
        if not text.strip():
            return self._reject(c, "It was empty.", False)
        try:
            answer = text if self.output is str else shape(self.output).parse(text)
        except ValueError as error:
            return self._reject(c, f"It is not JSON that fits the schema: {error}.", True)
        c = replace(c, output=plain(answer))
        problem = await self.verify(answer, ctx) if self.verify else ""
        return self._reject(c, problem, False) if problem else replace(c, finished=True, problem="")

    def _reject(self, c: Conversation, problem: str, answer_now: bool) -> Conversation:
        return c.told(
            f"Your answer was not accepted. {problem}\n\nPut that right, and answer again.",
            problem=problem,
            rejections=c.rejections + 1,
            finished=c.rejections >= self.max_rejections,
            answer_now=answer_now,
        )

    @cached_property
    def _local(self) -> dict[str, Tool[..., Any]]:
        return {tool.name: tool for tool in (*self.tools, read_more)}

    def _offered(self, c: Conversation) -> dict[str, Tool[..., Any]]:
        remote = {tool.spec.name: self.mcp.tool(tool) for tool in c.remote} if self.mcp else {}
        available = remote | self._local
        return {spec.name: available[spec.name] for spec in c.tools if spec.name in available}


def _gives_excerpts(tool: Tool[..., Any]) -> bool:
    return isinstance(tool.returns, type) and issubclass(tool.returns, Excerpt)


def _wind_up(c: Conversation, reason: str) -> Conversation:
    return c.told(
        f"This work has to end here, because {reason}. No more tools can be used. Give the best "
        "answer that you can from what you have, and be plain about what is unfinished.",
        cut_short=reason,
    )
