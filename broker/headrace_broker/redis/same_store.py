"""Whether two URLs lead to one Redis. A host has many names and a cluster many seeds, so only the servers can tell."""

from contextlib import closing

from headrace_broker.redis.durability import incarnation_of
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.server import Server
from headrace_broker.redis.settings import read_info
from headrace_broker.redis.tags import app_tag
from headrace_core.errors import HeadraceError


def is_same_redis(url: str, other: str, app: str) -> bool:
    """A proxy doesn't show which server is behind it, so there the addresses must be the same."""
    first, second = Endpoint(url), Endpoint(other)
    if first.db != second.db:
        return False
    if _place(first) == _place(second):
        return True
    primary = _primary(first, app)
    try:
        return primary == _primary(second, app)
    except HeadraceError:
        return False


def _place(endpoint: Endpoint) -> object:
    url = endpoint.url
    return {*url.hosts}, url.service, url.options.get("path")


def _primary(endpoint: Endpoint, app: str) -> str:
    with closing(Server(endpoint, app_tag(app))) as server:
        return incarnation_of(server.talk(read_info))
