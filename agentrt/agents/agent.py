"""`Agent`: the tool loop as a machine of one phase, so that every turn is a checkpoint."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any

from agentrt.agents.conversation import Conversation
from agentrt.agents.delegation import delegated
from agentrt.agents.loop import ENDING, Loop
from agentrt.agents.observations import as_text, read_more
from agentrt.core import secrets
from agentrt.core.context import Context
from agentrt.core.errors import ToolError, UsageError, describe
from agentrt.core.graph import DONE
from agentrt.core.messages import Model
from agentrt.core.settings import RESEARCH_ONLY, Settings
from agentrt.core.structured import shape
from agentrt.core.tool import Tool, tool
from agentrt.runtime.machine import Machine
from agentrt.runtime.options import Setup
from agentrt.runtime.snapshot import Snapshot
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
    temperature, extra_body, headers: added to its model's requests.
    """

    unused_settings: tuple[str, ...] = (*RESEARCH_ONLY, "shell")
    default_name = "agent"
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
        name: str = "",
        description: str = "",
        temperature: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        async def turn(state: Conversation, ctx: Context) -> tuple[Any, Conversation]:
            state = await self._turn(state, ctx)
            return DONE if state.finished else turn, state

        super().__init__(
            Conversation,
            {turn: [turn, DONE]},
            max_steps=sys.maxsize,
            name=name,
            model=model,
            temperature=temperature,
            extra_body=extra_body,
            headers=headers,
        )
        if isinstance(tools, str):
            raise UsageError("An Agent's first argument is its tools. Write: instructions=...")
        if not isinstance(instructions, str):
            raise UsageError(f"An Agent's instructions are text, not {instructions!r}.")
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
            settings = replace(ctx.settings, check="", mcp="")
            asked = sha256(json.dumps([name or self.name, task]).encode()).hexdigest()[:12]
            ctx = replace(ctx, settings=settings, delegation=asked)
            loop = replace(self.loop(ctx.settings), model=self.model, tuning=self.tuning)
            ended = await delegated(loop, partial(self.open, loop, task), ctx)
            if loop.output is not str:
                return shape(loop.output).parse(ended.messages[-1].text)
            return ended.output + (
                f"\n\n[Cut short: {ended.cut_short}.]" if ended.cut_short else ""
            )

        about = description or self.description or f"Hand a task to the {self.name} agent."
        hint = "It sees nothing of this conversation, so put all it needs in the task."
        tools, local = self.loop(Settings()).tools, not self._servers
        return Tool(
            delegate,
            name or self.name,
            f"{about} {hint}",
            idempotent=local and not any(tool.has_effects for tool in tools),
            repeats=local and all(tool.repeats or tool.reads for tool in tools),
            inline=True,
        )

    def loop(self, settings: Settings) -> Loop:
        servers = [*self._servers, *([Mcp(settings.mcp)] if settings.mcp else [])]
        return (
            replace(self._base, mcp=McpTools(servers, alone=not self.tools))
            if servers
            else self._base
        )

    async def open(self, loop: Loop, goal: str, ctx: Context) -> Conversation:
        return await loop.open(goal, ctx)

    def result(self, state: Conversation) -> dict[str, Any]:
        return {"output": state.output, "cut_short": state.cut_short}

    def restore(self, output: Any, run: Snapshot) -> Any:
        """Parsed again from the model's own words, since not every type reads what it writes."""
        if self._base.output is not str:
            with suppress(ValueError):  # the type has changed since
                return shape(self._base.output).parse(run.true_state()["messages"][-1]["text"])
        return output

    def is_like(self, run: Snapshot) -> bool:
        if not (request := _first_request(run)):
            return True
        instructions = secrets.mask(self._base.instructions).strip()
        begun_with = request["system"].partition(ENDING)[0].strip()
        return begun_with == instructions and _own_tools(request) == {
            t.name for t in self.tools if "__" not in t.name
        }

    def could_have_become(self, run: Snapshot) -> bool:
        before = _own_tools(request) if (request := _first_request(run)) else set()
        return not (before and self.tools) or any(tool.name in before for tool in self.tools)

    def needs_model(self, settings: Settings) -> bool:
        return True

    async def prepare(self, setup: Setup) -> Setup:
        if servers := self.loop(setup.settings).mcp:
            servers.load()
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


def _first_request(run: Snapshot) -> dict[str, Any] | None:
    calls = run.store.calls(run.record, 1, 1)
    return next((run.values.unpack(call.request) for call in calls if call.kind == "model"), None)


def _own_tools(request: dict[str, Any]) -> set[str]:
    """Without those that the loop or an MCP server added."""
    names = {tool["name"] for tool in request["tools"]} - {read_more.name}
    return {name for name in names if "__" not in name}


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

    return tool(check, name="verify", idempotent=True, takes_markers=True)
