"""From a URL to a connected store."""

from headrace_broker.refusals import invalid_url
from headrace_broker.store import Store


def open_store(url: str, app: str) -> Store:
    """Connect now, so that a wrong address, password or version shows here and not in the middle of a run."""
    scheme, _, rest = url.partition("://")
    match scheme.lower():
        case "redis" | "rediss" | "unix" | "redis+sentinel" if rest:
            from headrace_broker.redis import RedisStore

            return RedisStore(url, app)
        case "sqlite":
            from headrace_broker.sqlite import SqliteStore

            if not rest.startswith("/") or rest.endswith("/") or "\0" in rest:
                raise invalid_url("it names no file. Write sqlite:///relative/path or sqlite:////absolute/path")
            return SqliteStore(rest[1:], app)
    raise invalid_url(
        "it must be redis://, rediss://, unix://, redis+sentinel:// or sqlite:/// and then an address, "
        "as in redis://localhost:6379"
    )
