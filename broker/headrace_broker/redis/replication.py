"""The state of a store's primaries and their replicas, for an operator. Asking writes nothing."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from headrace_broker.redis import peers
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.server import Server
from headrace_broker.redis.settings import Settings, online_replicas
from headrace_broker.redis.store import RedisStore
from headrace_broker.redis.url import BRIEF
from headrace_broker.redis.wire import FAILURES, Wire

_STOPS_ALL = "one primary's outage stops the shards of all the others"
_UNKNOWN_COVERAGE = (
    f"Redis won't tell its cluster-require-full-coverage. With yes, {_STOPS_ALL}. Fix: see that it is no in your "
    "provider's console or in redis.conf, and add ?cluster_require_full_coverage=no to the URL."
)
_MIGRATING = (
    "slot {slot} is being moved from the primary at {owner} to {target}. If the move has stalled, finish it with "
    "redis-cli --cluster fix, or as 'When a slot is half moved' in docs/cluster.md says if that fails. Or, only if "
    "CLUSTER COUNTKEYSINSLOT {slot} gives 0 at every primary but {owner}, call it off with CLUSTER SETSLOT {slot} "
    "STABLE at both"
)
_REPLACED = "the one at {heir}, which has taken over from {old} and may not be flagged as importing it"


class Primary(NamedTuple):
    name: str
    shards: Sequence[int]
    """The numbers of those that it has."""
    answers: bool
    lacks_replica: bool = False
    """It is meant to fail over, and has no live replica to fail over to."""
    awaited: Sequence[str] = ()
    """Replicas that must confirm its writes, and don't."""
    successors: Sequence[str] = ()
    """If it doesn't answer: the replicas that are up, and have a copy of its data."""
    coverage: str = ""
    """If another primary's outage may stop this one too: why, and the fix."""
    is_alone: bool = False
    """No replica keeps up with it."""
    demands_replica: bool = False
    moves: Mapping[int, str] = {}
    """By shard that is refused because its slot is being moved: from where to where, and how to end that."""


def primaries(shards: Sequence[RedisStore]) -> list[Primary]:
    """All those of a cluster, or the only one."""
    server, endpoint = shards[0].server, shards[0].endpoint
    if not endpoint.cluster:
        return [server.talk(_inspect, endpoint, endpoint.address, [0])]
    try:
        nodes = endpoint.primaries()
    except FAILURES as error:
        raise server.refusal(error) from None
    owners = [endpoint.cluster.last_known(shard.server.slot) for shard in shards]
    own = {node: [number for number, owner in enumerate(owners) if owner is node] for node in nodes}
    found, known = {}, list[peers.Peer]()
    for node in (node for node in nodes if not node.is_silent()):
        with suppress(*FAILURES), closing(node.connect(**BRIEF)) as wire:
            coverage = _coverage(Settings(wire, endpoint.stated)) if len(nodes) > 1 else ""
            itself, known = peers.read_peers(wire)
            moves = {n: move for n in own[node] if (move := _move(shards[n].server, node.name, itself, known))}
            found[node] = _inspect(wire, endpoint, node.name, own[node])._replace(coverage=coverage, moves=moves)
    return [
        found.get(node) or Primary(node.name, own[node], False, successors=_successors(endpoint, node.name, known))
        for node in nodes
    ]


def _inspect(wire: Wire, endpoint: Endpoint, name: str, shards: Sequence[int]) -> Primary:
    settings = Settings(wire, endpoint.stated)
    if not settings.info or settings.logs_each_write:
        return Primary(name, shards, True)
    online = online_replicas(settings.info)
    late = [replica.name for replica in online if replica.is_late]
    cut_off = peers.cut_off_replicas(endpoint.url, wire, len(online)) if endpoint.cluster else []
    is_alone, awaited = len(late) == len(online), [*dict.fromkeys(late + cut_off)]
    primary = Primary(name, shards, True, endpoint.fails_over and is_alone, awaited)
    return primary._replace(is_alone=is_alone, demands_replica=settings.demands_replica)


def _move(server: Server, name: str, owner: peers.Peer, others: Sequence[peers.Peer]) -> str | None:
    if imported := server.unfinished_import():
        return f"{imported}. Its owner is the primary at {name}"
    if not (target := owner.migrating.get(server.slot)):
        return None
    return _MIGRATING.format(slot=server.slot, owner=name, target=_importer(server, target, others))


def _importer(server: Server, flagged: str, others: Sequence[peers.Peer]) -> str:
    """The owner's flag keeps the id of the node that the move began with, even once a replica has replaced it."""
    known = {peer.id: peer for peer in others}
    old = known.get(flagged)
    if old and old.is_live_primary:
        return f"the one at {old.name}"
    name = old.name if old else f"node {flagged}"
    # The keys come first, since a node that is still down, or has joined another primary, doesn't lead to its heir.
    heir = peers.holder_of(server.endpoint.url, server.slot, others) or (old and known.get(old.primary))
    return _REPLACED.format(heir=heir.name, old=name) if heir else f"{name}, which is down, or to its successor"


def _coverage(settings: Settings) -> str:
    if (setting := settings.full_coverage) != "yes":
        return "" if setting else _UNKNOWN_COVERAGE
    fix = settings.fix("cluster-require-full-coverage", "no")
    return f"With cluster-require-full-coverage yes, {_STOPS_ALL}. Change it on every node, replicas too. {fix}"


def _successors(endpoint: Endpoint, name: str, known: Sequence[peers.Peer]) -> list[str]:
    ids = {peer.id for peer in known if peer.name == name}
    return [peer.name for peer in known if peer.primary in ids and peers.has_copy(endpoint.url, peer)]
