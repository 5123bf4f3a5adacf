"""The one place where anything is tried again. The SDKs' own retries are off."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential_jitter,
)

from agentrt.core.errors import Outage

T = TypeVar("T")
ATTEMPTS = 6
LONGEST_WAIT = 120  # seconds; asked to wait longer, the run stops and can be resumed later
backoff = wait_exponential_jitter(multiplier=0.5, max=20, jitter=0.5)


def transient(error: BaseException) -> bool:
    return isinstance(error, Outage) and error.transient and error.retry_after <= LONGEST_WAIT


async def retrying(
    attempt: Callable[[], Awaitable[T]],
    worth_it: Callable[[BaseException], bool],
    announce: Callable[[BaseException, float], None] = lambda error, seconds: None,
    attempts: int = ATTEMPTS,
) -> T:
    # Setting tenacity up costs a good part of a whole step, so it only meets calls that failed.
    try:
        return await attempt()
    except Exception as error:
        first = error
    return await _retry(first, attempt, worth_it, announce, attempts)


async def _retry(
    first: Exception,
    attempt: Callable[[], Awaitable[T]],
    worth_it: Callable[[BaseException], bool],
    announce: Callable[[BaseException, float], None],
    attempts: int,
) -> T:
    failures = [first]

    async def again() -> T:
        if failures:
            raise failures.pop()
        return await attempt()

    def error_of(state: RetryCallState) -> BaseException:
        assert state.outcome
        return state.outcome.exception() or BaseException()

    return await AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and worth_it(error)),
        stop=stop_after_attempt(attempts),
        wait=lambda state: getattr(error_of(state), "retry_after", 0) or backoff(state),
        before_sleep=lambda state: announce(error_of(state), state.upcoming_sleep),
        reraise=True,
    )(again)
