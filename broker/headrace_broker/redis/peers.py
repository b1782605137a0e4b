"""What the nodes of a cluster say of each other: which slots are half moved, and which replicas could be promoted."""

from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

import hiredis

from headrace_broker.redis.settings import parse_info
from headrace_broker.redis.url import BRIEF, RedisUrl
from headrace_broker.redis.wire import FAILURES, Address, Wire, command

_NODES = command("CLUSTER", "NODES")
_NEVER_SYNCED = b"master_link_down_since_seconds:-1"
_FAILOVER_SECONDS = 60
"""Twice as long as Sentinel takes by default to give up a primary, and four times as long as a cluster does."""


class Peer(NamedTuple):
    """A line of CLUSTER NODES."""

    id: str
    address: Address
    flags: list[str]
    primary: str
    """The id of the node that it replicates."""
    epoch: str
    importing: list[int]
    """Slots. A node tells only its own."""
    migrating: dict[int, str]
    """By slot, the id of the node that it is giving the slot to. A node tells only its own."""

    @property
    def name(self) -> str:
        return f"{self.address[0]}:{self.address[1]}"

    @property
    def is_live_primary(self) -> bool:
        return "master" in self.flags and not {"fail", "fail?"} & {*self.flags}


def read_peers(wire: Wire, hosts: Collection[str] = ()) -> tuple[Peer, list[Peer]]:
    """The wire's own node, and the others. `hosts` are some by which the cluster wants its nodes to be reached."""
    assert wire.peer
    asked, lines = wire.peer[0], wire.ask(_NODES).decode().splitlines()
    # A node may have a name that only the cluster can resolve, or an address that its certificate doesn't cover.
    by_name = any(_hostname(line) in (asked, *hosts) for line in lines)
    peers = [_parse(line, by_name, asked) for line in lines]
    own = next((peer for peer in peers if "myself" in peer.flags), None)
    if not own:
        raise ConnectionError("its CLUSTER NODES doesn't say which node it is")
    return own, [peer for peer in peers if peer is not own and not {"handshake", "noaddr"} & {*peer.flags}]


def half_moved_slots(
    url: RedisUrl, wire: Wire, hosts: Collection[str], silent: Collection[Address]
) -> tuple[dict[int, str], set[Address]]:
    """By slot, the primary other than its owner that has imported some keys. Also the primaries that seem silent.

    The owner refuses our scripts while it knows of the move. But if it fails, Redis promotes a replica that doesn't
    know, and serves what is left of the slot. Only the importer can tell us then. Those known to be `silent`
    aren't asked.
    """
    own, others = read_peers(wire, hosts)
    slots, suspects = dict.fromkeys(_partly_imported(wire, own), own.name), set()
    for peer in others:
        if "master" in peer.flags and "fail" in peer.flags:
            suspects.add(peer.address)
        elif "master" in peer.flags and peer.address not in silent:
            try:
                with closing(url.connect(peer.address, **BRIEF)) as other:
                    slots |= dict.fromkeys(_partly_imported(other, read_peers(other)[0]), peer.name)
            except FAILURES as error:  # One primary's silence mustn't stop the shards on the others.
                if isinstance(error, TimeoutError):
                    suspects.add(peer.address)
    return slots, suspects


def holder_of(url: RedisUrl, slot: int, among: Collection[Peer]) -> Peer | None:
    """A primary that answers and has keys in the slot, whatever its flags say of the slot."""
    for peer in (peer for peer in among if peer.is_live_primary):
        with suppress(*FAILURES), closing(url.connect(peer.address, **BRIEF)) as wire:
            if wire.ask(command("CLUSTER", "COUNTKEYSINSLOT", slot)):
                return peer
    return None


def replicas_needed(url: RedisUrl, wire: Wire, connected: int) -> int:
    """How many replicas must have a write, for it to survive a failover. Raises if the wire's node has been replaced.

    A replica that is cut off may come back with old data and be elected, so it counts. Once the cluster has marked it
    as failed, any other replica will do in its place, since the one with the newest data stands for election first.
    """
    return _needed(_electable(url, wire, replicas_of(wire), connected))


