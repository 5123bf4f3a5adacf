"""Sorts the errors of the anthropic and openai SDKs, which have the same shape."""

import json
import re
import time
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from agentrt.core.budget import SHORTEST_REPLY
from agentrt.core.errors import Outage, RateLimited, Rejected, TooManyTokens, causes, describe
from agentrt.core.messages import Message, Reply
from agentrt.core.text import one_line

MAY_BE_BILLED = (408, 502, 504)  # a gateway gave up, but the model may have gone on
# No provider has a code for these.
_OVERFLOW = re.compile(
    r"(?i)(prompt|input) is too long|context[ _](length|size|window|limit)|request_too_large"
    r"|input token count.{0,40}exceeds"
)
_REPLY_LIMIT = re.compile(
    r"(?i)max_?(completion_|output_?)?tokens.*"
    r"(too large|maximum|at most|exceed|less than|range)"
)
# The prompt and the room asked for the reply do not fit together, as vLLM and OpenRouter say.
_TOGETHER = re.compile(r"(?i)requested \d+ output tokens|\d+ in the (completion|output)")
_NEEDS_MONEY = re.compile(r"spend_limit_reached|insufficient_quota")
# Some servers answer 400 to what would be wrong with any request: a key, a model, an option.
_ANY_REQUEST = re.compile(
    r"(?i)api[ _-]?key|authentication|credit balance|insufficient (credits|balance)|usage limit"
    r"|billing[ _](details|error|hard)|your (current )?quota|location is not supported"
    r"|organization (has|must|is)|(invalid|unknown|no such|not a valid|deprecated)\W+model"
    r"|\bmodel\b.{0,100}(not (found|exist|supported|available|loaded|support)|invalid|retired)"
    r"|model(_not_found|:)|does(n't| not) support (tools|thinking)|tool.choice|[._]effort"
    r"|effort (parameter|level)|-beta.? header"
    r"|(unsupported|unknown|unrecogni[sz]ed)[ _](parameter|request argument)"
)
_PASSING = re.compile(
    r"(?i)overloaded|api_error|rate_limit|timeout|server_error|unavailable|resource_exhausted"
    r"|throttlingException|internalServerException|modelStreamErrorException"
)


class StreamError(Exception):
    """An error that came inside a stream, and that the SDK passed on as an ordinary event."""

    def __init__(self, body: Any) -> None:
        self.body = body


def refusal_text(error: Exception, *, even_500: bool = False) -> str:
    """What the server said, if it refused the request itself. llama.cpp says 500 to a picture."""
    refused = getattr(error, "status_code", None) in (400, 404, 422, 501, *[500] * even_500)
    return str(getattr(error, "body", None) or error) if refused else ""


def overflow_or_raise(
    name: str, error: Exception, max_tokens: int, options: Iterable[str] = ()
) -> Reply:
    """A request that is too long is an answer that a phase can act on. The rest are outages.

    `options` are the fields that the user has added to every request.
    """
    status = getattr(error, "status_code", None)
    body = getattr(error, "body", None)
    if status is None and body is None:
        unsent = is_unsent(error)
        cause = one_line(describe(error.__cause__ or error), 200)
        problem = "could not be reached" if unsent else "broke off its reply"
        raise Outage(
            f"The server of {name} {problem} ({cause}).", transient=True, billed=not unsent
        ) from error
    said, detail = str(body), one_line(message_of(body) or str(error), 400)
    in_stream = status in (None, 200)  # so output may have been billed
    status = _code(body) if in_stream else status
    if status == 400 and is_about_max_tokens(detail, max_tokens):
        lasting = not (_TOGETHER.search(detail) or _OVERFLOW.search(said))
        raise TooManyTokens(f"{name}: {detail}", lasting=lasting, billed=in_stream) from error
    if status == 413 or (status in (400, None) and _OVERFLOW.search(said)):
        return Reply(Message("assistant"), "overflow", detail=detail)
    if in_stream:
        code = 500 if _PASSING.search(said) else status or 0
        problem = f"{name} failed during its reply: {detail}"
        raise Outage(problem, transient=may_pass(code, said)) from error
    if is_about_the_request(status, said) and not any(option in said for option in options):
        raise Rejected(f"{name} answered {status}: {detail}", billed=False) from error
    wait = retry_after(error.response.headers)  # type: ignore[attr-defined]
    advice = {401: " Check the API key.", 404: " Check `model=` and `base_url=`."}.get(
        status or 0, ""
    )
    if status in (400, 422):
        unwanted = json.dumps({option: None for option in options if option in said})
        if unwanted != "{}":
            advice = f" To go without it, resume with `extra_body='{unwanted}'`."
        elif re.search(r"(?i)effort|support thinking", said):
            advice = " To go without it, resume with `effort=''`."
    raise (RateLimited if status == 429 else Outage)(
        f"{name} answered {status}: {detail}{advice}"
        + (f" It asks for a wait of {wait:.0f} s." if wait >= 60 else ""),
        transient=may_pass(status or 0, said),
        retry_after=wait,
        billed=status in MAY_BE_BILLED,
    ) from error


def may_pass(status: int, said: str) -> bool:
    return (status in (408, 409, 429) or status >= 500) and not _NEEDS_MONEY.search(said)


def is_about_the_request(status: int | None, said: str) -> bool:
    """Whether the server refuses what this one holds, and would take another."""
    is_general = _ANY_REQUEST.search(said) or _NEEDS_MONEY.search(said)
    return status in (400, 413, 422) and not is_general


def is_unsent(error: Exception) -> bool:
    chain = causes(error, lambda one: filter(None, [one.__cause__]))
    return any(isinstance(one, httpx2.ConnectError | httpx2.ConnectTimeout) for one in chain)


def is_about_max_tokens(detail: str, max_tokens: int) -> bool:
    """And whether there is any use in asking for less."""
    found = _TOGETHER.search(detail) or _REPLY_LIMIT.search(detail)
    return bool(found) and max_tokens >= 2 * SHORTEST_REPLY


def message_of(body: Any) -> str:
    if isinstance(body, list) and body:  # Gemini's
        return message_of(body[0])
    if isinstance(body, dict):
        # OpenRouter's own message only says that its provider returned an error.
        raw = metadata.get("raw") if isinstance(metadata := body.get("metadata"), dict) else None
        return f"{message_of(body.get('error') or body.get('message'))} {raw or ''}".strip()
    return str(body or "")


def _code(body: Any) -> int | None:
    """The HTTP status that an error inside a stream stands for."""
    if not isinstance(body, dict):
        return None
    return int(code) if (code := str(body.get("code"))).isdecimal() else _code(body.get("error"))


def retry_after(headers: Any) -> float:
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
