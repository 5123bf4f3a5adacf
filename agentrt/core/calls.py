"""The things a phase can ask of the outside, as data, and the outcome it gets back."""

import json
from collections.abc import Awaitable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from agentrt.core.classes import as_sent
from agentrt.core.messages import Model, Request
from agentrt.core.tool import Tool
from agentrt.core.values import as_declared

Output = TypeVar("Output", covariant=True)


@dataclass(frozen=True)
class Outcome:
    """How a call ended. `value` is plain JSON, so it is the same live and after a resume."""

    value: Any = None
    error: str | None = None
    denied: bool = False
    call: str = ""
    # Why it failed: rejected (by the provider), not_run, no_effect, timeout, given_up or cancelled.
    reason: str = ""
    edited: str = ""  # the arguments that its approver changed, as JSON


@dataclass(frozen=True, kw_only=True)
class Call:
    kind: ClassVar[str]
    task: str = ""  # a label for people; it is no part of the call's identity
    by_model: bool = False  # a model asked for it and will read its outcome, so that is masked

    @property
    def name(self) -> str:
        return self.kind

    @property
    def idempotent(self) -> bool:
        return True

    @property
    def is_harmless(self) -> bool:
        """A charge under an idempotency key may be retried, but not dropped or made anew."""
        return self.idempotent

    @property
    def payload(self) -> object:
        """What is asked. Its digest tells whether a recorded call is still the same call.

        Each kind writes this out, so that a field added later cannot change a stored digest.
        """
        raise NotImplementedError

    @property
    def identity(self) -> str:
        """In place of a digest, if the payload may differ at a resume. It begins with `=`."""
        return ""

    def is_answered_by(self, digest: str, request: Any) -> bool:
        """Say whether a call with an `identity` may take the outcome of a record with another."""
        return False

    def __await__(self) -> Generator["Call", Outcome, Outcome]:
        return (yield self)


@dataclass(frozen=True)
class ModelCall(Call):
    kind = "model"
    request: Request
    model: str | Model | None = None
    reserve_fraction: float = 0.0  # of the ceilings, to leave unspent

    @property
    def payload(self) -> object:
        # The model's name is left out, so a resume with another keeps what is already paid for.
        return self.request


@dataclass(frozen=True)
class ToolCall(Call):
    kind = "tool"
    tool: Tool[..., Any]
    arguments: dict[str, Any]
    asked: dict[str, Any] | None = None  # the arguments, without defaults that were made up
    delegation: str = ""  # as in `Context`
    spellings: tuple[Any, ...] = ()  # other arguments that ask for the same effect
    after_timeout: bool = False  # it is asked for in an `except TimeoutError`
    approved: bool = False  # a person has just approved it through a framework's own approval

    @property
    def name(self) -> str:
        return self.tool.name

    @property
    def idempotent(self) -> bool:
        return self.tool.idempotent

    @property
    def is_harmless(self) -> bool:
        return not self.tool.has_effects

    @property
    def payload(self) -> object:
        return self.arguments if self.asked is None else self.asked


@dataclass(frozen=True)
class Question(Call):
    kind = "ask"
    question: str
    proposal: str | None = None
    timeout: float | None = None

    @property
    def payload(self) -> object:
        return {"question": self.question, "proposal": self.proposal}


@dataclass(frozen=True)
class Receive(Call):
    kind = "receive"
    topic: str
    type: Any = Any
    timeout: float | None = None

    @property
    def payload(self) -> object:
        return {"topic": self.topic}

    def typed(self, message: Any) -> Any:
        """A stored message in the wanted type. Raises if it does not fit."""
        try:
            return as_sent(self.type, message)
        except ValueError:
            if isinstance(message, str):  # as JSON is when it comes from the command line
                with suppress(json.JSONDecodeError, RecursionError):
                    return as_declared(self.type, json.loads(message))
            raise


class Runnable(Protocol[Output]):
    """A `Definition`, as far as a call needs to know one."""

    name: str

    @property
    def output_type(self) -> Any: ...

    def restore(self, output: Any, final_state: Any) -> Output: ...


@dataclass(frozen=True)
class ChildCall(Call):
    kind = "run"
    machine: Runnable[Any]
    goal: Any
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def idempotent(self) -> bool:
        return False

    @property
    def payload(self) -> object:
        return {"agent": self.machine.name, "goal": self.goal}


@dataclass(frozen=True)
class Earlier:
    """What an earlier run of the thread left, as plain data with credentials masked."""

    id: str
    agent: str
    goal: str
    status: str  # done or cancelled
    output: Any
    state: dict[str, Any]  # at its last checkpoint
    steps: int
    # These are empty unless it was cancelled.
    calls: list[dict[str, Any]]  # its latest, each with its `step`, `task` and a line of `text`
    unread: list[Any]  # messages with no topic


@dataclass(frozen=True)
class Recall(Call):
    kind = "earlier"

    @property
    def payload(self) -> object:
        return {}


@dataclass(frozen=True)
class Winner(Call):
    """Records which branch of a `Race` ended first. In a replay, another may seem to."""

    kind = "first"
    branch: int

    @property
    def payload(self) -> object:
        return {}


@dataclass(frozen=True)
class Now(Call):
    kind = "now"

    @property
    def payload(self) -> object:
        return {}


@dataclass(frozen=True)
class Draw(Call):
    """Its result is 128 random bits, as hex digits."""

    kind = "random"

    @property
    def payload(self) -> object:
        return {}


@dataclass(frozen=True)
class Sleep(Call):
    kind = "sleep"
    seconds: float

    @property
    def payload(self) -> object:
        return {"seconds": self.seconds}


@dataclass(frozen=True)
class Timer(Sleep):
    """One of asyncio's. Its result is its length."""

    is_timeout: bool = False  # so that it only limits some other wait

    @property
    def identity(self) -> str:
        """Libraries add jitter to a sleep, while a longer timeout is how a failed run is mended."""
        return "" if self.is_timeout else "=sleep"


@dataclass(frozen=True)
class Halt(Call):
    kind = "halt"
    reason: str

    @property
    def payload(self) -> object:
        return {"reason": self.reason}


@dataclass(frozen=True)
class Note:
    """An event to record with the step. It takes no id, so later calls keep theirs."""

    kind: Literal["notice", "failed", "delegated"]
    text: str
    call: str = ""

    def __await__(self) -> Generator["Note", None, None]:
        yield self


@dataclass(frozen=True)
class Orphaned:
    """Tells the ledger that a sub-agent made this call, for this task, and then failed."""

    call: str
    task: str

    def __await__(self) -> Generator["Orphaned", None, None]:
        yield self


@dataclass(frozen=True)
class Gather:
    branches: tuple[Awaitable[Any], ...]

    def __await__(self) -> Generator["Gather", tuple[Any, ...], tuple[Any, ...]]:
        return (yield self)


@dataclass(frozen=True)
class Race(Gather):
    """It gives the position and the value of the branch that ends first, and cancels the others."""
