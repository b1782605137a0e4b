"""Ties what an action submits to a `ThreadPoolExecutor` to its attempt, since a pool copies no context variables.

Otherwise a retry would repeat the starts that are made there, and the lines that are logged there would show secrets.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any

from headrace_core.context import acting_context, submitting_context
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.batches import BatchAttempt, named_item
from headrace_worker.caching.observed.exclusions import call_for_user


@cache
def follow_submissions() -> None:
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(submit)
    def followed(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if isinstance(attempt := acting_context(), Attempt) and not attempt.left_action:
            fn = partial(_call_for, attempt, named_item.get(), fn)
        return submit(pool, fn, *args, **kwargs)

    ThreadPoolExecutor.submit = followed  # type: ignore[assignment,method-assign]


def _call_for(
    attempt: Attempt, item: tuple[BatchAttempt | None, str], fn: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Only these two variables are carried, so the thread keeps its own, such as a library's connection."""
    attempt_token, item_token = submitting_context.set(attempt), named_item.set(item)
    try:
        return call_for_user(partial(fn, *args, **kwargs))
    finally:
        submitting_context.reset(attempt_token)
        named_item.reset(item_token)
