"""A support chat that survives its server: uvicorn support_chat:app

Put your own sign-in in front of it. Here the address says who the user is.
"""

import json
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse

from agentrt import Agent, Runtime, ToolContext, tool


@dataclass
class Customer:
    name: str
    bank: str = "bank.db"


@tool(approval=lambda amount: amount > 50, idempotent=True, repeats=False)
def refund(order: str, amount: float, context: ToolContext[Customer]) -> str:
    """Send money back to the customer."""
    row = context.idempotency_key, context.deps.name, order, amount
    with closing(sqlite3.connect(context.deps.bank, timeout=30)) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS refund (key PRIMARY KEY, name, item, amount)")
        bank.execute("INSERT OR IGNORE INTO refund VALUES (?, ?, ?, ?)", row)
    return f"Refunded {amount:g}."


support = Agent([refund], lambda deps: f"You help {deps.name} with their orders.", name="support")
runtime = Runtime([support], deps=lambda tags: Customer(tags["user"]))


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with runtime:  # which also carries on whatever the last server left
        yield


app = FastAPI(lifespan=lifespan)


@app.put("/chats/{user}/{message}")
async def say(user: str, message: int, text: str = Body(embed=True)):
    """The client numbers its messages, so it can send one again without harm."""
    await runtime.start(
        support, text, id=f"{user}:{message}", thread=f"chat {user}", tags={"user": user}
    )


@app.get("/chats/{user}/{message}")
def listen(user: str, message: int, last_event_id: str | None = Header(None)):
    """A browser's EventSource sends Last-Event-ID by itself when it reconnects."""
    stream = runtime.open_run(f"{user}:{message}").stream(after=last_event_id)
    events = (f"id: {e.cursor}\ndata: {json.dumps(e.to_dict())}\n\n" async for e in stream)
    return StreamingResponse(events, media_type="text/event-stream")


@app.post("/staff/{user}/{message}/approve")
def approve(user: str, message: int, arguments: dict | None = None):
    runtime.open_run(f"{user}:{message}").approve(arguments=arguments)
