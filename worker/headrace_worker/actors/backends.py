"""Seeing the writes of `Results` and `GroupCallbacks` through an outage of their backends.

Dramatiq only logs an error in a hook, so the result or the group's callback would be lost. Here the hook is called
again, and the message stays claimed meanwhile.
"""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from time import monotonic, sleep
from typing import Any

import dramatiq
from dramatiq import MessageProxy, Middleware, middleware
from dramatiq.results import Results

from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_worker.actors.delivery import Delivery
from headrace_worker.actors.shutdown import gives_up

PATIENCE_SECONDS = 120.0
"""For one outage of a backend, and not for each message, or a wrong URL would stall the worker for good. The time
doesn't count while the store is away too."""
_APART_SECONDS = 30.0
"""A failure this long after the last one begins a new outage."""


class GroupCallbacks(Middleware):
    """Stands for Dramatiq's on Redis. That one counts a member each time that it is called, so a repeat after a lost
    answer would send the callback early."""

    def __init__(self, original: middleware.GroupCallbacks) -> None:
        self._original = original

    def after_process_message(self, broker: dramatiq.Broker, message: MessageProxy, **outcome: Any) -> None:
        hooks: Any = self._original
        if isinstance(message, Delivery) and message.options.get("group_completion_uuid"):
            hooks = copy(hooks)
            hooks.rate_limiter_backend = _CountingOnce(hooks.rate_limiter_backend, message.attempt.task.run)
        hooks.after_process_message(broker, message, **outcome)

    def __repr__(self) -> str:
        return repr(self._original)


class _CountingOnce:
    """A `RedisBackend` for a barrier, which also notes who has reached it."""

    def __init__(self, backend: Any, member: str) -> None:
        self._backend = backend
        self._member = member

    def decr(self, key: str, amount: int, minimum: int, ttl: int) -> bool:
        arrived = f"{key}@arrived"

        def count(pipe: Any) -> bool:
            if pipe.sismember(arrived, self._member):
                return True
            if (left := int(pipe.get(key) or 0) - amount) < minimum:
                return False
            pipe.multi()
            pipe.set(key, left, px=ttl).sadd(arrived, self._member).pexpire(arrived, ttl)
            return True

        return bool(self._backend.client.transaction(count, key, value_from_callable=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def repeatable(each: Middleware, hook: str) -> Middleware:
    """What to call a middleware's hook on."""
    if hook == "after_process_message" and isinstance(each, middleware.GroupCallbacks):
        on_redis = sys.modules.get("dramatiq.rate_limits.backends.redis")  # redis-py is slow to import.
        if on_redis and isinstance(each.rate_limiter_backend, on_redis.RedisBackend):
            return GroupCallbacks(each)
    return each


class BackendOutages:
    def __init__(self, broker: dramatiq.Broker) -> None:
        self._broker = broker
        self._outages: dict[Middleware, tuple[float, float]] = {}
        """For each middleware whose backend is away: when to stop waiting, and when it last failed."""

    def outlast(self, each: Middleware, call: Callable[[], None], message: Delivery, error: Exception) -> None:
        """Repeat a hook that has raised `error`, while its backend is away. Raises the last error if that fails."""
        attempt, backoff = message.attempt, Backoff()
        if not (isinstance(each, Results | GroupCallbacks) and attempt.has_neighbours):  # The test engine never waits.
            raise error
        while is_away(error) and not attempt.cancelled and self._may_wait(each, message, not backoff.pause):
            if gives_up(message):
                break
            if not backoff.pause:
                end_interruptions(self._broker, message)
            sleep(backoff.next())
            try:
                call()
            except Exception as again:
                error = again
            else:
                self._outages.pop(each, None)
                return
        raise error

    def _may_wait(self, each: Middleware, message: Delivery, is_first_failure: bool) -> bool:
        until, last = self._outages.get(each, (monotonic() + PATIENCE_SECONDS, -math.inf))
        if is_new := is_first_failure and monotonic() - last > _APART_SECONDS:
            logger().warning("waiting for a middleware's backend", middleware=type(each).__name__)
        if is_new or _is_store_away(message):
            until = monotonic() + PATIENCE_SECONDS
        self._outages[each] = until, monotonic()
        return monotonic() < until


def end_interruptions(broker: dramatiq.Broker, message: Delivery) -> None:
    """These hooks may come later. An interruption before them would fail the message, and run its actor again."""
    for each in broker.middleware:
        if isinstance(each, middleware.TimeLimit | middleware.ShutdownNotifications):
            each.after_process_message(broker, message)  # type: ignore[no-untyped-call]


def is_away(error: Exception) -> bool:
    from redis import exceptions

    passing = (ConnectionError, TimeoutError, exceptions.ConnectionError, exceptions.TimeoutError)
    lasting = (exceptions.AuthenticationError, HeadraceError)
    return isinstance(error, (*passing, exceptions.ReadOnlyError)) and not isinstance(error, lasting)


def _is_store_away(message: Delivery) -> bool:
    with suppress(HeadraceError):
        message.blobs.store.now()
        return False
    return True
