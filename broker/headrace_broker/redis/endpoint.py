"""The servers behind a URL: one Redis, the primary that sentinels name, or the primaries of a cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import hiredis

from headrace_broker.redis import known_nodes, peers
from headrace_broker.redis.cluster import Cluster
from headrace_broker.redis.node import Node
from headrace_broker.redis.sentinels import Sentinels
from headrace_broker.redis.url import BRIEF, RedisUrl
from headrace_broker.redis.wire import FAILURES, Address, Wire, hello
from headrace_broker.refusals import invalid_url, too_old


class _Patience(threading.local):
    seconds = 30.0
    """How long a request waits for its slot to finish moving."""


class Endpoint:
    """It holds the idle wires, so all the stores that a process has on one URL should share it."""

    def __init__(self, url: str) -> None:
        self.url = parsed = RedisUrl(url)
        self.address, self.db, self.stated = parsed.address, parsed.db, parsed.stated
        self.cluster: Cluster | None = None
        self.patience = _Patience()
        self.alone_until: dict[Address | None, float | None] = {}
        """By primary: until when it is taken to have no replica, or `None` if one confirmed its last write."""
        self._sentinels = Sentinels(parsed) if parsed.service else None
        only = partial(parsed.connect, parsed.hosts[0] if parsed.hosts else None)
        self._lone = Node(parsed.address, self._sentinels.connect_to_primary if self._sentinels else only)
        self._discovered = False

    @property
    def has_sentinels(self) -> bool:
        return bool(self._sentinels)

    @property
    def fails_over(self) -> bool:
        """Whether a cluster or sentinels decide which server is the primary."""
        return bool(self.cluster or self._sentinels)

    def discover(self) -> None:
        """Check the version, and find out whether this is a cluster. Once that has succeeded, it does nothing."""
        if self._discovered:
            return
        silent: list[Address] = []
        others = known_nodes.besides(self.url)
        wire, greeting = self._greet_any_host(others, silent)
        if greeting.get("mode") == b"cluster" and wire.peer:
            wire.close()
            self.cluster = Cluster(self.url, wire.peer, set(silent) - {wire.peer})
        elif len(self.url.hosts) > 1 and not self._sentinels:
            wire.close()
            raise invalid_url("it lists several hosts, which aren't a cluster. Give one, or use redis+sentinel://")
        elif others:  # It was a cluster once, so the wire may have brief timeouts.
            wire.close()
            known_nodes.forget(self.url)
        else:
            self._lone.idle.append(wire)
        self._discovered = True

    def node(self, slot: int) -> Node:
        return self.cluster.primary_of(slot) if self.cluster else self._lone

    def primaries(self) -> list[Node]:
        return self.cluster.primaries() if self.cluster else [self._lone]

    def doubt(self, slot: int) -> None:
        """After a failover or a partition, the idle wires lead to the same wrong place as the one that failed."""
        if self.cluster:
            self.cluster.doubt(slot)
        else:
            self._lone.close()

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Meanwhile this thread's requests for a half-moved slot fail at once, and don't wait for the move to end."""
        before, self.patience.seconds = self.patience.seconds, 0
        try:
            yield
        finally:
            self.patience.seconds = before

    def replicas_needed(self, wire: Wire, connected: int) -> int:
        """How many must confirm a write, by what the sentinels or the cluster know. Raises during a failover."""
        if self.cluster:
            return peers.replicas_needed(self.url, wire, connected)
        return self._sentinels.replicas_needed(wire) if self._sentinels else 0

    def successors(self, wire: Wire) -> list[Address]:
        """The replicas that the sentinels or the cluster haven't marked as failed. Raises during a failover."""
        if self.cluster:
            return [replica.address for replica in peers.replicas_of(wire) if "fail" not in replica.flags]
        return self._sentinels.successors(wire) if self._sentinels else []

    def epoch(self, wire: Wire) -> str:
        """It changes when a hash slot returns to a cluster's primary, perhaps with less data than it had before."""
        return peers.read_peers(wire)[0].epoch if self.cluster else ""

    def close(self) -> None:
        (self.cluster or self._lone).close()

    def _greet_any_host(self, others: list[Address], silent: list[Address]) -> tuple[Wire, dict[str, Any]]:
        """A host that has hung may still accept connections, so only an answer counts. It is added to `silent`.

        Of several hosts, each is first given only a moment. `others` are nodes that the URL led to earlier. They
        get no second try, and count only if they are still in a cluster.
        """
        if self._sentinels or not self.url.hosts:
            return (wire := self._lone.connect()), _greet(wire, self.address)
        failures, hosts = [], self.url.hosts
        tries = [(address, BRIEF if others or len(hosts) > 1 else {}) for address in (*hosts, *others)]
        while tries:
            address, timeouts = tries.pop(0)
            try:
                greeting = _greet(wire := self.url.connect(address, **timeouts), self.address)
                if address in hosts or greeting.get("mode") == b"cluster":
                    return wire, greeting
                wire.close()
            except FAILURES as error:
                if "SELECT is not allowed in cluster mode" in str(error):
                    raise invalid_url(f"a cluster has only database 0, and not {self.db}") from None
                if timeouts and isinstance(error, TimeoutError):
                    silent.append(address)
                    if address in hosts:
                        tries.append((address, {}))
                elif address in hosts:
                    failures.append(error)
        raise failures[0]


def _greet(wire: Wire, address: str) -> dict[str, Any]:
    try:
        greeting = hello(wire)
    except hiredis.ReplyError as error:
        if "unknown command" not in str(error):
            raise
        greeting = {"version": b"5 or older"}
    version = greeting["version"].decode()
    if int(version.replace(" ", ".").split(".")[0]) < 7:
        raise too_old(address, "Redis", version, "Redis 7.0 or later, or Valkey")
    return greeting
