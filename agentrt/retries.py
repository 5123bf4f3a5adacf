"""The one policy for trying anything again. The SDKs' own retries are off."""

from collections.abc import Callable
from typing import Any

from tenacity import RetryCallState, retry_if_exception, wait_exponential_jitter

from agentrt.core.errors import Outage, RateLimited

ATTEMPTS = 6
LONGEST_WAIT = 120  # seconds; asked to wait longer, the run stops and can be resumed later
backoff = wait_exponential_jitter(multiplier=0.5, max=20, jitter=0.5)


def transient(error: BaseException) -> bool:
    return isinstance(error, Outage) and error.transient and error.retry_after <= LONGEST_WAIT


def policy(worth_it: Callable[[BaseException], bool], attempts: int) -> dict[str, Any]:
    """The arguments of tenacity's `Retrying` or `AsyncRetrying`."""
    failures = 0

    def stop(state: RetryCallState) -> bool:
        nonlocal failures
        failures += not isinstance(last_error(state), RateLimited)
        return failures >= attempts

    return {
        "retry": retry_if_exception(worth_it),
        "stop": stop,
        "wait": lambda state: getattr(last_error(state), "retry_after", 0) or backoff(state),
        "reraise": True,
    }


def last_error(state: RetryCallState) -> BaseException:
    assert state.outcome
    return state.outcome.exception() or BaseException()
