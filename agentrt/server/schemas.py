"""The API's bodies, which are also its description."""

from typing import Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from agentrt.server.answering import Verdict

Status = Literal["ready", "running", "waiting", "interrupted", "failed", "cancelled", "done"]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Ceilings(_Request):
    """Each may be up to the server's own."""

    budget: float | None = Field(None, gt=0, description="Dollars.")
    token_budget: int | None = Field(None, gt=0)
    time_limit: float | None = Field(None, gt=0, description="Seconds of work.")


class _Start(Ceilings):
    agent: str
    goal: str
    id: str | None = Field(None, description="The same id and goal again is the same run.")
    thread: str | None = Field(None, description="A conversation's name, or any of its runs.")
    depth: Literal["quick", "normal", "deep"] | None = Field(None, description="For research.")
    review_plan: bool | None = Field(None, description="For research.")


class Start(_Start):
    tags: dict[str, str] | None = Field(None, description="Only staff may give these.")


class StartWithFiles(_Start):
    files: list[UploadFile] = Field(description="Pictures and PDFs.")


class Answer(_Request):
    waiting: str = Field(description="The `id` of one of the run's `waiting`.")
    verdict: Verdict = Field(
        description="approve or deny an approval; result or deny for a question; result, retry or "
        "fail for a call in doubt."
    )
    reason: str = Field("", description="For deny and fail.")
    arguments: dict[str, JsonValue] | None = Field(
        None, description="Those to change, for approve."
    )
    result: JsonValue = None


class Message(_Request):
    message: JsonValue
    topic: str = ""
    key: str | None = Field(None, description="The same topic and key again is one message.")


class Waiting(BaseModel):
    id: str = Field(description="It changes with anything that a person would be deciding on.")
    call: str
    reason: Literal["approval", "question", "in_doubt", "budget", "message", "timer", "thread"]
    tool: str
    arguments: dict[str, Any]
    detail: str
    until: float | None


class RunSummary(BaseModel):
    run_id: str
    status: Status
    phase: str
    agent: str
    goal: str
    created: float
    error: str | None
    usage: dict[str, int | float | None]
    tags: dict[str, str]
    thread: str
    waiting: list[Waiting]


class RunDetail(RunSummary):
    output: Any
    cut_short: str | None
    steps: list[dict[str, Any]]
    children: list[dict[str, Any]]
    citations: list[dict[str, Any]]
    removed: list[dict[str, Any]]
    answers: list[dict[str, Any]] = Field(description="Who said what about which call, and when.")


class RunList(BaseModel):
    runs: list[RunSummary]
    next: int | None = Field(description="The `before` of the next page, if there is one.")


class Problem(BaseModel):
    error: str
