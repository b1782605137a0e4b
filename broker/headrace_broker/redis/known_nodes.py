"""The nodes that this process has found behind each cluster's URL, so that it can connect when the URL's own are down.

A fork inherits them, which is how a supervisor hands them to each process that it starts. There is no lock, since a
fork could leave one held.
"""

from collections.abc import Iterable
from ipaddress import ip_address

from headrace_broker.redis.url import RedisUrl
from headrace_broker.redis.wire import Address

_MOST_URLS = 100
_MOST_SUGGESTED = 6

_by_hosts: dict[tuple[Address, ...], tuple[Address, ...]] = {}


def remember(url: RedisUrl, nodes: Iterable[Address]) -> None:
    hosts = tuple(url.hosts)
    for oldest in [other for other in list(_by_hosts) if other != hosts][:-_MOST_URLS]:
        _by_hosts.pop(oldest, None)
    _by_hosts[hosts] = tuple(dict.fromkeys(nodes))


def forget(url: RedisUrl) -> None:
    _by_hosts.pop(tuple(url.hosts), None)


def besides(url: RedisUrl) -> list[Address]:
    """Those that the URL doesn't list."""
    return [node for node in _by_hosts.get(tuple(url.hosts), ()) if node not in url.hosts]


def url_with_several(url: RedisUrl) -> str | None:
    """For a URL that names just one of a cluster's nodes by address: one that lists several, with no login or options.

    A DNS name, or an address that is no node's, is taken for an endpoint that its provider keeps up.
    """
    nodes = _by_hosts.get(tuple(url.hosts), ())
    if len(nodes) < 2 or len(set(url.hosts)) > 1:
        return None
    host, port = url.hosts[0]
    host = "127.0.0.1" if host == "localhost" else host
    if (host, port) not in nodes or not _is_address(host):
        return None
    listed = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in nodes[:_MOST_SUGGESTED])
    return f"{'rediss' if url.encrypted else 'redis'}://{','.join(listed)}"


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
