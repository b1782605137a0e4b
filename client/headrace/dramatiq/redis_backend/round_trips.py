"""Several commands at once, without redis-py's `Pipeline`, which costs more than all the rest of a small message."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import redis
from dramatiq.results.backends.redis import RedisBackend

from headrace_broker.redis.wire import Word, command


def is_stock(backend: object) -> bool:
    """A subclass, or another kind of client, may do anything."""
    return type(backend) is RedisBackend and type(backend.client) is redis.Redis


def encoded_keys(client: redis.Redis, keys: Iterable[str]) -> list[Word]:
    """In the client's own encoding."""
    return list(map(client.get_encoder().encode, keys))


def replies_to(client: redis.Redis, commands: Sequence[tuple[Word, ...]]) -> list[Any]:
    """One round trip on a connection of the client's pool, with the client's own retries."""
    pool: Any = client.connection_pool
    connection = pool.get_connection()
    converse = partial(_converse, connection, commands)
    try:
        return connection.retry.call_with_retry(converse, lambda _: None)  # type: ignore[no-any-return]
    finally:
        pool.release(connection)


def _converse(connection: Any, commands: Sequence[tuple[Word, ...]]) -> list[Any]:
    try:
        connection.send_packed_command([b"".join(starmap(command, commands))])
        return [connection.read_response() for _ in commands]
    except BaseException:
        connection.disconnect()  # Its next user would get the replies that are left.
        raise
