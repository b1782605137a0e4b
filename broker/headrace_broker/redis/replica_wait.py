"""Holding back the reply to a client's write until a replica has it, so that a failover can't take it back.

One replica is enough, since the one with the newest data is promoted first. A primary that has no replica to wait for
goes on alone. That is weaker than `durability.confirm`, whose callers would rather stop, and much cheaper.
"""

from time import monotonic
from typing import Any

from headrace_broker.redis import peers
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.failures import Unconfirmed
from headrace_broker.redis.settings import Settings, ask_if_allowed, online_replicas, parse_info
from headrace_broker.redis.wire import Wire, command
from headrace_broker.store import Meanwhile

_WAIT = command("WAIT", 1, 250)
_REPLICATION = command("INFO", "replication")
_ALONE_SECONDS = 1.0
"""How often a primary without a replica is asked whether it has got one."""
_PATIENCE_SECONDS = 2.0
_NO_COPY = (
    "no replica confirmed the write in time, so a failover might lose it. Writes go on when a replica is back. Unless "
    "min-replicas-to-write is set, they also do when the cluster or the sentinels have marked it as failed"
)


def ask(wire: Wire, request: bytes, endpoint: Endpoint, meanwhile: Meanwhile | None = None) -> Any:
    """As `wire.ask`. The request must write something, since Redis 7.2 and later wait only for a connection's own."""
    alone_until = endpoint.alone_until.get(wire.peer, 0)
    if alone_until is None:
        reply = wire.ask(request + _WAIT, meanwhile)
        if not ask_if_allowed(wire, b""):
            _await_replica(wire, endpoint)
    elif monotonic() < alone_until:
        reply = wire.ask(request, meanwhile)
    elif endpoint.fails_over:
        reply = wire.ask(request, meanwhile)
        _await_replica(wire, endpoint)
    else:
        reply = wire.ask(request + _REPLICATION, meanwhile)
        if online_replicas(parse_info(ask_if_allowed(wire, b"") or b"")):
            _await_replica(wire, endpoint)
        else:
            endpoint.alone_until[wire.peer] = monotonic() + _ALONE_SECONDS
    return reply


def _await_replica(wire: Wire, endpoint: Endpoint) -> None:
    deadline = monotonic() + _PATIENCE_SECONDS
    while _has_replica(wire, endpoint) and (copies := ask_if_allowed(wire, _WAIT)) is not None:
        if copies:
            endpoint.alone_until[wire.peer] = None
            return
        if monotonic() > deadline:
            raise Unconfirmed(_NO_COPY)
    endpoint.alone_until[wire.peer] = monotonic() + _ALONE_SECONDS


def _has_replica(wire: Wire, endpoint: Endpoint) -> bool:
    """One that has fallen silent counts until it is marked as failed, since it may be this primary that is cut off."""
    settings = Settings(wire, endpoint.stated)
    if not settings.info or settings.logs_each_write:
        return False
    online = online_replicas(settings.info)
    if not all(replica.is_late for replica in online) or settings.demands_replica:
        return True
    is_sending_a_copy = int(settings.info.get("connected_slaves", 0)) > len(online)
    successors = endpoint.successors(wire)
    return not is_sending_a_copy and any(peers.may_take_over(endpoint.url, each) for each in successors)
