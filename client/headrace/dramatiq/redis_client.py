"""`broker.client`, which apps give to their backends and use for keys of their own."""

from typing import Any, cast

import redis

from headrace_broker.redis.url import RedisUrl


def client_for(text: str) -> redis.Redis | None:
    """It connects on first use. `None` unless the URL leads to one primary."""
    if text.lower().startswith("sqlite:"):
        return None
    url = RedisUrl(text)
    options = dict(url.options)
    if url.service:
        options.pop("connection_class", None)
        options["ssl"] = url.encrypted
        sentinels = cast(Any, redis.Sentinel)(url.hosts, sentinel_kwargs={**options, **url.sentinel_login, "db": 0})
        return cast(redis.Redis, sentinels.master_for(url.service, **options))
    if len(url.hosts) > 1:
        return None
    if url.hosts:
        options["host"], options["port"] = url.hosts[0]
    return redis.Redis.from_pool(redis.ConnectionPool(**options))