def replicas_of(wire: Wire) -> list[Peer]:
    """Raises if the wire's node has been replaced."""
    own, others = read_peers(wire)
    if "master" not in own.flags:
        raise ConnectionError("a failover is under way, and may lose this write")
    return [peer for peer in others if peer.primary == own.id]


def cut_off_replicas(url: RedisUrl, wire: Wire, connected: int) -> list[str]:
    """The names of those that a write must wait for, although they aren't connected to the wire's node."""
    own, others = read_peers(wire)
    replicas = _electable(url, wire, [peer for peer in others if peer.primary == own.id], connected)
    return [peer.name for peer in replicas if not _is_linked(url, peer)] if _needed(replicas) > connected else []


def has_copy(url: RedisUrl, replica: Peer) -> bool:
    """Whether it answers, and has its primary's data."""
    try:
        return _NEVER_SYNCED not in _replication(url, replica.address)
    except FAILURES:
        return False


def may_take_over(url: RedisUrl, replica: Address) -> bool:
    """Not if its process has ended or has no copy yet, nor if it has long been apart and still isn't the primary."""
    apart = _seconds_apart(url, replica)
    return apart is not None and apart < _FAILOVER_SECONDS


def _needed(replicas: list[Peer]) -> int:
    return max(sum("fail" not in replica.flags for replica in replicas), min(len(replicas), 1))


def _electable(url: RedisUrl, wire: Wire, replicas: list[Peer], connected: int) -> list[Peer]:
    if len(replicas) > connected and _elects_only_synced(wire):
        return [replica for replica in replicas if _seconds_apart(url, replica.address) is not None]
    return replicas


def _partly_imported(wire: Wire, own: Peer) -> set[int]:
    return {slot for slot in own.importing if wire.ask(command("CLUSTER", "COUNTKEYSINSLOT", slot))}


def _elects_only_synced(wire: Wire) -> bool:
    """Whether a replica that has never reached its primary since it started stays out of elections, as by default."""
    try:
        setting = wire.ask(command("CONFIG", "GET", "cluster-replica-validity-factor"))
    except hiredis.ReplyError:
        return False
    return bool(setting) and setting[1] != b"0"


def _seconds_apart(url: RedisUrl, replica: Address) -> int | None:
    """How long it has been without its primary, or 0 if it won't say. `None` if it has ended, or has no copy yet."""
    try:
        info = _replication(url, replica)
    except FAILURES as error:
        return None if isinstance(error, ConnectionRefusedError) else 0
    return None if _NEVER_SYNCED in info else int(parse_info(info).get("master_link_down_since_seconds", 0))


def _is_linked(url: RedisUrl, replica: Peer) -> bool:
    try:
        return b"master_link_status:up" in _replication(url, replica.address)
    except FAILURES:
        return False


def _replication(url: RedisUrl, replica: Address) -> bytes:
    with closing(url.connect(replica, **BRIEF)) as wire:
        info: bytes = wire.ask(command("INFO", "replication"))
        return info


def _hostname(line: str) -> str:
    """The second word is `ip:port@bus port`, with any name after a comma."""
    return f"{line.split()[1]},".split(",")[1]


def _parse(line: str, by_name: bool, asked_host: str) -> Peer:
    name, place, flags, primary, _, _, epoch, _, *slots = line.split()
    ip, _, port = place.partition("@")[0].rpartition(":")
    host = (by_name and _hostname(line)) or ip or asked_host
    importing = [int(slot[1:].partition("-")[0]) for slot in slots if "-<-" in slot]
    leaving = (slot.strip("[]").split("->-") for slot in slots if "->-" in slot)
    migrating = {int(slot): target for slot, target in leaving}
    return Peer(name, (host, int(port)), flags.split(","), primary, epoch, importing, migrating)
