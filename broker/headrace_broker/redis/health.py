"""What a server says about itself: its version, its memory, and the settings that may lose data."""

from collections.abc import Iterator

from headrace_broker.batch import Health
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.settings import Settings, online_replicas
from headrace_broker.redis.wire import Wire, hello

_HOST_SHARE = 0.8
"""Of its host's memory, what Redis may count on. The rest is for the system, and for the fork that rewrites the AOF."""
NO_INFO = (
    "Redis refuses INFO, so its eviction and persistence can't be checked. "
    "Fix: add +info to the user's rights, with ACL SETUSER or in your provider's console."
)
UPSTASH = (
    "Upstash is only eventually consistent: after a network partition it keeps the last write to each key, which can "
    "undo part of a commit. Fix: use a service with one primary for each key, such as those in docs/hosted-redis.md."
)
_UNKNOWN_EVICTION = (
    "Redis won't tell whether it evicts keys. Fix: choose the policy noeviction in your provider's console, "
    "and add ?maxmemory_policy=noeviction to the URL."
)


def health(wire: Wire, endpoint: Endpoint) -> Health:
    greeting = hello(wire)
    server = f"{greeting['server'].decode().capitalize()} {greeting['version'].decode()}"
    settings = Settings(wire, endpoint.stated)
    hazards = tuple(_hazards(settings))
    used, limit, host = (
        int(settings.info.get(name, 0)) for name in ("used_memory", "maxmemory", "total_system_memory")
    )
    by_host = host > 0 and not 0 < limit <= host
    return Health(server, used or None, int(host * _HOST_SHARE) if by_host else limit or None, hazards, by_host)


def no_aof(settings: Settings) -> str:
    danger = "With neither AOF nor a replica, a crash loses recent runs."
    if settings.settable:
        return f"{danger} {settings.fix('appendonly', 'yes')}"
    return (
        f"{danger} Fix: add a replica, or turn on AOF (appendonly), in your provider's console or in redis.conf. "
        "If the service stores each write durably before it replies, as MemoryDB does, add ?durability=sync to the URL."
    )


def _hazards(settings: Settings) -> Iterator[str]:
    info, policy = settings.info, settings.eviction
    if "upstash_version" in info:
        yield UPSTASH
        return
    if not info and not (policy and settings.logs_each_write):
        yield NO_INFO
        return
    if not policy:
        yield _UNKNOWN_EVICTION
    # The volatile-* policies evict only keys that expire, and none of those holds data.
    elif not policy.startswith(("noeviction", "volatile-")) and info.get("maxmemory") != "0":
        yield f"maxmemory-policy {policy} may evict runs. {settings.fix('maxmemory-policy', 'noeviction')}"
    if not (settings.has_aof or online_replicas(info) or settings.logs_each_write):
        yield no_aof(settings)
