"""`Agent`: the tool loop as a machine of one phase, so that every turn is a checkpoint."""

import json
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, cast

from typing_extensions import TypeForm, TypeVar

from agentrt.agents.checks import run_check, verifier
from agentrt.agents.conversation import Conversation, without_research
from agentrt.agents.delegation import delegated
from agentrt.agents.instructions import instructor
from agentrt.agents.loop import CHECKING, ENDING, SETUP, Loop
from agentrt.agents.observations import as_text, canonical, read_more, said_in
from agentrt.agents.settings import AgentSettings
from agentrt.agents.threads import continued
from agentrt.core import secrets
from agentrt.core.context import Context
from agentrt.core.definition import DONE, Origin
from agentrt.core.errors import UsageError
from agentrt.core.messages import Model
from agentrt.core.settings import Settings
from agentrt.core.structured import shape
from agentrt.core.text import addresses_in
from agentrt.core.tool import Tool, tool
from agentrt.core.values import as_declared, plain
from agentrt.machine import Machine
from agentrt.tools.mcp import Mcp, McpTools

Output = TypeVar("Output", default=str)


class Agent(Machine[Conversation, Output]):
    """A model that calls tools until it has an answer.

    tools: tools, plain functions, other agents, and `Mcp` servers.
    instructions: text, or a function that makes it for each run, from its `deps` if it takes them.
    output: the answer's type. Anything but `str` is asked for as JSON, and validated.
    verify: takes the answer; returns None or True to accept it, and otherwise says what is wrong.
    max_turns: after these, one last turn without tools.
    max_rejections: how often an answer is sent back before the run fails.
    name, description: how it is listed, and what another agent is told about it.
    temperature, extra_body, headers: added to its model's requests.
    deps: for runs that were given none, or a function that makes them from a run's tags.
    """

    settings: type[AgentSettings] = AgentSettings
    default_name = "agent"
    cleans_up, listens, is_built_in = False, True, True
    works_in_scratch_folder = False

    def __init__(
        self,
        tools: Sequence["Tool[..., Any] | Callable[..., Any] | Agent[Any] | Mcp"] = (),
        instructions: str | Callable[..., str | Awaitable[str]] = "",
        *,
        output: "TypeForm[Output]" = str,  # type: ignore[assignment]
        verify: Callable[[Output], Any] | None = None,
        max_turns: int = 20,
        max_rejections: int = 3,
        max_tokens: int = 16_000,
        model: str | Model | None = None,
        name: str = "",
        description: str = "",
        temperature: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        deps: Any = None,
    ) -> None:
        async def turn(state: Conversation, ctx: Context) -> tuple[Any, Conversation]:
            state = await self._turn(state, ctx)
            return DONE if state.finished else turn, state

        super().__init__(
            Conversation,
            {turn: [turn, DONE]},
            max_steps=sys.maxsize,
            migrate=without_research,
            name=name,
            model=model,
            temperature=temperature,
            extra_body=extra_body,
            headers=headers,
            deps=deps,
        )
        if isinstance(tools, str):
            raise UsageError("An Agent's first argument is its tools. Write: instructions=...")
        if not (isinstance(instructions, str) or callable(instructions)):
            raise UsageError(
                f"An Agent's instructions are text or a function, not {instructions!r}."
            )
        self._instruct = None if isinstance(instructions, str) else instructor(instructions)
        self.description = description
        self.tools = [_as_tool(item) for item in tools if not isinstance(item, Mcp)]
        self._servers = [item for item in tools if isinstance(item, Mcp)]
        helpers = (item for item in tools if isinstance(item, Agent))
        parts = (*self.tools, *helpers, self._instruct)
        self.needs_deps = any(part and part.needs_deps for part in parts)
        self._verify = verifier(verify) if verify else None
        self._base = Loop(
            self.tools,
            instructions if isinstance(instructions, str) else "",
            output,
            self._verify_answer,
            max_turns,
            max_rejections,
            max_tokens,
        )

    def as_tool(self, name: str = "", description: str = "") -> Tool[..., Any]:
        """This agent as a tool. Its calls and its cost belong to the run that uses it."""

        async def delegate(ctx: Context, task: str) -> Any:
            # The run's check and servers are for the agent that the user started.
            settings = replace(self.settings.of(ctx.settings), check="", mcp="")
            asked = sha256(json.dumps([name or self.name, task]).encode()).hexdigest()[:12]
            ctx = replace(ctx, settings=settings, delegation=asked, follows=False)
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
            repeats=local and all(tool.may_repeat or tool.reads for tool in tools),
            inline=True,
        )

    def loop(self, settings: Settings) -> Loop:
        named = AgentSettings.of(settings).mcp
        if servers := [*self._servers, *([Mcp(named)] if named else [])]:
            return replace(self._base, mcp=McpTools(servers, alone=not self.tools))
        return self._base

    async def open(self, loop: Loop, goal: str, ctx: Context) -> Conversation:
        if self._instruct:
            loop = replace(loop, instructions=await ctx.task(SETUP).call(self._instruct))
        return await loop.open(goal, ctx)

    def hear(self, state: Conversation, messages: Sequence[Any]) -> Conversation:
        return replace(state, heard=(*state.heard, *said_in(messages)))

    def result(self, state: Conversation) -> dict[str, Any]:
        return {"output": state.output, "cut_short": state.cut_short}

    @property
    def output_type(self) -> Any:
        return self._base.output

    def restore(self, output: Any, final_state: Callable[[], Conversation]) -> Output:
        """Parsed again from the model's own words, since not every type reads what it writes."""
        if self._base.output is not str:
            with suppress(ValueError):  # the type has changed since
                parsed = shape(self._base.output).parse(final_state().messages[-1].text)
                with suppress(ValueError):  # a default may have made up another value this time
                    if plain(parsed) != output:
                        kept = as_declared(self.output_type, output)
                        if output == plain(kept):
                            return cast(Output, kept)
                output = parsed
        return cast(Output, output)

    def is_like(self, origin: Origin) -> bool:
        if not (request := origin.request):
            return True
        instructions = secrets.mask(self._base.instructions).strip()
        begun_with = request["system"].partition(ENDING)[0].strip()
        return (bool(self._instruct) or begun_with == instructions) and _own_tools(request) == {
            t.name for t in self.tools if "__" not in t.name
        }

    def could_have_become(self, origin: Origin) -> bool:
        before = _own_tools(origin.request) if origin.request else set()
        return not (before and self.tools) or any(tool.name in before for tool in self.tools)

    def needs_model(self, settings: Settings) -> bool:
        return True

    def check(self, settings: Settings) -> None:
        if servers := self.loop(settings).mcp:
            servers.load()
        super().check(settings)

    async def _turn(self, state: Conversation, ctx: Context) -> Conversation:
        loop = self.loop(ctx.settings)
        heard = state.heard
        if not state.messages:
            state = await self._begin(loop, state, ctx)
        if heard:
            # After that, a call that is made again may well be meant, so it is no stutter.
            addresses = map(canonical, addresses_in(" ".join(heard)))
            openable = tuple(dict.fromkeys((*state.openable, *addresses)))
            state = replace(state, heard=(), last_effects=(), openable=openable)
            state = state.afresh("\n\n".join(heard))
        elif state.finished:  # all that it was sent was empty
            return state
        state = await loop.turn(state, ctx)
        if state.finished and state.problem:
            await ctx.halt(
                f"No answer passed in {state.rejections} attempts. The last: {state.problem}"
            )
            return state.afresh("You have been given more turns, and may use tools again.")
        return state

    async def _begin(self, loop: Loop, state: Conversation, ctx: Context) -> Conversation:
        earlier = await ctx.earlier()
        opened = await self.open(loop, state.goal, ctx)
        if state.files:
            opened = replace(opened, messages=(replace(opened.messages[0], files=state.files),))
        return continued(opened, earlier) if earlier else opened

    async def _verify_answer(self, answer: Any, ctx: Context) -> str:
        ctx = ctx.task(CHECKING)
        problem = await ctx.call(self._verify, answer=answer) if self._verify else ""
        if not problem and AgentSettings.of(ctx.settings).check:
            problem = await ctx.call(
                run_check, answer=as_text(answer), in_workspace=self.works_in_scratch_folder
            )
        return str(problem)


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
