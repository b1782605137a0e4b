"""What a server says about itself: its version, its memory, and the settings that may lose data."""

import hiredis

from headrace_broker import refusals
from headrace_broker.batch import Health
from headrace_broker.redis.endpoint import hello
from headrace_broker.redis.wire import Wire, command

Info = dict[str, str]

_HOST_SHARE = 0.8
"""Of its host's memory, what Redis may count on. The rest is for the system, and for the fork that rewrites the AOF."""
NO_INFO = "Redis refuses INFO, so its eviction and persistence can't be checked. Fix: ACL SETUSER name +info"
NO_AOF = "With neither AOF nor a replica, a crash loses recent runs. Fix: CONFIG SET appendonly yes"


def check_version(wire: Wire, address: str) -> None:
    try:
        version = hello(wire)["version"].decode()
    except hiredis.ReplyError as error:
        if "unknown command" not in str(error):
            raise
        version = "5 or older"
    if int(version.replace(" ", ".").split(".")[0]) < 7:
        raise refusals.too_old(address, "Redis", version, "Redis 7.0 or later, or Valkey")


def health(wire: Wire) -> Health:
    greeting = hello(wire)
    server = f"{greeting['server'].decode().capitalize()} {greeting['version'].decode()}"
    if not (info := read_info(wire, "memory", "persistence", "replication")):
        return Health(server, None, None, (NO_INFO,))
    used, limit, host = (int(info.get(name, 0)) for name in ("used_memory", "maxmemory", "total_system_memory"))
    hazards = []
    # The volatile-* policies evict only keys that expire, and none of those holds data.
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys") and limit:
        hazards.append(f"maxmemory-policy {policy} may evict runs. Fix: CONFIG SET maxmemory-policy noeviction")
    if info.get("aof_enabled") != "1" and not replicas(info):
        hazards.append(NO_AOF)
    by_host = host > 0 and not 0 < limit <= host
    return Health(server, used or None, int(host * _HOST_SHARE) if by_host else limit or None, tuple(hazards), by_host)


def read_info(wire: Wire, *sections: str) -> Info:
    """Empty if the server won't tell."""
    text = ask_if_allowed(wire, command("INFO", *sections)) or b""
    assert isinstance(text, bytes)
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def ask_if_allowed(wire: Wire, request: bytes) -> bytes | list[bytes] | None:
    """`None` if the command is forbidden to this user, or disabled."""
    try:
        reply: bytes | list[bytes] = wire.ask(request)
    except hiredis.ReplyError as error:
        if not str(error).startswith(("NOPERM", "ERR")) or "max number of clients" in str(error):
            raise
        return None
    return reply


def replicas(info: Info) -> int:
    """One that is still loading its first copy doesn't count: it can neither confirm a write nor be promoted."""
    return sum("state=online" in info.get(f"slave{n}", "") for n in range(int(info.get("connected_slaves", 0))))
