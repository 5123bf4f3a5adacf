"""`Agent`: the tool loop as a machine of one phase, so that every turn is a checkpoint."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from agentrt.agents.conversation import Conversation
from agentrt.agents.loop import Loop
from agentrt.agents.observations import as_text
from agentrt.core.context import Context
from agentrt.core.errors import ModelError, ToolError, UsageError, describe
from agentrt.core.graph import DONE
from agentrt.core.messages import Model
from agentrt.core.settings import RESEARCH_ONLY, Settings
from agentrt.core.structured import adapter
from agentrt.core.tool import Tool, tool
from agentrt.runtime.machine import Machine
from agentrt.runtime.options import Setup
from agentrt.threads import in_thread
from agentrt.tools.mcp import Mcp, McpTools
from agentrt.tools.shell import run_check


class Agent(Machine[Conversation]):
    """A model that calls tools until it has an answer.

    tools: tools, plain functions, other agents, and `Mcp` servers.
    output: the answer's type. Anything but `str` is asked for as JSON, and validated.
    verify: takes the answer; returns None or True to accept it, and otherwise says what is wrong.
    max_turns: after these, one last turn without tools.
    max_rejections: how often an answer is sent back before the run fails.
    name, description: how it is listed, and what another agent is told about it.
    """

    unused_settings: tuple[str, ...] = (*RESEARCH_ONLY, "shell")
    works_in_scratch_folder = False

    def __init__(
        self,
        tools: Sequence["Tool[..., Any] | Callable[..., Any] | Agent | Mcp"] = (),
        instructions: str = "",
        *,
        output: Any = str,
        verify: Callable[[Any], Any] | None = None,
        max_turns: int = 20,
        max_rejections: int = 3,
        max_tokens: int = 16_000,
        model: str | Model | None = None,
        name: str = "agent",
        description: str = "",
    ) -> None:
        async def turn(state: Conversation, ctx: Context) -> tuple[Any, Conversation]:
            state = await self._turn(state, ctx)
            return DONE if state.finished else turn, state

        super().__init__(
            Conversation, {turn: [turn, DONE]}, max_steps=sys.maxsize, name=name, model=model
        )
        if isinstance(tools, str):
            raise UsageError("An Agent's first argument is its tools. Write: instructions=...")
        self.description = description
        self.tools = [_as_tool(item) for item in tools if not isinstance(item, Mcp)]
        self._servers = [item for item in tools if isinstance(item, Mcp)]
        self._verify = _verifier(verify) if verify else None
        self._base = Loop(
            self.tools, instructions, output, self._check, max_turns, max_rejections, max_tokens
        )

    def as_tool(self, name: str = "", description: str = "") -> Tool[..., Any]:
        """This agent as a tool. Its calls and its cost belong to the run that uses it."""

        async def delegate(ctx: Context, task: str) -> Any:
            # The run's check and servers are for the agent that the user started.
            ctx = replace(ctx, settings=replace(ctx.settings, check="", mcp=""))
            loop = replace(self.loop(ctx.settings), model=self.model)
            try:
                ended = await loop.finish(await self.open(loop, task, ctx), ctx)
            except ModelError as error:
                raise ToolError(str(error), *error.calls) from None
            if ended.problem:
                raise ToolError(f"It gave no acceptable answer. {ended.problem}")
            if ended.cut_short and loop.output is str:
                return f"{ended.output}\n\n[Cut short: {ended.cut_short}.]"
            return self.restore(ended.output)

        about = description or self.description or f"Hand a task to the {self.name} agent."
        hint = "It sees nothing of this conversation, so put all it needs in the task."
        return Tool(delegate, name or self.name, f"{about} {hint}", inline=True)

    def loop(self, settings: Settings) -> Loop:
        servers = [*self._servers, *([Mcp(settings.mcp)] if settings.mcp else [])]
        return replace(self._base, mcp=McpTools(servers)) if servers else self._base

    async def open(self, loop: Loop, goal: str, ctx: Context) -> Conversation:
        return await loop.open(goal, ctx)

    def result(self, state: Conversation) -> dict[str, Any]:
        return {"output": state.output, "cut_short": state.cut_short}

    def restore(self, output: Any) -> Any:
        try:
            return adapter(self._base.output).validate_python(output, by_name=True)
        except ValidationError:  # the type has changed since
            return output

    def needs_model(self, settings: Settings) -> bool:
        return True

    async def prepare(self, setup: Setup) -> Setup:
        if servers := self.loop(setup.settings).mcp:
            servers.servers()
        return await super().prepare(setup)

    async def _turn(self, state: Conversation, ctx: Context) -> Conversation:
        loop = self.loop(ctx.settings)
        state = await loop.turn(
            state if state.messages else await self.open(loop, state.goal, ctx), ctx
        )
        if state.finished and state.problem:
            await ctx.halt(
                f"No answer passed in {state.rejections} attempts. The last: {state.problem}"
            )
            again = {
                "rejections": 0,
                "turns": 0,
                "stale": 0,
                "cut_short": "",
                "finished": False,
                "answer_now": False,
            }
            return state.told("You have been given more turns, and may use tools again.", **again)
        return state

    async def _check(self, answer: Any, _: Conversation, ctx: Context) -> str:
        problem = await ctx.call(self._verify, answer=answer) if self._verify else ""
        if not problem and ctx.settings.check:
            problem = await ctx.call(
                run_check, answer=as_text(answer), in_workspace=self.works_in_scratch_folder
            )
        return str(problem)


def _as_tool(item: Any) -> Tool[..., Any]:
    if isinstance(item, Agent):
        return item.as_tool()
    if not callable(item):
        raise UsageError(f"An Agent's tools are functions, agents or Mcp servers, not {item!r}.")
    return item if isinstance(item, Tool) else tool(item)


def _verifier(verify: Callable[[Any], Any]) -> Tool[..., Any]:
    """It may do I/O, so it is journaled like any other call."""

    async def check(answer: Any) -> str:
        try:
            verdict = await in_thread(lambda: verify(answer))
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except (AssertionError, ValueError, ToolError) as error:
            return describe(error)
        return (
            ""
            if verdict is None or verdict is True
            else "It failed verification."
            if verdict is False
            else str(verdict)
        )

    return tool(check, name="verify", idempotent=True)
