"""Several commands at once, without redis-py's `Pipeline`, which costs more than all the rest of a small message."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import redis
from dramatiq.results.backends.redis import RedisBackend


def is_stock(backend: object) -> bool:
    """A subclass, or another kind of client, may do anything."""
    return type(backend) is RedisBackend and type(backend.client) is redis.Redis


def replies_to(client: redis.Redis, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
    """One round trip on a connection of the client's pool, with the client's own retries."""
    pool: Any = client.connection_pool
    connection = pool.get_connection()
    converse = partial(_converse, connection, commands)
    try:
        return connection.retry.call_with_retry(converse, lambda _: None)  # type: ignore[no-any-return]
    finally:
        pool.release(connection)


def _converse(connection: Any, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
    try:
        connection.send_packed_command(connection.pack_commands(commands))
        return [connection.read_response() for _ in commands]
    except BaseException:
        connection.disconnect()  # Its next user would get the replies that are left.
        raise
