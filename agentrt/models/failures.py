"""Sorts the errors of the anthropic and openai SDKs, which have the same shape."""

import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from agentrt.core.budget import SHORTEST_REPLY
from agentrt.core.errors import Outage, Rejected, TooManyTokens, describe
from agentrt.core.messages import Message, Reply
from agentrt.core.text import one_line

# No provider has a code for it.
_OVERFLOW = re.compile(
    r"(?i)(prompt|input) is too long|context[ _](length|size|window|limit)|request_too_large"
)
_REPLY_LIMIT = re.compile(
    r"(?i)max_(completion_)?tokens.*(too large|maximum|at most|exceed|less than)"
)
_NEEDS_MONEY = re.compile(r"spend_limit_reached|insufficient_quota")
# Some servers answer 400 to what would be wrong with any request: a key, a model, an option.
_ANY_REQUEST = re.compile(
    r"(?i)api[ _-]?key|authenticat|credential|credit|billing|quota|usage limit|organi[sz]ation"
    r"|location is not|(invalid|unknown|no such|not a valid|not found|deprecated)\W+model"
    r"|\bmodel\b.{0,100}(not (found|exist|supported|available|loaded|support)|invalid|retired)"
    r"|model(_not_found|:)|does(n't| not) support (tools|thinking)|tool.choice|effort"
    r"|(unsupported|unknown|unrecogni[sz]ed)[ _](parameter|request argument)"
)
_PASSING = re.compile(r"overloaded|api_error|rate_limit|timeout|server_error")


def overflow_or_raise(name: str, error: Exception, max_tokens: int) -> Reply:
    """A request that is too long is an answer that a phase can act on. The rest are outages."""
    status = getattr(error, "status_code", None)
    body = getattr(error, "body", None)
    if status is None and body is None:
        unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        cause = one_line(describe(error.__cause__ or error), 200)
        problem = "could not be reached" if unsent else "broke off its reply"
        raise Outage(
            f"The server of {name} {problem} ({cause}).", transient=True, billed=not unsent
        ) from error
    detail = one_line(_message(body) or str(error), 400)
    if status in (None, 200):  # an error inside the stream, after output may have been billed
        raise Outage(
            f"{name} failed during its reply: {detail}", transient=bool(_PASSING.search(str(body)))
        ) from error
    if status == 400 and _REPLY_LIMIT.search(detail) and max_tokens >= 2 * SHORTEST_REPLY:
        raise TooManyTokens(f"{name}: {detail}", transient=True, billed=False) from error
    if status == 413 or (status == 400 and _OVERFLOW.search(str(body))):
        return Reply(Message("assistant"), "overflow", detail=detail)
    if status in (400, 422) and not (
        _ANY_REQUEST.search(str(body)) or _NEEDS_MONEY.search(str(body))
    ):
        raise Rejected(f"{name} answered {status}: {detail}", billed=False) from error
    wait = _retry_after(error.response.headers)  # type: ignore[attr-defined]
    advice = {401: " Check the API key.", 404: " Check --model and --base-url."}.get(status, "")
    raise Outage(
        f"{name} answered {status}: {detail}{advice}"
        + (f" It asks for a wait of {wait:.0f} s." if wait >= 60 else ""),
        transient=(status in (408, 409, 429) or status >= 500)
        and not _NEEDS_MONEY.search(str(body)),
        retry_after=wait,
        billed=status in (408, 502, 504),  # a gateway gave up, but the model may have gone on
    ) from error


def _message(body: Any) -> str:
    if isinstance(body, dict):
        return _message(body.get("error") or body.get("message"))
    return str(body or "")


def _retry_after(headers: Any) -> float:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(0.0, float(milliseconds) / 1000)
        value = headers.get("retry-after", "0")
        seconds = (
            parsedate_to_datetime(value).timestamp() - time.time() if "," in value else float(value)
        )
        return max(0.0, seconds)
    except ValueError:
        return 0.0
