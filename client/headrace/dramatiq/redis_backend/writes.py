"""Storing results. A worker stores those that nothing follows in batches, just before their reports."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from dramatiq import Broker
from dramatiq.results.backends.redis import RedisBackend
from dramatiq.results.result import wrap_result

from headrace.dramatiq.calls import has_only_stock_middleware
from headrace.dramatiq.redis_backend.round_trips import encoded_keys, is_stock, replies_to
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.values import MISSING
from headrace_worker.actors.backends import is_away
from headrace_worker.actors.delivery import Delivery

_LARGEST_DEFERRED = 4096
_FOLLOWERS = frozenset({"pipe_target", "on_success", "group_completion_uuid"})
"""The options that have another message sent after this one, whose actor may read the result."""

_Write = tuple[str, bytes, int]
"""A key, its value, and its lifetime in milliseconds."""


class ResultWriter:
    def __init__(self, backend: RedisBackend, broker: Broker) -> None:
        self._backend = backend
        self._broker = broker
        self._works = False
        """Writes are deferred only after one has succeeded, since a deferred one's error can't be noted on its node."""

    def store_result(self, message: Any, result: Any, ttl: int) -> None:
        backend = self._backend
        if type(ttl) is not int or not is_stock(backend):
            RedisBackend.store_result(backend, message, result, ttl)
            return
        write = backend.build_message_key(message), backend.encoder.encode(wrap_result(result)), ttl  # type: ignore[no-untyped-call]
        if self._works and len(write[1]) <= _LARGEST_DEFERRED and self._may_defer(message):
            message.attempt.deferred = self._write_deferred, write
        else:
            self._write([write])
            self._works = True

    def _may_defer(self, message: object) -> bool:
        """The backend must be on the store's server, or its outage would hold up the worker's other reports."""
        if not isinstance(message, Delivery) or message.returned is MISSING:
            return False
        attempt, server = message.attempt, self._backend.client.connection_pool.connection_kwargs
        return (
            attempt.is_message  # not under Dramatiq's own worker, which sends each report at once
            and attempt.has_neighbours
            and (server.get("host"), server.get("port", 6379)) == _server_of(message.blobs.store.address)
            and _FOLLOWERS.isdisjoint(message.options)
            and _FOLLOWERS.isdisjoint(self._broker.get_actor(message.actor_name).options)
            and has_only_stock_middleware(self._broker)
            and attempt.deferred is None
        )

    def _write_deferred(self, writes: Sequence[_Write]) -> None:
        """As on Dramatiq's Redis broker, a result that is refused is logged, and its message still succeeds."""
        try:
            self._write(writes)
        except Exception as error:
            if is_away(error):
                raise HeadraceError("store_unavailable", f"The result backend is away: {error}") from error
            self._works = False
            if len(writes) == 1:
                logger().critical("the result backend refused a result", result=writes[0][0], exc_info=True)
                return
        else:
            return
        for write in writes:  # Redis drops a whole transaction if it refuses to queue one command.
            self._write_deferred([write])

    def _write(self, writes: Sequence[_Write]) -> None:
        client, latest = self._backend.client, {write[0]: write for write in writes}
        keys = encoded_keys(client, latest)
        commands: list[tuple[Any, ...]] = [("MULTI",), ("DEL", *keys)]
        for key, (_, data, ttl) in zip(keys, latest.values(), strict=True):
            commands += ("LPUSH", key, data), ("PEXPIRE", key, ttl)
        for reply in replies_to(client, [*commands, ("EXEC",)])[-1]:
            if isinstance(reply, Exception):
                raise reply


@lru_cache(16)
def _server_of(address: str) -> tuple[str | None, int] | None:
    """`None` unless it is one Redis with a host and a port."""
    if address.startswith(("redis://", "rediss://")) and "," not in address:
        parts = urlsplit(address)
        return parts.hostname, parts.port or 6379
    return None
