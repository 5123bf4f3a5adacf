"""A user's agents, for tests that need another process to load them.

Effects are lines in the file `ledger`. After its effect, a tool hangs while `hold-NAME` exists.
"""

import os
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from agentrt import DONE, Agent, Machine, ToolContext, tool
from agentrt.testing import ScriptedModel, use
from agentrt.threads import stop_signals


def ledger():
    return Path("ledger").read_text().splitlines() if Path("ledger").exists() else []


def act(name, line):
    with open("ledger", "a") as file:
        file.write(f"{line}\n")
    while Path(f"hold-{name}").exists():
        if stop_signals.get():
            Path("signalled").touch()
        time.sleep(0.02)
    return f"did {line}"


@tool
def email(to: str) -> str:
    """Send an e-mail."""
    return act(to, f"email {to}")


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return act(order, f"refund {order}")


@tool(idempotent=True)
def charge(context: ToolContext) -> str:
    """Charge a card, through a service that knows the key."""
    return act("charge", f"charge {context.idempotency_key}")


def shipped(order: str) -> str | None:
    return f"did ship {order}" if f"ship {order}" in ledger() else None


@tool(recover=shipped, settles_in=0.2)
def ship(order: str) -> str:
    """Ship an order."""
    while Path("hold-before-ship").exists():
        Path("shipping").touch()
        time.sleep(0.02)
    return act("ship", f"ship {order}")


def scripted(*turns):
    """A model that makes these calls, and then answers with every result it has seen."""

    def script(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        results = [result.text for message in request.messages for result in message.results]
        return turns[turn] if turn < len(turns) else " | ".join(results)

    return ScriptedModel(script)


TOOLS = [email, refund, charge, ship]
mailer = Agent(TOOLS, model=scripted([use(email, to=name) for name in "abc"]))
charger = Agent(TOOLS, model=scripted(use(charge)))
shipper = Agent(TOOLS, model=scripted(use(ship, order="7")))
refunder = Agent(TOOLS, model=scripted(use(email, to="a"), use(refund, order="7")))
rounds = Agent(
    TOOLS,
    model=scripted(
        *([use(email, to=n), use(refund, order=f"{n}y"), use(refund, order=f"{n}n")] for n in "123")
    ),
)
clerk = Agent(TOOLS)


@dataclass(frozen=True)
class Nap:
    seconds: str
    output: str = ""


async def napping(state, ctx):
    await ctx.call(email, to="before")
    await ctx.sleep(float(state.seconds))
    return DONE, replace(state, output=await ctx.call(email, to="after"))


napper = Machine(Nap, {napping: [DONE]})


@tool(idempotent=True)
def explode() -> None:
    """Take the process down, as running out of memory would."""
    act("", "explode")
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)


async def exploding(state, ctx):
    await ctx.call(explode)
    return DONE, state


@tool(idempotent=True)
def ponder(seconds: float) -> str:
    time.sleep(seconds)
    return "pondered"


async def pondering(state, ctx):
    return DONE, replace(state, output=await ctx.call(ponder, seconds=float(state.seconds)))


bomb = Machine(Nap, {exploding: [DONE]}, name="bomb")
ponderer = Machine(Nap, {pondering: [DONE]}, name="ponderer")
