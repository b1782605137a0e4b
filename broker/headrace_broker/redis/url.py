"""What a Redis URL means."""

import re
import ssl
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from redis.connection import parse_url

from headrace_broker.redis import sockets
from headrace_broker.redis.wire import Address, Wire
from headrace_broker.refusals import invalid_url

_TIMEOUTS = {"socket_timeout": 5.0, "socket_connect_timeout": 3.0}
BRIEF = dict.fromkeys(_TIMEOUTS, 1.0)
"""Options for asking one of several servers, so that a silent one doesn't hold up the rest."""
_STATEMENTS = {
    "appendfsync": ("always", "everysec"),
    "cluster_require_full_coverage": ("no",),
    "durability": ("sync",),
    "maxmemory_policy": ("noeviction",),
}
_COMMON_OPTIONS = {"db", "username", "password", "client_name", "shards", "wait_for_replica", *_STATEMENTS, *_TIMEOUTS}
_SENTINEL_OPTIONS = {"sentinel_username", "sentinel_password"}
_SCHEME_OPTIONS = {
    "rediss": sockets.TLS_OPTIONS,
    "redis+sentinel": _SENTINEL_OPTIONS,
    "rediss+sentinel": _SENTINEL_OPTIONS | sockets.TLS_OPTIONS,
}
_ESCAPING = "Percent-encode any / ? # @ [ or ] in a password"


class RedisUrl:
    def __init__(self, text: str) -> None:
        self.hosts: list[Address] = []
        """The server, some nodes of a cluster, or the sentinels. Empty for a Unix socket."""
        self.service = ""
        """The name by which sentinels know the primary."""
        try:
            self._parse(text)
        except (ValueError, TypeError):
            raise invalid_url(f"its host, port, database or an option's value is malformed. {_ESCAPING}") from None

    def connect(self, address: Address | None, **overrides: Any) -> Wire:
        """Log in to the server at `address`, or on the Unix socket."""
        place = {"host": address[0], "port": address[1]} if address else {}
        wire = sockets.connect({**self.options, **place, **overrides}, self._tls)
        wire.peer = address
        return wire

    def redact(self, text: str) -> str:
        """A server that doesn't know AUTH quotes its arguments back."""
        for password in (self.options.get("password"), self.sentinel_login["password"]):
            if password:
                text = text.replace(f"'{password}'", "'***'").replace(f"`{password}`", "`***`")
        return text

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        try:
            return sockets.tls_context(self.options) if self.encrypted else None
        except ValueError:
            raise invalid_url("the value of an ssl_ option is malformed") from None

    def _parse(self, text: str) -> None:
        # `urlsplit` refuses a list of hosts that has an IPv6 address in it, so the list is taken out first.
        parts = re.fullmatch(r"([^:]*://(?:[^/?#]*@)?)([^/?#]*)(.*)", text, re.DOTALL)
        if not parts:
            raise ValueError("no scheme")
        hosts, url = parts[2], urlsplit(f"{parts[1]}{parts[2] and 'host'}{parts[3]}")
        scheme, place = url.scheme, hosts + url.path
        allowed = _COMMON_OPTIONS | _SCHEME_OPTIONS.get(scheme, set())
        if url.fragment or any(name not in allowed for name, _ in parse_qsl(url.query, keep_blank_values=True)):
            raise invalid_url(f"{scheme}:// takes only the options {', '.join(sorted(allowed))}. {_ESCAPING}")
        if scheme.endswith("+sentinel"):
            service, _, db = url.path[1:].partition("/")
            if not service or "@" in service:
                raise invalid_url(f"write {scheme}://host:port[,host:port]/service[/db]. {_ESCAPING}")
            self.service = unquote(service)
            url = url._replace(scheme=scheme.removesuffix("+sentinel"), path=f"/{db}")
        if scheme == "unix":
            if hosts or not url.path:
                raise invalid_url("write unix:///absolute/path/to/redis.sock")
        elif not hosts or not re.fullmatch(r"/?|/[0-9]+/?", url.path):
            raise invalid_url(f"it needs a host, and its database must be a number. {_ESCAPING}")
        else:
            self.hosts = [_address(host, 26379 if self.service else 6379) for host in hosts.split(",")]
        self._read_options(url)
        self.address = f"{scheme}://{place}" + (f"?db={self.db}" if self.db and "db=" in url.query else "")

    def _read_options(self, url: SplitResult) -> None:
        options: dict[str, Any] = parse_url(f"{url.scheme}://{url.netloc}{url.path}?{url.query}")  # type: ignore[no-untyped-call]
        options.pop("host", None)
        self.encrypted = url.scheme == "rediss"
        self.sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        self.stated: dict[str, str] = {name: options.pop(name) for name in _STATEMENTS if name in options}
        """The server's settings, as the URL states them for a server that won't tell."""
        self.shards: str | None = options.pop("shards", None)
        if (waits := options.pop("wait_for_replica", "yes")) not in ("yes", "no"):
            raise invalid_url("wait_for_replica must be yes or no")
        self.waits_for_replica: bool = waits == "yes"
        self.db: int = options.get("db", 0)
        self.options = {**_TIMEOUTS, **options}
        """For a connection, as redis-py takes them."""
        if not all(0 < self.options[name] <= 86400 for name in _TIMEOUTS):
            raise invalid_url("a timeout must be above 0 and at most 86400 seconds")
        if options.get("ssl_cert_reqs", "none") not in sockets.VERIFY_MODES:
            raise invalid_url("ssl_cert_reqs must be required, optional or none")
        for name, value in self.stated.items():
            if value not in _STATEMENTS[name]:
                raise invalid_url(f"{name} must be {' or '.join(_STATEMENTS[name])}")


def _address(text: str, default_port: int) -> Address:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError("no host")
    return unquote(parts.hostname).encode("idna").decode(), parts.port or default_port
