"""Which primary of a Redis Cluster serves each slot."""

import math
import time
from collections.abc import Collection
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from redis.cluster import ClusterNode, NodesManager
from redis.exceptions import RedisClusterException, RedisError

from headrace_broker.redis import known_nodes, peers
from headrace_broker.redis.node import Node
from headrace_broker.redis.url import BRIEF, RedisUrl
from headrace_broker.redis.wire import FAILURES, Address

_DOUBT_SECONDS = 0.25
"""However many requests fail, the topology is read no more often than this."""
_STALE_SECONDS = 60.0
_GRACE_SECONDS = 0.25
"""How much longer a primary that seems silent at the start is waited for."""
_REDIRECTIONS = ("MOVED ", "ASK ", "TRYAGAIN Multiple keys")


class SlotMoving(ConnectionError):
    """Some keys of the slot are on one primary, and some on another."""


def is_redirection(error: Exception) -> bool:
    """Whether a command didn't run, because its slot has moved or is moving."""
    return isinstance(error, SlotMoving) or str(error).startswith(_REDIRECTIONS)


class _Topology(NamedTuple):
    owners: dict[int, Node]
    half_moved: dict[int, str]
    """By slot, the name of the primary that is importing it."""


class Cluster:
    """Threads share it without a lock, which a fork could leave held. At worst two read the topology at once."""

    def __init__(self, url: RedisUrl, seed: Address, silent: Collection[Address] = ()) -> None:
        """`silent` are nodes that have just let a request time out."""
        self._url = url
        self._nodes: dict[Address, Node] = {}
        self._addresses = [seed, *url.hosts, *known_nodes.besides(url)]
        """Whom to ask for the topology, in order."""
        self._doubted: set[int] = set()
        """Slots whose next request reads the topology first. Requests for other slots never wait for that."""
        self._read_at = -math.inf
        self._suspects = set(silent)
        """The nodes that seemed silent when the topology was last read."""
        self._refresh()
        # Only the first reading counts. Otherwise a primary that is always slow would never be waited for.
        for address in self._suspects & self._nodes.keys():
            self._nodes[address].suspect(_GRACE_SECONDS)

    def primary_of(self, slot: int) -> Node:
        if node := self.undoubted_primary(slot):
            return node
        topology = self._no_older_than(_DOUBT_SECONDS)
        if slot in topology.half_moved:
            raise SlotMoving
        if slot not in topology.owners:
            raise ConnectionError(f"no primary of the cluster serves slot {slot}")
        return topology.owners[slot]

    def undoubted_primary(self, slot: int) -> Node | None:
        """The slot's primary, unless the topology must be read first."""
        topology = self._topology
        return None if slot in self._doubted or slot in topology.half_moved else topology.owners.get(slot)

    def primaries(self) -> list[Node]:
        owners = self._no_older_than(_DOUBT_SECONDS if self._doubted else _STALE_SECONDS).owners
        return list(dict.fromkeys(owners.values()))

    def last_known(self, slot: int) -> Node | None:
        """The slot's primary, without asking anyone."""
        return self._topology.owners.get(slot)

    def importer_of(self, slot: int) -> str | None:
        """The name of the primary that was last seen importing the slot, with some of its keys."""
        return self._topology.half_moved.get(slot)

    def doubt(self, slot: int) -> None:
        """A request for the slot has failed, so its primary may have been replaced."""
        self._doubted.add(slot)
        if node := self.last_known(slot):
            node.close()
            self._addresses = sorted(self._addresses, key=lambda address: self._nodes.get(address) is node)

    def follow(self, error: Exception) -> None:
        """Learn from a redirection. Only MOVED says anything: we never follow ASK into a half-moved slot."""
        if str(error).startswith("MOVED "):
            _, slot, name = str(error).split()
            node = self._topology.owners.get(int(slot))
            if not node or node.name != name:
                # The node that redirected us knows the new owner, which others may not have heard yet.
                self._addresses = sorted(self._addresses, key=lambda address: self._nodes.get(address) is not node)
                self._refresh()

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.forget_silence()
            node.close()

    def _no_older_than(self, seconds: float) -> _Topology:
        if time.monotonic() - self._read_at >= seconds:
            self._refresh()
        return self._topology

    def _refresh(self) -> None:
        self._read_at = time.monotonic()
        failures, silent = [], {address for address, node in self._nodes.items() if node.is_silent()}
        silent = silent if self._nodes else self._suspects
        for address in sorted(dict.fromkeys(self._addresses), key=silent.__contains__):
            # Whoever is asked goes last, so neither a silent node nor one that is behind is asked again and again.
            self._addresses = sorted(self._addresses, key=address.__eq__)
            try:
                self._read(address, silent)
            except FAILURES as error:
                failures.append(error)
            else:
                return
            finally:
                self._read_at = time.monotonic()
        raise failures[0]

    def _read(self, address: Address, silent: set[Address]) -> None:
        with closing(self._url.connect(address, **BRIEF)) as wire:
            owners, members = self._ask_redis_py(address)
            # This comes second, so that it covers any move that began before those owners took over.
            half_moved, suspects = peers.half_moved_slots(self._url, wire, [host for host, _ in members], silent)
        self._suspects = suspects | silent
        nodes = {owner: self._nodes.get(owner) or self._node(owner) for owner in set(owners.values())}
        self._topology = _Topology({slot: nodes[owner] for slot, owner in owners.items()}, half_moved)
        former, self._nodes, self._doubted = self._nodes, nodes, set()
        for gone in former.keys() - nodes.keys():
            former[gone].forget_silence()
            former[gone].close()
        known_nodes.remember(self._url, [*sorted(nodes), *members])
        wanted = dict.fromkeys([*members, *self._url.hosts])
        self._addresses = [known for known in dict.fromkeys([*self._addresses, *wanted]) if known in wanted]

    def _ask_redis_py(self, address: Address) -> tuple[dict[int, Address], list[Address]]:
        """Each slot's primary, and all the nodes."""
        options: dict[str, Any] = {**self._url.options, **BRIEF, "protocol": 2, "driver_info": None}
        try:
            manager = NodesManager([ClusterNode(*address)], from_url=True, **options)  # type: ignore[no-untyped-call]
        except (RedisClusterException, RedisError) as error:
            raise ConnectionError(f"CLUSTER SLOTS failed: {error}") from None
        except IndexError:  # The node knows of no primary. It may have been taken out, and the others know better.
            raise ConnectionError("no slot is assigned. Form the cluster with redis-cli --cluster create") from None
        with closing(manager):
            addresses = {name: (node.host, node.port) for name, node in manager.nodes_cache.items()}
            owners = {slot: addresses[nodes[0].name] for slot, nodes in manager.slots_cache.items()}
        return owners, list(addresses.values())

    def _node(self, address: Address) -> Node:
        return Node(f"{address[0]}:{address[1]}", partial(self._url.connect, address))
