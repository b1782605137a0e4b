"""What the server says about keeping our data."""

from typing import Any

import hiredis

from headrace_broker.batch import Health
from headrace_broker.redis.endpoint import Endpoint, hello
from headrace_broker.redis.wire import Wire, command
from headrace_core.errors import HeadraceError

_CONFIRM_MILLIS = 3000


def check_version(wire: Wire, address: str) -> None:
    try:
        version = hello(wire)["version"].decode()
    except hiredis.ReplyError as error:
        if "unknown command" not in str(error):
            raise
        version = "5 or older"
    if int(version.replace(" ", ".").split(".")[0]) < 7:
        raise HeadraceError(
            "store_too_old",
            f"The server at {address} is Redis {version}. Headrace needs Redis 7.0 or later, or Valkey: upgrade it.",
            {"address": address, "version": version},
        )


def health(wire: Wire) -> Health:
    greeting = hello(wire)
    server = f"{greeting['server'].decode().capitalize()} {greeting['version'].decode()}"
    try:
        info = _info(wire, "memory", "persistence", "replication")
    except hiredis.ReplyError as error:
        if not str(error).startswith(("NOPERM", "ERR")):
            raise
        unknown = "Redis refuses INFO, so its eviction and persistence can't be checked. Fix: ACL SETUSER name +info"
        return Health(server, None, None, (unknown,))
    used, ceiling = (int(info.get(name, 0)) or None for name in ("used_memory", "maxmemory"))
    hazards = []
    # The volatile-* policies take only keys that expire, and ours that do hold no data.
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys") and info.get("maxmemory") != "0":
        hazards.append(f"maxmemory-policy {policy} may evict runs. Fix: CONFIG SET maxmemory-policy noeviction")
    if info.get("aof_enabled") != "1" and not _replicas(info):
        hazards.append("With neither AOF nor a replica, a crash loses recent runs. Fix: CONFIG SET appendonly yes")
    return Health(server, used, ceiling, tuple(hazards))


def confirmed(wire: Wire, request: bytes, endpoint: Endpoint) -> Any:
    """Make a write and wait until it is safe. Redis tracks that by connection, so it must all be on one."""
    wire.send(request)
    reply = wire.read()
    info = _info(wire, "server", "persistence", "replication")
    if replicas := _replicas(info):
        wire.send(command("WAIT", replicas, _CONFIRM_MILLIS))
        if (reached := wire.read()) < replicas:
            raise hiredis.ReplyError(f"only {reached} of its {replicas} replicas confirmed a write in time")
    if info.get("aof_enabled") == "1" and tuple(map(int, info["redis_version"].split(".")[:2])) >= (7, 2):
        wire.send(command("WAITAOF", 1, 0, _CONFIRM_MILLIS))
        if not wire.read()[0]:
            raise hiredis.ReplyError("its disk didn't confirm a write in time. Set appendfsync to always or everysec")
    # INFO has this field only under min-replicas-to-write, which a replica that has just left had satisfied.
    if (endpoint.check_primary(wire) or "min_slaves_good_slaves" in info) and not replicas:
        wire.send(command("WAIT", 1, _CONFIRM_MILLIS))
        if not wire.read():
            raise hiredis.ReplyError(
                "none of its replicas is connected, so a failover would lose this write. "
                "Bring one back. If they are gone for good, SENTINEL RESET makes Sentinel forget them"
            )
    return reply


def _info(wire: Wire, *sections: str) -> dict[str, str]:
    wire.send(command("INFO", *sections))
    return dict(line.split(":", 1) for line in wire.read().decode(errors="replace").splitlines() if ":" in line)


def _replicas(info: dict[str, str]) -> int:
    """One that is still loading its first copy can neither confirm a write nor be promoted."""
    return sum("state=online" in info.get(f"slave{n}", "") for n in range(int(info.get("connected_slaves", 0))))
