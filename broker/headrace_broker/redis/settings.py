"""How a server is set up: what it says of itself and, where it won't say, what its URL states.

Hosted services block `CONFIG`, and many answer `INFO` from a proxy that leaves fields out. So a missing field means
"unknown" here, and never "off" or "safe".
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import hiredis

from headrace_broker.redis.wire import Wire, command, fields_of

Info = dict[str, str]

_MAY_SET = command("EVAL", "return redis.acl_check_cmd('CONFIG', 'SET', 'appendonly', 'yes')", 0)
_MEMORYDB = "Amazon MemoryDB"
"""What MemoryDB gives as its `os`."""


class Settings:
    """As of one moment. It asks for all but `INFO` only when that is needed, so it must not outlive its wire."""

    def __init__(self, wire: Wire, stated: Mapping[str, str]) -> None:
        self._wire = wire
        self._stated = stated
        self.info = read_info(wire)

    @cached_property
    def config(self) -> dict[str, str]:
        """Empty if the server hides it."""
        reply = ask_if_allowed(self._wire, command("CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite"))
        return {name: value.decode() for name, value in fields_of(reply or []).items()}

    @cached_property
    def settable(self) -> bool:
        """Whether `CONFIG SET` would work. Finding out changes nothing."""
        return bool(self.config and ask_if_allowed(self._wire, _MAY_SET))

    @property
    def version(self) -> tuple[int, ...]:
        """Valkey gives 7.2 here, whatever its own version."""
        return tuple(map(int, self.info.get("redis_version", "0.0").split(".")[:2]))

    @property
    def appendfsync(self) -> str | None:
        return self.config.get("appendfsync") or self._stated.get("appendfsync")

    @property
    def eviction(self) -> str | None:
        return self.info.get("maxmemory_policy") or self._stated.get("maxmemory_policy")

    @property
    def full_coverage(self) -> str | None:
        """Whether a cluster's node stops serving while any slot has no primary: "yes" or "no"."""
        reply = ask_if_allowed(self._wire, command("CONFIG", "GET", "cluster-require-full-coverage"))
        return reply[1].decode() if reply else self._stated.get("cluster_require_full_coverage")

    @property
    def demands_replica(self) -> bool:
        """Whether `min-replicas-to-write` is in force."""
        return "min_slaves_good_slaves" in self.info

    @property
    def has_aof(self) -> bool:
        return self.info.get("aof_enabled") == "1"

    @property
    def logs_each_write(self) -> bool:
        """Whether the service puts each write in a log of its own, safe from any failover, before it replies.

        A server that its user can configure is plain Redis, which has no such log, whatever the URL says.
        """
        return self.info.get("os") == _MEMORYDB or ("durability" in self._stated and not self.settable)

    def fix(self, setting: str, value: str) -> str:
        """How to change a setting, in a way that this server's user can follow."""
        if self.settable:
            return f"Fix: CONFIG SET {setting} {value}"
        return f"Fix: set {setting} to {value} in your provider's console or parameter group, or in redis.conf."


def read_info(wire: Wire) -> Info:
    """Empty if the server won't tell. It names no sections, since not every service takes several."""
    return parse_info(ask_if_allowed(wire, command("INFO")) or b"")


def read_sections(wire: Wire, sections: Sequence[str]) -> Info:
    """For watching a server that is known to answer `INFO`. Both sides spend much less on these than on the whole."""
    wire.send(b"".join(command("INFO", section) for section in sections))
    return parse_info(b"\n".join([wire.read() for _ in sections]))


def parse_info(text: bytes) -> Info:
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def ask_if_allowed(wire: Wire, request: bytes) -> Any:
    """`None` if the command is forbidden to this user, or disabled. `request` is empty if it has been sent already."""
    try:
        return wire.ask(request) if request else wire.read()
    except hiredis.ReplyError as error:
        if not str(error).startswith(("NOPERM", "ERR")) or "max number of clients" in str(error):
            raise
        return None


class Replica(NamedTuple):
    """As its primary sees it."""

    name: str
    offset: int
    """How much of the primary's writes it has acknowledged."""
    lag: int
    """Seconds since its last acknowledgement."""

    @property
    def is_late(self) -> bool:
        """A replica acknowledges each second. Redis rounds its lag, so a healthy one may show 2."""
        return self.lag >= 3


def online_replicas(info: Info) -> list[Replica]:
    """One that is still loading its first copy doesn't count: it can neither confirm a write nor be promoted."""
    lines = (info.get(f"slave{n}", "") for n in range(int(info.get("connected_slaves", 0))))
    replicas = (dict(pair.partition("=")[::2] for pair in line.split(",")) for line in lines)
    return [
        Replica(f"{each.get('ip', '?')}:{each.get('port', '?')}", int(each.get("offset", 0)), int(each.get("lag", 0)))
        for each in replicas
        if each.get("state") == "online"
    ]
