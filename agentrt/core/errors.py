"""Every error that agentrt raises on purpose. Their messages are written for people.

A message names a setting as `name=`, and the next thing to do through `action`. Both are Python as
they stand, and both can be found again in a stored message, so the command line shows its own form.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class AgentrtError(Exception):
    """Something went wrong that one clear line can explain."""


class UsageError(AgentrtError):
    """The request itself is wrong: an empty goal, an unknown run, a missing folder."""


class StoreError(AgentrtError):
    """The database could not be read or written. What it already holds is intact."""


class NotOwner(AgentrtError):
    """Another process holds the run. `run_id` is set if there is nothing to do but watch it."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class ChangedCode(AgentrtError):
    """Today's code cannot continue what earlier code stored."""


class MissingSecret(AgentrtError):
    """Stored text held a credential that this process does not know."""


class Outage(AgentrtError):
    """A service could not answer. This is never recorded as the result of a call.

    A `transient` outage is retried; any other stops the run resumably. `billed` says whether the
    provider may have charged for the attempt. Raised by a tool, it promises that nothing was done.
    """

    def __init__(
        self, message: str, *, transient: bool = False, retry_after: float = 0, billed: bool = True
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after
        self.billed = billed


class RateLimited(Outage):
    """The provider asks for fewer requests. All calls to it wait, and none uses up an attempt."""


class Adjusted(Outage):
    """The server refused an optional part of the request. The next one goes without it, at once."""

    def __init__(self, message: str, *, billed: bool = False) -> None:
        super().__init__(message, billed=billed)


class TooManyTokens(Adjusted):
    """The model cannot write as much as was allowed for: ever, or else after this prompt."""

    def __init__(self, message: str, *, lasting: bool, billed: bool) -> None:
        super().__init__(message, billed=billed)
        self.lasting = lasting


class Rejected(Outage):
    """The provider will not take what this one request holds. That is the call's own failure."""


class InDoubt(AgentrtError):
    """Raised by a tool that cannot tell whether its side effect happened."""


class CallError(AgentrtError):
    """A call ended badly, and the phase that made it may catch that.

    If nothing catches it the run stops, and the outcomes in `calls` are withdrawn so that a resume
    does not just meet the same failure again.
    """

    def __init__(self, message: str, *calls: str) -> None:
        super().__init__(message)
        self.calls = list(calls)


class ToolError(CallError):
    """A tool failed. A tool raises this to give the model its own wording."""


class Denied(CallError):
    """A person said no. The message is their reason."""


class TimedOut(CallError, TimeoutError):
    """A deadline passed before the message, the answer or the approval came."""


class ChildError(CallError):
    """A child run failed, or was cancelled by itself."""


class Cancelled(BaseException):
    """Raised at a phase's call when its run is cancelled, or its branch has lost a `ctx.first`.

    The calls that follow it are made as usual, so a `finally` can undo what was done. It is no
    `Exception`, so that code which retries after any failure does not go on working.
    """


class ModelError(CallError):
    """The model refused, or gave no usable reply."""


class Unusable(ModelError):
    """The model tried, but each reply was invalid or cut off."""


class CutOff(Unusable):
    """The reply was cut off, and no more room can be had. `window` is the model's, if known."""

    def __init__(self, message: str, call: str, window: int) -> None:
        super().__init__(message, call)
        self.window = window


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class OverBudget(CallError):
    """A call would have spent the `reserve_fraction` that it was told to leave."""


def direct_causes(error: BaseException) -> list[BaseException]:
    """Those that it wraps, or was raised while handling."""
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    inner = (error.__cause__, error.__context__, *grouped, *error.args)
    return [one for one in inner if isinstance(one, BaseException)]


def causes(
    error: BaseException, of: Callable[[BaseException], Iterable[BaseException]] = direct_causes
) -> list[BaseException]:
    """The error, and every one behind it."""
    found, seen = [error], {id(error)}
    for one in found:
        for inner in of(one):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found


def describe(error: BaseException) -> str:
    """One line for a person or a model. Our own errors need no class name."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentrtError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def action(run_id: str, method: str, *arguments: object, **named: object) -> str:
    """A call of one of `Run`'s methods, for a message to recommend."""
    given = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in named.items())]
    return f"`open_run({run_id!r}).{method}({', '.join(given)})`"


@contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Around the import of something that an extra installs."""
    try:
        yield
    except ImportError:
        raise UsageError(
            f"{feature} needs the '{extra}' extra. In your agentrt checkout, run: "
            f"pip install '.[{extra}]'"
        ) from None
