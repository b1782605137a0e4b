"""How long sleeps, polls and retries wait."""

import math

from headrace_core.flow import checks
from headrace_core.flow.graph import Poll, RetrySpec

USUAL_RETRY = RetrySpec(attempts=3, initial=0.2, factor=2.0, max_delay=300.0, jitter=0.0)
"""What `Retry()` means."""


def wake_time(value: object, until: bool, now: float) -> float:
    if not until:
        return now + checks.seconds("duration", value, zero=True, code="invalid_deadline")
    return checks.moment("until", value).timestamp()


def poll_wait(poll: Poll, attempt: int) -> float:
    """The wait after an attempt, counted from 1."""
    if not isinstance(poll.backoff, str):
        return _grown(poll.every, poll.backoff, attempt - 1)
    if poll.backoff == "exponential":
        return _grown(poll.every, 2, attempt - 1)
    return poll.every * (attempt if poll.backoff == "linear" else 1)


def retry_wait(policy: RetrySpec, attempt: int, chance: float) -> float:
    """The wait after an attempt, counted from 1. `chance` is from 0 to 1."""
    return min(_grown(policy.initial, policy.factor, attempt - 1), policy.max_delay) * (1 - policy.jitter * chance)


def _grown(first: float, factor: float, times: int) -> float:
    try:
        return first * math.pow(factor, times)
    except OverflowError:
        return math.inf if first else 0
