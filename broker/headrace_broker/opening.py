"""From a URL to a connected store."""

import os
from contextlib import closing

from headrace_broker.raw import RawStore
from headrace_broker.refusals import invalid_url, older_fleet
from headrace_broker.shards.store import ShardedStore
from headrace_broker.store import Store


def open_store(url: str, app: str) -> Store:
    """Connect now, so that a wrong address, password or version shows here and not in the middle of a run."""
    if path := _sqlite_path(url):
        from headrace_broker.sqlite import SqliteStore

        return SqliteStore(path, app)
    from headrace_broker.redis.shard import open_shards

    shards = open_shards(url, app)
    return ShardedStore(shards) if len(shards) > 1 else shards[0]


def open_raw(url: str, app: str) -> list[RawStore]:
    """The store's shards, for `headrace copy`."""
    if path := _sqlite_path(url):
        from headrace_broker.sqlite.raw import RawSqlite

        return [RawSqlite(path, app)]
    from headrace_broker.redis.raw import RawRedis
    from headrace_broker.redis.shard import open_shards

    return [RawRedis(shard) for shard in open_shards(url, app, past_gate=True)]


def refuse_older_fleet(url: str, app: str) -> None:
    """Raise if `open_store` would upgrade a store on Redis that the services of an older release are still using."""
    if _sqlite_path(url):
        return
    from headrace_broker.redis.raw import RawRedis
    from headrace_broker.redis.shard import open_shards

    shards = open_shards(url, app, past_gate=True)
    with closing(ShardedStore(shards) if len(shards) > 1 else shards[0]):
        # No older release had shards.
        if len(shards) == 1 and (members := RawRedis(shards[0]).older_members()):
            raise older_fleet(shards[0].address, members)


def is_unused(url: str, app: str) -> bool:
    """Whether the store is a Redis where the app has never been opened, or a file that doesn't exist."""
    if path := _sqlite_path(url):
        return not os.path.exists(path)
    from headrace_broker.redis import shard

    return shard.is_unused(url, app)


def is_same_store(url: str, other: str, app: str) -> bool:
    """Whether two URLs lead to one store. It writes to neither, and raises only if `url` must be asked and can't be."""
    path, other_path = _sqlite_path(url), _sqlite_path(other)
    if path or other_path:
        return bool(path and other_path and os.path.realpath(path) == os.path.realpath(other_path))
    from headrace_broker.redis.same_store import is_same_redis

    return is_same_redis(url, other, app)


def url_with_several_nodes(url: str) -> str | None:
    """A better URL, if this process has opened `url` and found that it depends on one node of a cluster."""
    if _sqlite_path(url):
        return None
    from headrace_broker.redis import known_nodes
    from headrace_broker.redis.url import RedisUrl

    return known_nodes.url_with_several(RedisUrl(url))


def _sqlite_path(url: str) -> str | None:
    """`None` for a URL of Redis."""
    scheme, _, rest = url.partition("://")
    match scheme.lower():
        case "redis" | "rediss" | "unix" | "redis+sentinel" | "rediss+sentinel" if rest:
            return None
        case "sqlite":
            if not rest.startswith("/") or rest.endswith("/") or "\0" in rest:
                raise invalid_url("it names no file. Write sqlite:///relative/path or sqlite:////absolute/path")
            return rest[1:]
    raise invalid_url(
        "it must be redis://, rediss://, unix://, redis+sentinel:// or sqlite:/// and then an address, "
        "as in redis://localhost:6379"
    )
